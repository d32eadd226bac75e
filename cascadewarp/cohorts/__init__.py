"""Many pairs in one run, which can be resumed and spread over processes."""
