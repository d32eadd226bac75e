"""Putting a finished registration right where the user's points and segments say that it is wrong."""
