"""Registering files: one pair, or many in a run that can be resumed and spread over processes."""
