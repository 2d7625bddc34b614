"""Formulas as the one operator that they spell out, for a converter that has the operator but not all of its parts.

A formula is recognized by its values, so the way in which an exporter wrote it does not matter.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from ...model.running.runtime import run_nodes
from ...model.tensors.fills import Array, is_float
from ...model.tensors.values import tensor_type
from ...model.tensors.weights import Inapplicable
from ..rule import rule
from ..site import Site, need, operator_of
from .regions import RESHAPES

MOST_NODES, MOST_PROBED = 16, 1 << 22
SCALES = (1.0, 1e-7, 1e-5, 1e-3, 0.1, 4.0, 20.0)  # the small ones show a norm's epsilon
TOLERANCE = {4: 2e-5, 2: 4e-3}  # by the bytes of a float
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Cast", "Identity")
BENDS = ("Erf", "Tanh", "Sigmoid", "Softplus", "HardSigmoid", "Relu", "Clip", "Min", "Max")
REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")
POINTWISE, ROWWISE = (*ARITHMETIC, *BENDS), (*ARITHMETIC, *REDUCTIONS, "Clip", "Max", "Expand", "Softmax")
MOVES = (*RESHAPES, "Transpose", "Slice", "Concat")
# Each has the opset that brought it, and its attributes.
ACTIVATIONS: tuple[tuple[str, int, dict[str, Any]], ...] = (
    ("Gelu", 20, {"approximate": "none"}),
    ("Gelu", 20, {"approximate": "tanh"}),
    ("HardSwish", 14, {}),
    ("Mish", 18, {}),
    ("HardSigmoid", 1, {"alpha": 1 / 6, "beta": 0.5}),
    ("Sigmoid", 1, {}),
    ("Softplus", 1, {}),
)


@dataclass(frozen=True)
class Formula:
    """Nodes that compute the site's result from one tensor and from constants."""

    g: Site
    x: str
    nodes: list[NodeProto]

    @property
    def constants(self) -> dict[str, Array]:
        g = self.g
        return {name: g.value(name) for node in self.nodes for name in node.input if g.facts.is_constant(name)}

    @property
    def epsilons(self) -> list[float]:
        """What a norm in the formula may add to its variance."""
        numbers = {float(value.item()) for value in self.constants.values() if is_float(value.dtype)}
        return [*sorted(number for number in numbers if 0 < number < 1), 0.0]

    def has(self, *operators: str) -> bool:
        return any(node.op_type in operators for node in self.nodes)

    def of(self, probe: Array) -> Array:
        return _run(self.g, self.nodes, {**self.constants, self.x: probe})

    def is_like(self, probes: list[Array], results: list[Array], op: str, *weights: Array, **attributes: Any) -> bool:
        """Whether the operator gives these results too, to rounding."""
        g = self.g
        known = {f"weight_{index}": weight for index, weight in enumerate(weights)}
        node = helper.make_node(op, ["x", *known], ["y"], **attributes)
        for probe, want in zip(probes, results, strict=True):
            got, tolerance = _run(g, [node], {**known, "x": probe}), TOLERANCE[probe.itemsize]
            is_sound = np.isfinite(want)  # a formula may overflow where the operator does not
            if got.shape != want.shape or not is_sound.any():
                return False
            floor = tolerance * min(1.0, float(np.abs(want[is_sound]).max())) + float(np.finfo(probe.dtype).tiny)
            if not np.allclose(got[is_sound], want[is_sound], tolerance, floor):
                return False
        return True


def _run(g: Site, nodes: list[NodeProto], known: dict[str, Array]) -> Array:
    types = {name: tensor_type(value) for name, value in known.items()}
    try:
        return np.asarray(run_nodes(g.rewriter.model(), nodes, known, types)[nodes[-1].output[0]])
    except Exception as error:  # onnxruntime lacks a kernel, or the nodes need other sizes
        raise Inapplicable from error


