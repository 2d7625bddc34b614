"""Own an output folder, so that it holds a whole result at every moment."""
