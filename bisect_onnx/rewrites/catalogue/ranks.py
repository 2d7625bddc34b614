"""Regions whose tensors have five dimensions or more, with tensors of four at most.

A tensor's stand-in has the same elements in the same order, in any shape. Each node reshapes its operands as it needs
them, with the dimensions merged that it treats alike.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import NodeProto

from ..rule import rule
from ..site import Site, need
from .regions import RESHAPES, Region, is_last, repeat, upstream

MOST_RANK, MOST_CONSTANT_ELEMENTS = 4, 1 << 22
ELEMENTWISE = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu", "Clip", "Cast"),
    *("And", "Or", "Xor", "Not", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"),
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sin", "Cos", "Tanh"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Mish"),
)
# Each can reduce one axis after the other.
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "LpNormalization", "ArgMax", "ArgMin", "CumSum", "Split", "Concat", "Gather")
OPERATORS = (
    *(*RESHAPES, *ELEMENTWISE, *REDUCTIONS, *ALONG_AN_AXIS),
    *("Transpose", "Slice", "Pad", "Expand", "Tile", "MatMul", "LayerNormalization"),
)


class LowRank(Region):
    """With `batch`, each tensor that is written has a leading 1, which no node touches."""

    def __init__(self, g: Site, batch: bool) -> None:
        super().__init__(g)
        self._lead = [1] if batch else []
        self._room = MOST_RANK - len(self._lead)

    def inner_node(self, name: str) -> Site | None:
        old = upstream(self.g, name, OPERATORS)
        return old if old and self.g.rank(name) > MOST_RANK else None

    def enter(self, name: str) -> str:
        return name

    def rewrite(self, old: Site) -> list[str]:
        g = self.g
        if old.op in RESHAPES:
            return [self.of(old.x)]
        if old.op in ALONG_AN_AXIS:
            return self._along_an_axis(old)
        if old.op in (*ELEMENTWISE, "MatMul"):
            return [self._broadcasting(old)]
        x, shape = self.of(old.x), g.shape(old.x)
        if old.op == "Transpose":
            return [self._transpose(x, shape, old.get("perm") or range(len(shape))[::-1])]
        if old.op == "Expand":
            return [self._expand(x, shape, g.shape(old.y))]
        if old.op == "LayerNormalization":
            width = math.prod(shape[old.get("axis") :])
            need(len(old.node.output) == 1)
            need(all(g.shape(name) == shape[old.get("axis") :] for name in old.inputs[1:] if name))
            weights = [g.reshape(name, [width]) for name in old.inputs[1:] if name]
            return repeat(g, old, [self._view(x, [math.prod(shape) // width, width]), *weights], axis=-1)
        return [self._reduce(old, x, shape) if old.op in REDUCTIONS else self._axis_by_axis(old, x, shape)]

    def _view(self, x: str, shape: Sequence[int]) -> str:
        return self.g.reshape(x, [*self._lead, *shape])

    def _around(self, x: str, shape: Sequence[int], axis: int) -> tuple[str, int]:
        """The tensor with one dimension at most on each side of the axis, and where the axis is then."""
        before, after = ([size] if size > 1 else [] for size in map(math.prod, (shape[:axis], shape[axis + 1 :])))
        return self._view(x, [*before, shape[axis], *after]), len(self._lead) + len(before)

    def _along_an_axis(self, old: Site) -> list[str]:
        g, rank = self.g, self.g.rank(old.x)
        axis = (int(g.value(old.inputs[1]).item()) if old.op == "CumSum" else old.get("axis")) % rank
        need(g.opset >= 13 or not old.op.endswith("Softmax") or axis == rank - 1)
        names = old.inputs if old.op == "Concat" else [old.x]
        views = [self._around(self.of(name), g.shape(name), axis) for name in names]
        operands, place = [view for view, _ in views], views[0][1]
        if old.op == "CumSum":
            return repeat(g, old, [*operands, g.constant(place)])
        if old.op == "Gather":
            indices = g.reshape(self.of(old.inputs[1]), [math.prod(g.shape(old.inputs[1]))])
            if g.facts.is_constant(indices) and g.value(indices).size == 1:
                start = int(g.value(indices).item()) % g.size(old.x, axis)
                return [g.slice(operands[0], place, start, start + 1)]
            return repeat(g, old, [*operands, indices], axis=place)
        return repeat(g, old, [*operands, *old.inputs[len(names) :]], axis=place)

    def _reduce(self, old: Site, x: str, shape: list[int]) -> str:
        axes = old.setting("axes", 1)
        need(axes or not old.get("noop_with_empty_axes"))
        is_reduced = [not axes or axis in axes or axis - len(shape) in axes for axis in range(len(shape))]
        runs = _runs(is_reduced)
        shape = [math.prod(shape[axis] for axis in run) for run in runs]
        for index in (index for index, run in enumerate(runs) if is_reduced[run[0]]):
            view, place = self._around(x, shape, index)
            x, shape[index] = self.g.along(old.op, view, [place], keepdims=1), 1
        return x

    def _axis_by_axis(self, old: Site, x: str, shape: list[int]) -> str:
        """Slice, Pad and Tile."""
        g, rank = self.g, len(shape)
        if old.op == "Slice":
            starts, ends = old.setting("starts", 1), old.setting("ends", 2)
            axes, steps = old.setting("axes", 3) or range(len(starts)), old.setting("steps", 4) or [1] * len(starts)
            changes = {axis % rank: change for axis, *change in zip(axes, starts, ends, steps, strict=True)}
        elif old.op == "Pad":
            pads, axes = old.setting("pads", 1), old.setting("axes", 3) or range(rank)
            changes = {axis % rank: pads[k :: len(axes)] for k, axis in enumerate(axes) if any(pads[k :: len(axes)])}
        else:
            changes = {axis: [copies] for axis, copies in enumerate(g.value(old.inputs[1]).tolist()) if copies != 1}
        for axis, change in changes.items():
            view, place = self._around(x, shape, axis)
            is_here = np.arange(g.rank(view)) == place
            if old.op == "Tile":
                x = g.Tile(view, g.constant(np.where(is_here, change[0], 1)))
            elif old.op == "Pad" and g.opset < 11:
                x = repeat(g, old, [view], pads=np.outer(change, is_here).ravel().tolist())[0]
            elif old.op == "Pad":
                x = repeat(g, old, [view, g.constant(np.outer(change, is_here).ravel()), old.operand(2)])[0]
            elif change[2] == 1:
                x = g.slice(view, place, *change[:2])
            else:
                x = g.Slice(view, *(g.constant([number]) for number in (*change[:2], place, change[2])))
            shape[axis] = g.size(old.y, axis)
        return x

    def _expand(self, x: str, shape: Sequence[int], wanted: Sequence[int]) -> str:
        g, shape = self.g, [1] * (len(wanted) - len(shape)) + list(shape)
        need(not g.facts.is_constant(x) or math.prod(wanted) <= max(MOST_CONSTANT_ELEMENTS, math.prod(shape)))
        for axis in (axis for axis in range(len(shape)) if shape[axis] != wanted[axis]):
            view, place = self._around(x, shape, axis)
            sizes, shape[axis] = g.shape(view), wanted[axis]
            x = g.Expand(view, g.constant([*sizes[:place], wanted[axis], *sizes[place + 1 :]]))
        return x

    def _broadcasting(self, old: Site) -> str:
        """Neighbouring axes merge if the same operands are broadcast along them. A MatMul keeps its last two."""
        g, full, kept = self.g, self.g.shape(old.y), 2 if old.op == "MatMul" else 0
        names = [name for name in old.inputs if name]
        need(all(g.rank(name) >= kept for name in names))
        # Scalars and matrices broadcast against any shape as they are.
        shapes = {name: [1] * (len(full) - g.rank(name)) + g.shape(name) for name in names if g.rank(name) > kept}
        operands, outer = {name: self.of(name) for name in names}, len(full) - kept
        axes = [axis for axis in range(outer) if full[axis] > 1]
        to_expand = sorted(shapes, key=lambda name: math.prod(shapes[name]))
        while len(runs := _runs([[s[axis] > 1 for s in shapes.values()] for axis in axes])) > self._room - kept:
            name = to_expand.pop()
            wanted = [*full[:outer], *shapes[name][outer:]]
            operands[name], shapes[name] = self._expand(operands[name], shapes[name], wanted), wanted
        for name, shape in shapes.items():
            merged = [math.prod(shape[axes[index]] for index in run) for run in runs]
            operands[name] = self._view(operands[name], [*merged, *shape[outer:]] or [1])
        return repeat(g, old, [operands.get(name, "") for name in old.inputs])[0]

    def _transpose(self, x: str, shape: Sequence[int], perm: Sequence[int]) -> str:
        wanted = [axis for axis in perm if shape[axis] > 1]
        order = sorted(wanted)
        while order != wanted:
            step = wanted if len(_blocks(order, wanted)) <= self._room else self._closer(order, wanted)
            blocks = _blocks(order, step)
            sizes = [math.prod(shape[axis] for axis in block) for block in blocks]
            moved = sorted(range(len(blocks)), key=[step.index(block[0]) for block in blocks].__getitem__)
            x = self.g.Transpose(
                self._view(x, sizes), perm=[0] * len(self._lead) + [k + len(self._lead) for k in moved]
            )
            order = step
        return x

    def _closer(self, order: list[int], wanted: list[int]) -> list[int]:
        """Another order of the axes, which one Transpose within the rank can reach."""
        blocks = sorted(_blocks(order, wanted), key=lambda block: wanted.index(block[0]))
        if self._room >= 4:  # the first block that is out of place goes to its place
            start = next(place for place, axis in enumerate(order) if axis != wanted[place])
            block = next(block for block in blocks if block[0] == wanted[start])
            return [*order[:start], *block, *(axis for axis in order[start:] if axis not in block)]
        # In three dimensions a block can only go to the end: the first that stands before one that it should follow.
        block = next(b for a, b in itertools.pairwise(blocks) if order.index(b[0]) < order.index(a[0]))
        return [*(axis for axis in order if axis not in block), *block]


def _runs(keys: Sequence[object]) -> list[list[int]]:
    """The positions in each run of equal keys."""
    return [list(run) for _, run in itertools.groupby(range(len(keys)), keys.__getitem__)]


def _blocks(order: Sequence[int], wanted: Sequence[int]) -> list[list[int]]:
    """`order`, cut into the runs of axes that follow each other in `wanted` too."""
    shifts = [wanted.index(axis) - place for place, axis in enumerate(order)]
    return [[order[place] for place in run] for run in _runs(shifts)]


def _continues(g: Site, node: NodeProto, _slot: int) -> bool:
    return node.op_type in OPERATORS and g.facts.shape(node.output[0]) is not None


def _in_low_rank(g: Site, batch: bool) -> list[str]:
    region = LowRank(g, batch)
    if g.rank(g.y) > MOST_RANK:
        need(is_last(g, partial(_continues, g)))
    else:
        need(any(g.rank(name) > MOST_RANK for name in g.inputs if name))
    results = region.rewrite(g)
    need(g.op not in RESHAPES or region.taken)
    return [g.reshape(result, g.shape(name)) for result, name in zip(results, g.node.output, strict=True)]


@rule(*OPERATORS, through=OPERATORS)
def in_four_dims(g: Site) -> list[str]:
    """Compute it, and the nodes before it that have more, in four dimensions at most."""
    return _in_low_rank(g, batch=False)


@rule(*OPERATORS, through=OPERATORS)
def in_four_dims_with_batch(g: Site) -> list[str]:
    """Compute it, and the nodes before it that have more, in a batch of 1 and three dimensions at most."""
    return _in_low_rank(g, batch=True)


@rule(*RESHAPES, through=RESHAPES)
def reshapes_as_one(g: Site) -> str:
    """Reshape once, in place of several times in a row."""
    start = g.x
    while old := upstream(g, start, RESHAPES):
        start = old.x
    need(start != g.x)
    return g.reshape(start, g.shape(g.y))
