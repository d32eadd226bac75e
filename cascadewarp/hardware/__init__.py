"""Which processor does the work, and how its runtime is set up."""
