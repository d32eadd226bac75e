"""What the engine's child process is asked to do, from input nodes to output nodes. Needs no Qt."""
