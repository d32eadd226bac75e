"""Between nodes and arrays, and how results are kept and displayed. Needs MRML, but no Qt."""
