"""Tables and result folders on disk."""
