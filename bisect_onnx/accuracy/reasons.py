"""Say why a tensor suffers from rounding, where its values show it, and what would be better than float.

Runs in the worker process.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ..model.graph.constants import constants
from ..model.graph.operators import SELECTIONS
from ..model.graph.scopes import MAIN
from ..model.tensors import weights
from ..model.tensors.fills import Array
from ..oracles.keeping import Scheme
from .inside import values_in
from .measure import rounded
from .simulation import Experiment, channel_axis

STRIKING = 8  # a ratio from which a few values take three of the eight bits
BULK = (5, 95)  # the percentiles between which the ordinary values lie
MASKS_FROM = 1000
UNUSED = 1e-6  # of the largest channel of a weight: training has switched off one that is smaller
HALF = np.finfo(np.float16)


@dataclass(frozen=True)
class Finding:
    text: str  # it follows the tensor's name
    better: str


def findings(experiment: Experiment, scheme: Scheme, tensors: Sequence[str]) -> dict[str, Finding]:
    """For those of the tensors whose values on the first judged sample show a cause."""
    proto = experiment.model.proto
    producers = {name: node for node in proto.graph.node for name in node.output}
    held = {name: tensor for (scope, name), tensor in constants(proto) if scope == MAIN and name in tensors}
    joins = {name: join for name in tensors if (join := _join_behind(name, producers))}
    operands = [name for join in joins.values() for name in join.input]
    values = values_in(experiment.path, [*tensors, *operands], experiment.judged[0])
    outputs, found = {value.name for value in proto.graph.output}, {}
    for name in (name for name in tensors if name in held or name in values):
        data = (weights.read(held[name]) if name in held else values[name]).astype(np.float64)
        if scheme.is_half:
            causes = _in_half(data)
        elif name in held:
            causes = _in_weight(data, next(node for node in proto.graph.node if name in node.input), scheme)
        else:
            parts = [values[part] for part in joins[name].input if part in values] if name in joins else []
            causes = _in_activation(data, parts, name in outputs)
        if cause := next(causes, None):
            found[name] = cause
    return found


def _join_behind(name: str, producers: Mapping[str, NodeProto]) -> NodeProto | None:
    """The Concat whose values this tensor holds."""
    node = producers.get(name)
    while node and node.op_type in SELECTIONS - {"Concat"} and node.input:
        node = producers.get(node.input[0])
    return node if node and node.op_type == "Concat" else None


def _in_half(data: Array) -> Iterator[Finding]:
    sizes = np.abs(data[np.isfinite(data) & (data != 0)])
    if not sizes.size:
        return
    if sizes.max() > HALF.max:
        yield Finding(
            f"reaches {rounded(sizes.max())}, and float16 ends at 65504",
            "Scale the values down before this step, and back up after it.",
        )
    if (usual := np.median(sizes)) < HALF.smallest_normal:
        yield Finding(
            f"has values of about {rounded(usual)}, and float16 loses digits below 0.00006",
            "Scale the values up before this step, and back down after it.",
        )
    yield from _far_from_zero(data[np.isfinite(data)], STRIKING**2)


def _in_weight(data: Array, reader: NodeProto, scheme: Scheme) -> Iterator[Finding]:
    if (axis := channel_axis(reader, data.ndim)) is not None and not scheme.per_channel and data.ndim > 1:
        sizes = np.abs(data).max(tuple(other for other in range(data.ndim) if other != axis))
        sizes = sizes[sizes > UNUSED * sizes.max()]
        for word, other in (("usual one", np.median(sizes)), ("smallest", sizes.min())) if sizes.size else ():
            if sizes.max() >= STRIKING * other:
                yield Finding(
                    "is a weight with one scale for all output channels, "
                    f"of which the largest is {rounded(sizes.max() / other)} times the {word}",
                    "Quantize the weights per channel.",
                )
    better = "Move the large factors into a neighbouring layer, so that the values are of one size."
    for axis in range(data.ndim):
        if large := _large_slice(data, axis):
            yield Finding(f"is a constant with a slice {large}", better)
    if ratio := _beyond_bulk(data[data != 0]):
        yield Finding(
            f"is a constant in which a few values span {rounded(ratio)} times the range of the others", better
        )


def _in_activation(data: Array, parts: Sequence[Array], is_output: bool) -> Iterator[Finding]:
    sizes = [size for part in parts if (size := np.abs(part).max())]
    if sizes and max(sizes) >= STRIKING * min(sizes):
        yield Finding(
            f"joins values of up to {rounded(max(sizes))} with values of up to {rounded(min(sizes))} under one scale",
            "Export the parts as separate outputs, so that each gets its own scale."
            if is_output
            else "Bring the parts to one size before the Concat, or keep them apart.",
        )
    if not np.isfinite(data).all() or -data.min() >= max(MASKS_FROM, STRIKING * data.max()):
        yield Finding(
            f"holds {rounded(data.flat[np.abs(data).argmax()])}, as a mask does, and so all else is rounded to 0",
            "Use the smallest mask that does its job, such as -30 before a Softmax.",
        )
        return
    yield from _large_channel(data, is_output)
    yield from _far_from_zero(data, STRIKING)
    if ratio := _beyond_bulk(data[data != 0]):
        yield Finding(
            f"has a few values that span {rounded(ratio)} times the range of the others",
            "If those do not matter, clip them, or calibrate with a percentile.",
        )


def _large_channel(data: Array, is_output: bool) -> Iterator[Finding]:
    """Of three axes, either of the last two may have the channels."""
    better = "Divide the large channels in the weights before, and multiply them in the weights after."
    for axis in dict.fromkeys([1, data.ndim - 1]) if data.ndim > 1 else ():
        if (large := _large_slice(data, axis)) and is_output:
            yield Finding(
                f"has a part {large}", "Export that part as a separate output, so that it gets its own scale."
            )
        elif large and axis == 1 and data.ndim != 3:
            yield Finding(f"has a channel {large}", better)
        elif large:
            yield Finding(f"has a slice {large}", f"If that is a channel: {better}")


def _large_slice(data: Array, axis: int) -> str | None:
    """Describe the slice along this axis that holds the largest value, if it is large throughout."""
    rows = np.moveaxis(np.abs(data), axis, 0).reshape(data.shape[axis], -1)
    sizes, position = np.percentile(rows, 80, axis=1), rows.max(1).argmax()
    is_even = rows[position].max() < STRIKING * sizes[position]
    if not (rows.shape[1] > 1 and is_even and (usual := np.median(sizes)) and sizes[position] >= STRIKING * usual):
        return None
    return f"(position {position} of axis {axis}) that is {rounded(sizes[position] / usual)} times the usual one"


def _far_from_zero(data: Array, least: float) -> Iterator[Finding]:
    if np.ptp(data) and np.abs(data).min() >= least * np.ptp(data):
        yield Finding(
            f"varies by only {rounded(np.ptp(data))} around {rounded(data.mean())}",
            "Take the offset off before this step.",
        )


def _beyond_bulk(data: Array) -> float | None:
    """How many times wider all values are than the ordinary ones, if that is striking."""
    bulk = np.ptp(np.percentile(data, BULK)) if data.size else 0
    return float(np.ptp(data) / bulk) if bulk and np.ptp(data) >= STRIKING * bulk else None
