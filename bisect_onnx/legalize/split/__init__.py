"""Split a model into stages for the device and for the host, around the nodes that have no cure."""
