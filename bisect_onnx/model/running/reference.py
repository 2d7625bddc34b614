"""What a model should give: its outputs from unoptimized onnxruntime, and how far rounding can move each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from ...runners import worker
from ..analysis import constants
from ..files import weights
from ..files.render import npy_bytes
from ..graph.scopes import all_tensors, attribute, reads
from ..model import Model
from ..samples.fills import Array, Fill, is_float
from ..samples.values import Value, as_npy
from .runtime import open_session, run_session

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
DEFAULTS, HALF_DEFAULTS = (1e-3, 1e-5), (1e-2, 1e-3)  # rtol, atol
NOISE_FACTOR = 8
EIGHT_BITS = 2.0**-7  # one step, as a share of a tensor's largest value
INTEGER_SLACK = 0.01  # so that an integer that is off by one is far outside the tolerance


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    half: bool = False  # the converter computes in half precision, whatever the model's types
    # The runtime does not keep ONNX's shapes. Dimensions of 1 do not count, and a wrong size counts as wrong values,
    # which is how it shows wherever further nodes follow.
    loose_shapes: bool = False
    quantized: bool = False  # the converter rounds to 8 bits, whatever the model's types


class NoReference(Exception):
    """onnxruntime cannot run the model."""


def reference_files(
    model: Model, path: Path, tolerance: Tolerance, bound: worker.Bound, ends: Sequence[str] = ()
) -> dict[str, bytes]:
    """The `expected` folder that `compare_outputs` reads. `ends` are tensors to take in place of the outputs."""
    names = list(ends) or [value.name for value in model.proto.graph.output]
    try:
        return worker.call(
            bound, _reference_files, model, str(_ending_at(ends, path) if ends else path), tolerance, names
        )
    except worker.Exhausted:
        raise
    except worker.Died as death:
        raise NoReference(str(death)) from None


def _ending_at(ends: Sequence[str], path: Path) -> Path:
    """The part of the model that computes them, beside it and its external data."""
    proto, needed = ModelProto.FromString(path.read_bytes()), set(ends)
    for index in reversed(range(len(proto.graph.node))):
        if needed.isdisjoint(proto.graph.node[index].output):
            del proto.graph.node[index]
        else:
            needed.update(reads(proto.graph.node[index]))
    proto.graph.ClearField("output")
    for name in ends:
        proto.graph.output.add(name=name)
    (part := path.with_name(f"{path.name}.part")).write_bytes(proto.SerializeToString())
    return part


def _reference_files(model: Model, path: str, tolerance: Tolerance, names: Sequence[str]) -> dict[str, bytes]:
    try:
        session = open_session(path)
        outputs = run_session(session, model.samples)
    except Exception as error:
        raise NoReference(str(error)) from None
    is_half = tolerance.half or _uses_half_precision(model)
    # In half precision, a small result carries the rounding of the large terms that it is the sum of.
    coarsest = EPSILON["float16"] if is_half and tolerance.atol is None else 0.0
    coarsest = EIGHT_BITS if tolerance.quantized and tolerance.atol is None else coarsest
    # What a change in the inputs' last bits does to an output, another order of summing may do too.
    # A second run also shows the outputs of random operators for what they are.
    try:
        shaken = run_session(session, {name: _shake(v, model.seed, coarsest) for name, v in model.samples.items()})
    except Exception:
        shaken = run_session(session, model.samples)
    rtol, atol = HALF_DEFAULTS if is_half else DEFAULTS
    rtol, atol = (
        (rtol if tolerance.rtol is None else tolerance.rtol),
        (atol if tolerance.atol is None else tolerance.atol),
    )
    files, entries, is_given = {}, [], (tolerance.rtol, tolerance.atol) != (None, None)  # the user's own are exact
    for position, (name, value, other) in enumerate(zip(names, outputs, shaken, strict=True)):
        if isinstance(value, np.ndarray):
            stored = as_npy(value)
            files[f"output_{position}.npy"] = npy_bytes(value.astype(np.float32) if stored is None else stored)
            rounding = _noise(value, other, coarsest)
            noise = 0.0 if is_given else rounding + _quantization_step(model, name)
            exact = not is_float(value.dtype)
            bounds = {
                "rtol": (tolerance.rtol or 0.0) if exact else rtol,
                "atol": noise + (max(atol, INTEGER_SLACK) if exact else atol),
            }
            shapes = {"loose_shapes": True} if tolerance.loose_shapes else {}
            entries.append({"position": position, "name": name, **bounds, "rounding": rounding, **shapes})
    return files | {"tolerances.json": json.dumps(entries, indent=1).encode()}


def _epsilon(value: Array, coarsest: float) -> float:
    return max(EPSILON[value.dtype.name], coarsest) if value.dtype.name in EPSILON else 0.0


def _shake(value: Value, seed: int, coarsest: float) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype.name not in EPSILON:
        return value
    signs = np.sign(Fill("varied").make(value.shape, np.dtype("float32"), seed))
    return np.asarray(value.astype(np.float64) * (1 + _epsilon(value, coarsest) * signs)).astype(value.dtype)


def _noise(value: Array, other: Array, coarsest: float) -> float:
    if value.dtype.kind == "O":
        return 0.0
    first = value.astype(np.float64)
    moved = np.abs(first - other.astype(np.float64)) if other.shape == value.shape else np.zeros(0)
    rounding = _epsilon(value, coarsest) * np.abs(first[np.isfinite(first)]).max(initial=0)
    return float(NOISE_FACTOR * (rounding + moved[np.isfinite(moved)].max(initial=0)))


def _quantization_step(model: Model, output: str) -> float:
    """Two correct kernels may round a quantized value to neighbouring steps."""
    for node in model.proto.graph.node:
        if output in node.output and node.op_type.startswith(("QuantizeLinear", "QLinear")):
            return 1.0
        if output in node.output and node.op_type == "DequantizeLinear":
            scales = (weights.read(tensor) for key, tensor in constants(model.proto) if key[1] == node.input[1])
            return max((float(np.abs(scale.astype(np.float64)).max(initial=0)) for scale in scales), default=0.0)
    return 0.0


def _uses_half_precision(model: Model) -> bool:
    types = [tensor.data_type for tensor in all_tensors(model.proto)]
    types += [value.type.tensor_type.elem_type for value in model.inputs]
    types += [to.i for node in model.nodes if node.op_type == "Cast" and (to := attribute(node, "to"))]
    return any(kind in HALF_TYPES for kind in types)
