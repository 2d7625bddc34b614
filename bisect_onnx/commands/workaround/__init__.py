"""`workaround`: an equivalent model that the converter accepts."""
