"""Many models against a moving converter: group the failures, reduce each once, and remember them."""
