"""A result for the eye: slices, colors, tables and the page that holds them."""
