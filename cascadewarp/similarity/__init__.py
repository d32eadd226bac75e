"""How well two images agree. Training, refinement and reports share these measures."""
