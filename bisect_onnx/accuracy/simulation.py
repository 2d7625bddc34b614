"""Estimate what the rounding of each tensor costs, in a copy of the model where each has a switch.

A run of that copy is far cheaper than a quantization. It only ranks the suspects. Runs in the worker process.
"""

import heapq
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ..model.graph.constants import constants
from ..model.graph.operators import PRODUCTS
from ..model.graph.scopes import MAIN, attribute
from ..model.model import Model
from ..model.running.runtime import run_session
from ..model.tensors import weights
from ..model.tensors.fills import Array
from ..oracles.keeping import Scheme
from .inside import Copy, data_tensors
from .measure import RUINED, OwnScale
from .samples import Sample

BRANCHES = 4  # into which a group of tensors is split
NEGLIGIBLE = 1 / 20  # of the bound: a group that costs less is not split
MOST_RANGE_SAMPLES, MOST_JUDGED_SAMPLES, QUICK_SECONDS = 12, 4, 0.02
FUSED = {"Relu", "Clip"}  # quantizers round only what comes out of these
WITH_WEIGHTS = PRODUCTS | {"Gather", "LSTM"}  # all that dynamic quantization changes


@dataclass(frozen=True)
class Estimate:
    scheme: Scheme
    harms: Mapping[str, float]  # for each tensor that is rounded, the error if no other is. The worst comes first
    alone: Sequence[str]  # the tensors that were tried alone. The others have an even share of their group's error
    enough: int  # how many of the worst must stay in float to meet the bound. 0 if rounding does not explain the loss


@dataclass(frozen=True)
class Experiment:
    model: Model
    path: Path  # of that model, as far as its outputs are compared
    calibration: Sequence[Sample]
    judged: Sequence[Sample]
    scale: OwnScale


def estimate(
    experiment: Experiment, schemes: Sequence[Scheme], measured: float, bound: float, seconds: float
) -> Estimate:
    """Of several schemes, it takes the one whose error is nearest to the `measured` one."""
    ranges = _ranges(experiment)
    copies = (_Switched(experiment, scheme, ranges) for scheme in schemes)
    switched = min(copies, key=lambda copy: round(abs(math.log((copy.total + 1e-9) / (measured + 1e-9)))))
    harms, alone = _harms(switched, NEGLIGIBLE * bound, time.monotonic() + seconds)
    order = sorted(harms, key=lambda name: -harms[name])
    low, high = 0, len(order) if switched.total > bound else 0
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if switched.error(order[middle:]) <= bound else (middle + 1, high)
    return Estimate(switched.scheme, {name: harms[name] for name in order}, sorted(alone), high)


