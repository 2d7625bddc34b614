"""The search for the nodes to keep in float, so that a quantized model is accurate."""
