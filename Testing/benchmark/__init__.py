"""CascadeWarp beside other registration programs on the same pairs: `python -m Testing.benchmark --help`."""
