"""One use case in each module. The command line and the Python API both call these."""
