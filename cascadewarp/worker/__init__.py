"""The child process in which a host application, such as Slicer, runs the engine."""
