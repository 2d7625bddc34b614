"""What a model should give: its outputs from unoptimized onnxruntime, and how far rounding can move each."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from ...runners import worker
from ..files.render import npy_bytes
from ..graph.constants import constants
from ..graph.operators import HALVES, may_be_random
from ..graph.scopes import all_tensors, attribute, reads
from ..model import Model
from ..tensors import weights
from ..tensors.fills import is_float
from ..tensors.values import Value, as_npy
from .allowance import MARGIN, allowance, finite_sizes
from .rounding import EIGHT_BITS, HALF, SINGLE, Rounding, rounded_results
from .runtime import open_session, run_session

DEFAULTS, HALF_DEFAULTS = (1e-3, 1e-5), (1e-2, 1e-3)  # rtol, atol
INTEGER_SLACK = 0.01  # so that an integer that is off by one is far outside the tolerance
RANDOM_RUNS = 16  # so that even a single random bit is seen to change
UNSTEADY_SHARE = 0.5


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
            bound, _reference_files, model, str(ending_at(ends, path) if ends else path), tolerance, names
        )
    except worker.Exhausted:
        raise
    except worker.Died as death:
        raise NoReference(str(death)) from None


def unsteady_outputs(files: Mapping[str, bytes]) -> Iterator[str]:
    """The names of those in an `expected` folder for which rounding excuses an error of much of their range."""
    for entry in json.loads(files["tolerances.json"]):
        if entry["allows_rounding"] and (name := f"rounding_{entry['position']}.npy") in files:
            allowed, value = (np.load(io.BytesIO(files[n])) for n in (name, name.replace("rounding", "output")))
            if allowed.max(initial=0) > max(entry["atol"], UNSTEADY_SHARE * finite_sizes(value).max(initial=0)):
                yield entry["name"]


def ending_at(ends: Sequence[str], path: Path) -> Path:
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
        spreads = _random_spreads(model, session, outputs)
    except Exception as error:
        raise NoReference(str(error)) from None
    is_half = tolerance.half or _uses_half_precision(model)
    step = EIGHT_BITS if tolerance.quantized else HALF if is_half else SINGLE
    # Under the user's own `atol`, rounding only tells a lesser failure from wrong values.
    rounding = Rounding(step, has_other_kernels=True) if tolerance.atol is None else Rounding()
    rounded = rounded_results(Path(path), model.samples, rounding, model.seed)
    rtol, atol = HALF_DEFAULTS if is_half else DEFAULTS
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    atol = atol if tolerance.atol is None else tolerance.atol
    files, entries, is_given = {}, [], (tolerance.rtol, tolerance.atol) != (None, None)  # the user's own are exact
    for position, (name, value) in enumerate(zip(names, outputs, strict=True)):
        if isinstance(value, np.ndarray):
            stored, exact, steps = as_npy(value), not is_float(value.dtype), 0.0
            files[f"output_{position}.npy"] = npy_bytes(value.astype(np.float32) if stored is None else stored)
            if value.dtype.kind != "O":
                others = [results[position] for results in rounded]
                allowed = np.maximum(allowance(value, others, rounding.error), MARGIN * spreads[position])
                files[f"rounding_{position}.npy"] = npy_bytes(np.asarray(allowed))
                steps = _quantization_step(model, name)
                if tolerance.quantized and not exact:  # a part that is all but 0 beside values of up to 1 may become 0
                    steps += EIGHT_BITS * min(1.0, float(finite_sizes(value).max(initial=0)))
            bounds = {
                "rtol": (tolerance.rtol or 0.0) if exact else rtol,
                "atol": (0.0 if is_given else steps) + (max(atol, INTEGER_SLACK) if exact else atol),
                "allows_rounding": not is_given,
            }
            shapes = {"loose_shapes": True} if tolerance.loose_shapes else {}
            entries.append({"position": position, "name": name, **bounds, **shapes})
    return files | {"tolerances.json": json.dumps(entries, indent=1).encode()}


def _random_spreads(model: Model, session: Any, outputs: Sequence[Value]) -> list[float]:
    """For each output, the most that random operators change any of its elements from one run to the next."""
    spreads = [0.0] * len(outputs)
    for _ in range(RANDOM_RUNS if any(map(may_be_random, model.nodes)) else 0):
        for position, (first, again) in enumerate(zip(outputs, run_session(session, model.samples), strict=True)):
            if isinstance(first, np.ndarray) and first.dtype.kind != "O" and first.shape == np.shape(again):
                with np.errstate(invalid="ignore", over="ignore"):
                    gaps = finite_sizes(first.astype(np.float64) - np.asarray(again, np.float64))
                spreads[position] = max(spreads[position], float(gaps.max(initial=0)))
    return spreads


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
    return any(kind in HALVES for kind in types)