def _harms(switched: "_Switched", negligible: float, deadline: float) -> tuple[dict[str, float], set[str]]:
    """Split the worst group first, so that the culprits stand alone whenever the time is up."""
    harms, alone = dict.fromkeys(switched.tensors, 0.0), set[str]()
    groups = [(-switched.total, switched.tensors)]
    while groups:
        error, group = -groups[0][0], heapq.heappop(groups)[1]
        if len(group) > 1 and error > negligible and time.monotonic() < deadline:
            size = -(-len(group) // BRANCHES)
            for part in (group[start : start + size] for start in range(0, len(group), size)):
                heapq.heappush(groups, (-switched.error(part), part))
        elif group:
            harms |= dict.fromkeys(group, error / math.sqrt(len(group)))
            alone.update(group if len(group) == 1 else ())
    return harms, alone


def _ranges(experiment: Experiment) -> dict[str, tuple[float, float]]:
    """The least and the greatest value of each float32 tensor that holds data."""
    model = Copy(experiment.path)
    floats = model.of_type("tensor(float)")
    names = [name for name in data_tensors(model.graph) if name in floats]
    ends = {(name, op): model.fresh() for name in names for op in ("ReduceMin", "ReduceMax")}
    model.graph.node.extend(helper.make_node(op, [name], [end], keepdims=0) for (name, op), end in ends.items())
    if not names:
        return {}
    session, samples = model.session(ends.values()), [*experiment.judged[:MOST_JUDGED_SAMPLES], *experiment.calibration]
    found = np.array([run_session(session, sample) for sample in samples[:MOST_RANGE_SAMPLES]], np.float64)
    return dict(zip(names, zip(found[:, ::2].min(0), found[:, 1::2].max(0), strict=True), strict=True))


class _Switched:
    def __init__(self, experiment: Experiment, scheme: Scheme, ranges: Mapping[str, tuple[float, float]]) -> None:
        self.scheme, self._scale, model = scheme, experiment.scale, Copy(experiment.path)
        steps = dict(_steps(experiment.model, model.graph, scheme, ranges))
        self.tensors, self._switches = list(steps), {name: model.fresh() for name in steps}
        rounded = {name: model.fresh() for name in steps}
        model.redirect(rounded)
        for name, switch in self._switches.items():
            model.graph.input.append(helper.make_tensor_value_info(switch, TensorProto.BOOL, []))
            on, off = _rounding(model, name, steps[name], scheme), _branch(model, name)
            model.graph.node.append(helper.make_node("If", [switch], [rounded[name]], then_branch=on, else_branch=off))
        self._session, self._samples = model.session(), experiment.judged[:1]
        began = time.monotonic()
        self.error([])
        if time.monotonic() - began < QUICK_SECONDS:
            self._samples = experiment.judged[:MOST_JUDGED_SAMPLES]
        self.total = self.error(self.tensors)

    def error(self, rounded: Sequence[str]) -> float:
        chosen = set(rounded)
        switches = {switch: np.array(name in chosen) for name, switch in self._switches.items()}
        try:
            return self._scale.loss([run_session(self._session, {**one, **switches}) for one in self._samples]).error
        except Exception:  # a rounded value has become a wrong size or index
            return RUINED


def _steps(
    model: Model, graph: GraphProto, scheme: Scheme, ranges: Mapping[str, tuple[float, float]]
) -> Iterator[tuple[str, Array]]:
    """The tensors that the scheme rounds, in the order of their first use, each with the step between its levels."""
    held = {
        name: t for (scope, name), t in constants(model.proto) if scope == MAIN and t.data_type == TensorProto.FLOAT
    }
    readers: dict[str, list[NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    outputs = {value.name: readers.setdefault(value.name, []) for value in graph.output}
    for name, nodes in readers.items():
        if scheme.is_dynamic:
            nodes = [node for node in nodes if node.op_type in WITH_WEIGHTS and not held.keys().isdisjoint(node.input)]
        is_used = bool(nodes) or (name in outputs and not scheme.is_dynamic)
        if name in ranges and is_used and (name in outputs or scheme.is_half or {n.op_type for n in nodes} - FUSED):
            low, high = ranges[name]
            yield name, np.array((max(high, 0) - min(low, 0)) / (2**scheme.activation_bits - 1))
        elif name in held and nodes and (scheme.is_half or _is_quantized(name, nodes[0], held[name])):
            if ranges.keys().isdisjoint([*nodes[0].input, *nodes[0].output]):  # it is part of a computed size
                continue
            sizes = np.abs(weights.read(held[name]))
            axis = channel_axis(nodes[0], sizes.ndim) if scheme.per_channel else None
            largest = sizes.max(tuple(other for other in range(sizes.ndim) if other != axis), initial=0, keepdims=True)
            yield name, np.asarray(largest / (2 ** (scheme.weight_bits - 1) - 1))


def _is_quantized(name: str, node: NodeProto, tensor: TensorProto) -> bool:
    """A bias gets 32 bits, one number is exact, and the constants of most other nodes are settings."""
    has_data = node.op_type in WITH_WEIGHTS | {"Add", "Sub", "Mul", "Concat", "LayerNormalization"}
    return has_data and name in node.input[:2] and math.prod(tensor.dims) > 1


def channel_axis(node: NodeProto, rank: int) -> int | None:
    """The axis of a weight of this node that has its output channels."""
    is_transposed = bool((flag := attribute(node, "transB")) and flag.i)
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": rank - 1, "Gemm": 0 if is_transposed else 1}.get(node.op_type)


def _rounding(model: Copy, name: str, step: Array, scheme: Scheme) -> GraphProto:
    if scheme.is_half:
        return _branch(
            model, name, ("Cast", None, {"to": TensorProto.FLOAT16}), ("Cast", None, {"to": TensorProto.FLOAT})
        )
    with np.errstate(over="ignore"):
        step = np.maximum(step, np.finfo(np.float32).tiny).astype(np.float32)
    # Round came only with opset 11.
    return _branch(model, name, ("Div", step, {}), ("Add", np.float32(0.5), {}), ("Floor", None, {}), ("Mul", step, {}))


def _branch(model: Copy, name: str, *steps: tuple[str, Any, dict[str, Any]]) -> GraphProto:
    """Each step is an operator, its second operand if it has one, and its attributes."""
    nodes = []
    for operator, constant, attributes in steps or [("Identity", None, {})]:
        operands = [name] if constant is None else [name, model.fresh()]
        if constant is not None:
            nodes.append(
                helper.make_node("Constant", [], operands[1:], value=numpy_helper.from_array(np.asarray(constant)))
            )
        nodes.append(helper.make_node(operator, operands, [name := model.fresh()], **attributes))
    return helper.make_graph(nodes, model.fresh(), [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])
