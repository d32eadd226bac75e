"""What is in an image: its organs, which way round a film is, and so which task it calls for."""
