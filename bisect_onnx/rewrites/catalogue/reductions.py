"""Reductions and running sums as other operators."""

import math

import numpy as np

from ...model.graph.operators import REDUCTIONS
from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need
from .formulas import as_type, finite, has_arithmetic, in_reverse_order, swapped_with_last
from .layers import MOST_WEIGHTS

PAIRWISE = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
PLAIN = (*PAIRWISE, "ReduceMean")  # they do nothing to a single element


def _axes(g: Site) -> list[int]:
    axes = g.setting("axes", 1)
    if not axes and g.get("noop_with_empty_axes"):
        return []
    return sorted({axis % g.rank(g.x) for axis in axes or range(g.rank(g.x))})


def _reduced_axes(g: Site) -> list[int]:
    need(axes := _axes(g))
    return axes


def _squeezed(g: Site, kept: str) -> str:
    """The node's result, from one that has kept the reduced dimensions."""
    return kept if g.get("keepdims") or not _axes(g) else g.along("Squeeze", kept, _axes(g))


def _count(g: Site) -> int:
    return math.prod(g.size(g.x, axis) for axis in _axes(g))


@rule(*PLAIN, "ReduceLogSumExp")
def idle_reduction_as_reshape(g: Site) -> str:
    """Leave out a reduction that has only one element to reduce."""
    need(_count(g) == 1)
    return _squeezed(g, g.x)


@rule("ReduceLogSumExp")
def log_sum_exp_by_formula(g: Site) -> str:
    """Write it with Exp and ReduceSum, in the form that cannot overflow."""
    axes = _reduced_axes(g)
    top = finite(g, g.along("ReduceMax", g.floats(), axes))
    return _squeezed(g, g.Add(g.Log(g.along("ReduceSum", g.Exp(g.Sub(g.x, top)), axes)), top))


