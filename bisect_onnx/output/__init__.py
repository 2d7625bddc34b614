"""The output folder, the bundle and the pages. Nothing here runs a converter."""
