"""Convert a model with MNN, load the result, and run that unless the option `run` is false.

Usage: python run_mnn.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import _tools  # the mnnconvert command around it installs a package, and reports usage
    import MNN
    import numpy as np
    import onnx

RESULT = "model.mnn"


def variable(data: Any) -> Any:
    """MNN computes with 32 bits, but for 8-bit integers."""
    if data.dtype == np.int8:
        driving.no_verdict("MNN's Python module takes no int8")
    if data.dtype != np.uint8:
        data = data.astype(np.float32 if data.dtype.kind == "f" else np.int32)
    kind = {"u": MNN.expr.uint8, "f": MNN.expr.float, "i": MNN.expr.int}[data.dtype.kind]
    return MNN.expr.const(np.array(data, order="C"), list(data.shape), MNN.expr.NCHW, kind)


def values(result: Any) -> Any:
    plain = converter(MNN.expr.convert, result, MNN.expr.NCHW)
    return np.zeros(plain.shape) if 0 in (plain.shape or ()) else np.array(converter(plain.read))


def main(model: str, options: dict[str, Any]) -> None:
    graph = onnx.load(model, load_external_data=False).graph
    flags = ["--fp16"] if options.get("fp16") else []
    flags += [f"--{key}={options[key]}" for key in ("optimizeLevel", "weightQuantBits") if key in options]
    flags += options.get("flags", [])
    if os.path.exists(RESULT):
        os.remove(RESULT)
    converter(_tools.mnnconvert, ["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", RESULT, *flags])
    # It returns True whatever happened. These lines must not read like errors, or they would hide MNN's own.
    if not os.path.exists(RESULT):
        sys.exit("mnnconvert wrote no model")
    inputs, outputs = driving.input_names(graph), [value.name for value in graph.output]
    net = converter(MNN.nn.load_module_from_file, RESULT, inputs, outputs)
    if options.get("run", True):
        results = converter(net.forward, list(map(variable, driving.samples(graph).values())))
        if len(results) != len(outputs):
            sys.exit("forward gave no results")
        driving.save_outputs(driving.as_declared(map(values, results), graph))


if __name__ == "__main__":
    driving.start(main)