def _formulas(g: Site, operators: Collection[str]) -> list[Formula]:
    """The formulas of several nodes that end at the site, the longest first."""
    producers, nodes, found = g.rewriter.producers, [g.node], list[Formula]()
    places = {name: place for place, name in enumerate(producers)}
    while len(nodes) <= MOST_NODES:
        made = {name for node in nodes for name in node.output}
        starts = {name for node in nodes for name in node.input if name and not g.facts.is_constant(name)} - made
        # Taking in the latest node first passes every tensor on which all of the result depends.
        latest = max(starts, key=lambda name: places.get(name, -1), default="")
        if len(starts) == 1 and len(nodes) > 1:
            found.append(Formula(g, latest, nodes))
        if latest not in producers or operator_of(producers[latest]) not in operators:
            break
        nodes = [producers[latest], *nodes]
    return found[::-1]


def _numeric(g: Site, operators: Collection[str], telling: Collection[str]) -> Iterator[Formula]:
    """The formulas with a `telling` operator that keep the type and shape, and have no weights."""
    need(g.dtype(g.y) in (np.float16, np.float32))
    for formula in _formulas(g, operators):
        if not formula.has(*telling) or (g.dtype(formula.x), g.dims(formula.x)) != (g.dtype(g.y), g.dims(g.y)):
            continue
        if all(value.size == 1 or not is_float(value.dtype) for value in formula.constants.values()):
            yield formula


def _probes(shape: list[int], dtype: np.dtype[Any]) -> list[Array]:
    need(math.prod(shape) <= MOST_PROBED)
    values = np.random.default_rng(0).standard_normal(shape, np.float32) + 0.5
    return [(values * scale).astype(dtype) for scale in SCALES if dtype.itemsize > 2 or 0.1 <= scale <= 4]


@rule("Mul", "Div", "Log", "Reciprocal", "Clip", through=POINTWISE)
def formula_as_activation(g: Site) -> str:
    """Write the formula that ends here as the one activation function that it is."""
    for formula in _numeric(g, POINTWISE, (*BENDS, "Exp")):
        probe = np.concatenate([np.linspace(-8, 8, 257), [-60, -20, 20, 60]]).astype(g.dtype(g.y))
        probe = probe.reshape([1] * (g.rank(g.y) - 1) + [-1])
        result = formula.of(probe)
        for op, since, attributes in ACTIVATIONS:
            if g.opset >= since and formula.is_like([probe], [result], op, **attributes):
                return g.write(op, [formula.x], **attributes)[0]
    raise Inapplicable


def _along_axes(g: Site) -> Iterator[tuple[Formula, list[int], list[Array]]]:
    """The formulas with a reduction, each with the axes of its first one and with values to try it on."""
    for formula in _numeric(g, ROWWISE, (*REDUCTIONS, "Softmax")):
        first = Site(g.rewriter, next(node for node in formula.nodes if node.op_type in (*REDUCTIONS, "Softmax")))
        rank = g.rank(g.y)
        given = [first.get("axis")] if first.op == "Softmax" else first.setting("axes", 1) or range(rank)
        axes = sorted(axis % rank for axis in given)
        sizes = [g.size(g.y, axis) if axis in axes else min(3, g.dims(g.y)[axis] or 3) for axis in range(rank)]
        if axes[0] == 2:  # the weights of an InstanceNormalization have the size of the channels
            sizes[1] = g.dims(g.y)[1] or 3
        yield formula, axes, _probes(g.shape(g.y) if formula.has("Expand") else sizes, g.dtype(g.y))


@rule("Mul", "Div", "Sub", "Log", "Exp", "Cast", through=ROWWISE)
def formula_as_normalization(g: Site) -> str:
    """Write the formula that ends here as the one normalization or Softmax that it is."""
    for formula, axes, probes in _along_axes(g):
        results = list(map(formula.of, probes))
        for op, weights, attributes in _normalizations(formula, axes):
            if formula.is_like(probes, results, op, *weights, **attributes):
                return g.write(op, [formula.x, *weights], **attributes)[0]
    raise Inapplicable


