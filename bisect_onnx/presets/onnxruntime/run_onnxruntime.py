"""Load and run a model with onnxruntime on the CPU.

Usage: python run_onnxruntime.py MODEL [OPTIONS_AS_JSON]

Reads inputs/input_<position>.npy, and writes outputs/output_<position>.npy. Inputs that NumPy cannot hold (sequences,
maps, bfloat16 and the like) are read from inputs/input_<position>.pb, which needs the onnx package.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import numpy as np
    import onnxruntime as ort

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
NOT_IN_NUMPY = {"bfloat16": 16, "float8": 8, "float6": 6, "float4": 4, "int4": 4, "int2": 2}  # with their bits


def read_input(stem: str, kind: str) -> Any:
    if os.path.exists(stem + ".npy"):
        return np.load(stem + ".npy")
    import onnx
    from onnx import numpy_helper

    with open(stem + ".pb", "rb") as file:
        data = file.read()
    if kind.startswith("seq"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if kind.startswith("optional"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    if kind.startswith("map"):
        items = numpy_helper.to_dict(onnx.MapProto.FromString(data)).items()
        return {key.decode() if isinstance(key, bytes) else int(key): value.item() for key, value in items}
    tensor = onnx.TensorProto.FromString(data)
    bits = np.zeros(tuple(tensor.dims), np.uint16 if "bfloat16" in kind else np.uint8)
    ctypes.memmove(bits.ctypes.data, tensor.raw_data, min(bits.nbytes, len(tensor.raw_data)))
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, tensor.data_type)


def as_floats(value: Any, bits: int) -> Any:
    import onnx

    data = ctypes.string_at(value.data_ptr(), size) if (size := (math.prod(value.shape()) * bits + 7) // 8) else b""
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    if bits == 16:  # older releases of onnx give the bits of a bfloat16, and not its value
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(value.shape())
    return onnx.numpy_helper.to_array(tensor).astype(np.float32)


def main(model: str, options: dict[str, Any]) -> None:
    settings = ort.SessionOptions()
    level = LEVELS[options.get("optimization", "all")]
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    session = converter(ort.InferenceSession, model, settings, providers=["CPUExecutionProvider"])
    feeds = {v.name: read_input(f"inputs/input_{i}", v.type) for i, v in enumerate(session.get_inputs())}
    exotic = [max(bits if name in v.type else 0 for name, bits in NOT_IN_NUMPY.items()) for v in session.get_outputs()]
    if any(exotic):
        wrapped = {n: ort.OrtValue.ortvalue_from_numpy(v) if isinstance(v, np.ndarray) else v for n, v in feeds.items()}
        results = converter(session.run_with_ort_values, None, wrapped)
        outputs = [as_floats(value, exotic[i]) if exotic[i] else value.numpy() for i, value in enumerate(results)]
    else:
        outputs = converter(session.run, None, feeds)
    driving.save_outputs(outputs)


if __name__ == "__main__":
    driving.start(main)
