"""Exits with 1 unless a model that a tool made from another one passes each check that the original passes.

Usage: python check_converted.py ORIGINAL CONVERTED INPUTS_FOLDER [OUTPUTS_FOLDER]

The last check runs it in unoptimized onnxruntime, on input_<position>.npy. That writes output_<position>.npy.
"""

from __future__ import annotations

import os
import signal
import sys
import traceback
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path[:] = filter(None, sys.path)  # with -c, a file in the current folder could hide a package
try:
    import numpy as np
    import onnx
    import onnxruntime as ort
except Exception as error:
    print(f"Checking the converted model needs onnx and onnxruntime in {sys.executable}: {error}", file=sys.stderr)
    sys.exit(127)


def session_of(path: str) -> Any:
    settings = ort.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    settings.intra_op_num_threads = 1
    return ort.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def run(path: str, original: str, inputs: str, outputs: str = "") -> None:
    """A tool may drop inputs, or rename them, or change their precision."""
    graph, session = onnx.load(original, load_external_data=False).graph, session_of(path)
    constants, wanted = {tensor.name for tensor in graph.initializer}, session.get_inputs()
    names, feeds = [value.name for value in graph.input if value.name not in constants], {}
    for position, value in enumerate(wanted):
        position = names.index(value.name) if value.name in names else position
        if position < len(names):
            data = np.load(os.path.join(inputs, f"input_{position}.npy"))
            kind = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(value.type[7:-1].upper()))
            feeds[value.name] = data.astype(kind)
    results = dict(zip((value.name for value in session.get_outputs()), session.run(None, feeds)))
    ends = [value.name for value in graph.output]
    is_renamed = len(results) == len(ends) and results.keys() != set(ends)
    for position, result in enumerate(results.values() if is_renamed else map(results.get, ends)):
        if outputs and isinstance(result, np.ndarray):
            stored = result.astype(str) if result.dtype == object else result
            np.save(os.path.join(outputs, f"output_{position}.npy"), stored)


def objection(check: Any, path: str) -> str:
    """Empty if it passes. These checks crash on some models, so each runs in a process of its own."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            check(path)
        except BaseException as error:
            os.write(writer, f"{type(error).__name__}: {error}".encode(errors="replace"))
        os._exit(0)
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        said = pipe.read()
    status = os.waitpid(child, 0)[1]
    return f"it crashes with {signal.Signals(os.WTERMSIG(status)).name}" if os.WIFSIGNALED(status) else said


def main(original: str, converted: str, inputs: str, outputs: str = "") -> None:
    if not os.path.isfile(converted) or not os.path.getsize(converted):
        sys.exit("The command wrote no converted model.")

    def runs(path: str) -> None:
        run(path, original, inputs, outputs if path == converted else "")

    # A model that passes the first of a pair passes the second.
    pairs: dict[str, tuple[Any, Any]] = {
        "onnx's checker rejects": (lambda path: onnx.checker.check_model(path, True), onnx.checker.check_model),
        "onnxruntime rejects": (runs, session_of),
    }
    objections = {}
    for words, checks in pairs.items():
        for check in checks:
            objections[check] = why = objection(check, converted)
            if not why:
                break
            if not objection(check, original):
                sys.exit(f"error: {words} the converted model, and not the original: {why}")
    if outputs and (why := objections[runs]):
        print(f"This script cannot run the original, so there is no verdict: {why}", file=sys.stderr)
        sys.exit(126)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:
        traceback.print_exc()
        print("That error is this script's, not the converter's, so there is no verdict on the model.", file=sys.stderr)
        sys.exit(126)
