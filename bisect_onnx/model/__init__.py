"""Everything about ONNX."""
