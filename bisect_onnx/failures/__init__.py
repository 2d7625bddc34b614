"""Read a log, and say whether two failures are the same. Pure functions."""
