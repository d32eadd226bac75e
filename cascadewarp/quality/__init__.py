"""What a result shows and how far it can be trusted."""
