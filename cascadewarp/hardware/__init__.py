"""Which processor does the work, how its runtime is set up, and which processes share it."""