@rule("Mul", "Div", "Cast", through=ROWWISE)
def rms_formula_as_layer_norm(g: Site) -> str:
    """Write the formula of an RMS norm as a LayerNormalization of the values and their negatives, whose mean is 0."""
    need(g.opset >= 17)
    for formula, axes, probes in _along_axes(g):
        if axes == [g.rank(g.y) - 1]:
            ones = np.ones(2 * g.size(g.y, -1), g.dtype(g.y))
            doubled = [np.concatenate([probe, -probe], -1) for probe in probes]
            results = [np.concatenate([result, -result], -1) for result in map(formula.of, probes)]
            for epsilon in formula.epsilons:
                if formula.is_like(doubled, results, "LayerNormalization", ones, epsilon=epsilon):
                    both = g.Concat(formula.x, g.Mul(formula.x, -1), axis=axes[0])
                    normal = g.LayerNormalization(both, ones, 0 * ones, axis=-1, epsilon=epsilon)
                    return g.slice(normal, axes[0], 0, g.size(g.y, -1))
    raise Inapplicable


def _normalizations(formula: Formula, axes: list[int]) -> Iterator[tuple[str, list[Array], dict[str, Any]]]:
    """The operators of the opset that work along these axes, with their weights and attributes."""
    g = formula.g
    rank, dtype = g.rank(g.y), g.dtype(g.y)
    if len(axes) == 1:
        if g.opset >= 13 or axes == [rank - 1]:
            yield from ((op, [], {"axis": axes[0]}) for op in ("Softmax", "LogSoftmax"))
        yield from (("LpNormalization", [], {"axis": axes[0], "p": p}) for p in (2, 1))
    if axes != list(range(axes[0], rank)):
        return
    ones = np.ones([g.size(g.y, axis) for axis in axes], dtype)
    for epsilon in formula.epsilons:
        attributes = {"axis": axes[0] - rank, "epsilon": epsilon}
        if g.opset >= 17:
            yield "LayerNormalization", [ones, 0 * ones], attributes
        if g.opset >= 23:
            yield "RMSNormalization", [ones], attributes
        if axes[0] == 2 and g.dims(g.y)[1]:
            channels = np.ones(g.size(g.y, 1), dtype)
            yield "InstanceNormalization", [channels, 0 * channels], {"epsilon": epsilon}


@rule("Reshape", "Concat", through=MOVES)
def moves_as_blocks(g: Site) -> str:
    """Write the nodes that move values between the channels and the image as DepthToSpace or SpaceToDepth."""
    after = g.shape(g.y)
    need(len(after) == 4 and math.prod(after) <= MOST_PROBED)
    for formula in _formulas(g, MOVES):
        before = g.facts.shape(formula.x) or []
        if len(before) != 4 or before[0] != after[0] or math.prod(before) != math.prod(after):
            continue
        small, large = sorted([before, after], key=lambda shape: shape[2])
        if (block := large[2] // small[2]) == 1 or large[2:] != [block * size for size in small[2:]]:
            continue
        positions = np.arange(math.prod(before), dtype=np.float32).reshape(before)
        if not all(value.dtype.kind == "i" for value in formula.constants.values()):
            continue
        op, result = "DepthToSpace" if before is small else "SpaceToDepth", formula.of(positions)
        modes: list[dict[str, Any]] = [{}, {"mode": "CRD"}] if op == "DepthToSpace" and g.opset >= 11 else [{}]
        for mode in modes:
            node = helper.make_node(op, ["x"], ["y"], blocksize=block, **mode)
            if np.array_equal(result, _run(g, [node], {"x": positions})):
                return g.write(op, [formula.x], blocksize=block, **mode)[0]
    raise Inapplicable
