"""Arguments and the progress display."""
