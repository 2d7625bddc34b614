"""Read a log, and say whether two failures are the same. Nothing here does I/O."""