@rule("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduction_as_sum(g: Site) -> str:
    """Write it with ReduceSum."""
    axes, dtype = _axes(g), g.dtype(g.x)
    x = g.cast(g.x, np.float64) if g.op in ("ReduceL2", "ReduceLogSum") and not is_float(dtype) else g.x
    terms = g.Abs(x) if g.op == "ReduceL1" else g.Mul(x, x) if g.op in ("ReduceL2", "ReduceSumSquare") else x
    total = g.along("ReduceSum", terms, axes, keepdims=g.get("keepdims")) if axes else terms
    if g.op == "ReduceMean":
        return g.Div(total, _count(g))
    if g.op in ("ReduceL2", "ReduceLogSum"):
        return as_type(g, g.Sqrt(total) if g.op == "ReduceL2" else g.Log(total), dtype)
    return total


@rule("ReduceSum")
def sum_as_mean(g: Site) -> str:
    """Multiply the mean by the count."""
    return g.Mul(g.along("ReduceMean", g.floats(), _reduced_axes(g), keepdims=g.get("keepdims")), _count(g))


@rule("ReduceSum", "ReduceMean")
def sum_as_matmul(g: Site) -> str:
    """Multiply by a constant column, for one axis at a time."""
    result = g.floats() if g.op == "ReduceMean" else g.x
    for axis in _reduced_axes(g):
        size = g.size(g.x, axis)
        need(size <= MOST_WEIGHTS)
        column = np.full((size, 1), 1 / size if g.op == "ReduceMean" else 1)
        result = swapped_with_last(g, g.MatMul(swapped_with_last(g, result, axis), column), axis)
    return _squeezed(g, result)


@rule("ReduceMax", "ReduceMean")
def reduction_as_pool(g: Site) -> str:
    """Pool over the whole of the reduced dimensions, which are next to each other."""
    axes, shape = _reduced_axes(g), g.shape(g.floats())
    need(axes[-1] - axes[0] == len(axes) - 1)
    image = g.reshape(g.x, [1, math.prod(shape[: axes[0]]), _count(g), math.prod(shape[axes[-1] + 1 :])])
    [pooled] = g.write("MaxPool" if g.op == "ReduceMax" else "AveragePool", [image], kernel_shape=[_count(g), 1])
    return g.reshape(pooled, g.shape(g.y))


@rule("ReduceMin", "ReduceMax")
def min_as_max(g: Site) -> str:
    """Take the opposite extreme of the negative."""
    opposite, flipped = "ReduceMax" if g.op == "ReduceMin" else "ReduceMin", in_reverse_order(g, g.x)
    return in_reverse_order(g, g.along(opposite, flipped, _reduced_axes(g), keepdims=g.get("keepdims")))


def _halved(g: Site, x: str, axis: int, size: int) -> str:
    if size == 1:
        return x
    half, op = size // 2, PAIRWISE[g.op]
    [pairs] = g.write(op, [g.slice(x, axis, 0, half), g.slice(x, axis, half, 2 * half)])
    result = _halved(g, pairs, axis, half)
    return g.write(op, [result, g.slice(x, axis, size - 1, size)])[0] if size % 2 else result


@rule(*PAIRWISE)
def reduction_in_halves(g: Site) -> str:
    """Combine the two halves of each reduced dimension until one element is left."""
    need(has_arithmetic(g, result := g.x))
    for axis in _reduced_axes(g):
        result = _halved(g, result, axis, g.size(g.x, axis))
    return _squeezed(g, result)


@rule(*PAIRWISE, "ReduceMean")
def reduction_axis_by_axis(g: Site) -> str:
    """Reduce one axis at a time."""
    result, axes = g.floats() if g.op == "ReduceMean" else g.x, _axes(g)
    need(len(axes) > 1)
    for axis in reversed(axes):
        result = g.along(g.op, result, [axis], keepdims=g.get("keepdims"))
    return result


@rule(*PLAIN)
def reduction_over_last_axis(g: Site) -> str:
    """Move the reduced axis to the end."""
    [axis, *others] = _reduced_axes(g)
    need(not others and axis < g.rank(g.x) - 1)
    kept = g.along(g.op, swapped_with_last(g, g.x, axis), [g.rank(g.x) - 1], keepdims=1)
    return _squeezed(g, swapped_with_last(g, kept, axis))


@rule(*REDUCTIONS)
def reduction_keeping_dims(g: Site) -> str:
    """Keep the reduced dimensions, and squeeze them afterwards."""
    need(not g.get("keepdims"))
    axes = _reduced_axes(g)
    return g.along("Squeeze", g.along(g.op, g.x, axes, keepdims=1), axes)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_reduction(g: Site) -> str:
    """Write it as a reduction."""
    return g.along("ReduceMax" if "Max" in g.op else "ReduceMean", g.x, list(range(2, g.rank(g.x))))


def _running_axis(g: Site) -> int:
    return int(g.value(g.inputs[1]).item()) % g.rank(g.x)


@rule("CumSum")
def cumsum_as_matmul(g: Site) -> str:
    """Multiply by a triangular matrix."""
    axis = _running_axis(g)
    need(g.size(g.x, axis) ** 2 <= MOST_WEIGHTS)
    upper = np.triu(np.ones((g.size(g.x, axis),) * 2), g.get("exclusive"))
    sums = g.MatMul(swapped_with_last(g, g.x, axis), upper.T if g.get("reverse") else upper)
    return swapped_with_last(g, sums, axis)


@rule("CumSum", "CumProd")
def running_total_by_doubling(g: Site) -> str:
    """Combine it with itself, shifted by 1, 2, 4 and so on."""
    axis, op, result = _running_axis(g), "Add" if g.op == "CumSum" else "Mul", g.x
    size, order = g.size(g.x, axis), -1 if g.get("reverse") else 1

    def part(x: str, start: int, end: int) -> str:
        return g.slice(x, axis, *((start, end) if order == 1 else (size - end, size - start)))

    if g.get("exclusive"):
        shape = [1 if index == axis else g.size(g.x, index) for index in range(g.rank(g.x))]
        need(size > 1 and math.prod(shape) <= MOST_WEIGHTS)
        neutral = g.constant(np.full(shape, op == "Mul"), g.dtype(g.x))
        result = g.Concat(*[neutral, part(result, 0, size - 1)][::order], axis=axis)
    for shift in (1 << bit for bit in range((size - 1).bit_length())):
        [combined] = g.write(op, [part(result, shift, size), part(result, 0, size - shift)])
        result = g.Concat(*[part(result, 0, shift), combined][::order], axis=axis)
    return result
