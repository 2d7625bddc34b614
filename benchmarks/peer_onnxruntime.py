"""What a Polygraphy user would write to check onnxruntime. It runs in that release's interpreter.

Usage: python peer_onnxruntime.py MODEL [compare]
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64, "tensor(bool)": bool}


def run(level):
    options, rng = ort.SessionOptions(), np.random.default_rng(0)
    options.graph_optimization_level = level
    session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
    feeds = {value.name: rng.normal(size=value.shape).astype(TYPES[value.type]) for value in session.get_inputs()}
    return session.run(None, feeds)


if __name__ == "__main__":
    found = run(ort.GraphOptimizationLevel.ORT_ENABLE_ALL)
    expected = run(ort.GraphOptimizationLevel.ORT_DISABLE_ALL) if sys.argv[2:] else found
    if not all(np.allclose(a, b, 1e-3, 1e-5, equal_nan=True) for a, b in zip(found, expected, strict=True)):
        sys.exit("mismatch")
