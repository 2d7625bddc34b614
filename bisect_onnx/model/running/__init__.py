"""Check and run models with onnx and onnxruntime, in the worker process."""
