"""Everything about ONNX: loading, topology, traces, edits, samples and validity."""
