"""Normalizations, reductions and products as other operators."""

import math

import numpy as np

from ...model.graph.operators import REDUCTIONS
from ..rule import rule
from ..site import Site, need

MOST_WEIGHTS, MOST_TERMS = 1 << 24, 1 << 20


def _standardized(g: Site, axes: list[int]) -> str:
    """(x - mean) / deviation, in float32 at least, as the operators do. In float16, 256 squared is infinite."""
    dtype = g.dtype(g.x)
    x = g.cast(g.x, np.float32) if dtype.itemsize < 4 else g.x
    centred = g.Sub(x, g.along("ReduceMean", x, axes))
    variance = g.along("ReduceMean", g.Mul(centred, centred), axes)
    standard = g.Div(centred, g.Sqrt(g.Add(variance, g.get("epsilon"))))
    return standard if x == g.x else g.cast(standard, dtype)


def per_channel(g: Site, vector: str) -> str:
    return g.reshape(vector, [-1] + [1] * max(0, g.rank(g.x) - 2))


def _reduced_axes(g: Site) -> list[int]:
    axes = g.setting("axes", 1)
    need(axes or not g.get("noop_with_empty_axes"))
    return sorted(axis % g.rank(g.x) for axis in axes or range(g.rank(g.x)))


@rule("BatchNormalization")
def batch_norm_as_affine(g: Site) -> str:
    """Write it as Mul and Add."""
    need(not g.get("training_mode") and g.get("spatial", 1) and len(g.node.output) == 1)
    x, scale, bias, mean, variance = g.inputs
    factor = g.Div(scale, g.Sqrt(g.Add(variance, g.get("epsilon"))))
    return g.Add(g.Mul(x, per_channel(g, factor)), per_channel(g, g.Sub(bias, g.Mul(mean, factor))))


@rule("LayerNormalization")
def layer_norm_by_formula(g: Site) -> str:
    """Write it with ReduceMean."""
    axis = g.get("axis")
    scaled = g.Mul(_standardized(g, list(range(axis if axis < 0 else axis - g.rank(g.x), 0))), g.inputs[1])
    return g.Add(scaled, g.inputs[2]) if g.operand(2) else scaled


@rule("InstanceNormalization")
def instance_norm_by_formula(g: Site) -> str:
    """Write it with ReduceMean."""
    standard = _standardized(g, list(range(2, g.rank(g.x))))
    return g.Add(g.Mul(standard, per_channel(g, g.inputs[1])), per_channel(g, g.inputs[2]))


@rule("LpNormalization")
def lp_norm_by_formula(g: Site) -> str:
    """Divide by the norm."""
    total = g.along("ReduceSum", g.Abs(g.x) if g.get("p") == 1 else g.Mul(g.x, g.x), [g.get("axis")])
    need(g.dtype(g.x) == np.float32)
    return g.Div(g.x, g.Max(total if g.get("p") == 1 else g.Sqrt(total), float(np.finfo(np.float32).tiny)))


@rule("Softmax", "LogSoftmax")
def softmax_by_formula(g: Site) -> str:
    """Write it with Exp and ReduceSum."""
    axis = g.get("axis") % g.rank(g.x)
    axes = [axis] if g.schema and g.schema.since_version >= 13 else list(range(axis, g.rank(g.x)))
    shifted = g.Sub(g.x, g.along("ReduceMax", g.x, axes))
    total = g.along("ReduceSum", powers := g.Exp(shifted), axes)
    return g.Div(powers, total) if g.op == "Softmax" else g.Sub(shifted, g.Log(total))


@rule("Softmax", "LogSoftmax")
def softmax_over_rows(g: Site) -> str:
    """Take it over the rows of a matrix."""
    shape = g.shape(g.x)
    axis, order = g.get("axis") % len(shape), list(range(len(shape)))
    need((len(shape), axis) != (2, 1))
    if not (g.schema and g.schema.since_version >= 13) or axis == order[-1]:
        return g.reshape(g.again(g.reshape(g.x, [-1, math.prod(shape[axis:])]), axis=1)[0], shape)
    order[axis], order[-1] = order[-1], order[axis]
    rows = g.again(g.reshape(g.Transpose(g.x, perm=order), [-1, shape[axis]]), axis=1)[0]
    return g.Transpose(g.reshape(rows, [shape[index] for index in order]), perm=order)


@rule("ReduceLogSumExp")
def log_sum_exp_by_formula(g: Site) -> str:
    """Write it with Exp and ReduceSum, in the form that cannot overflow."""
    axes, limit = _reduced_axes(g), float(np.finfo(g.dtype(g.floats())).max)
    top = g.clip(g.along("ReduceMax", g.x, axes), -limit, limit)
    result = g.Add(g.Log(g.along("ReduceSum", g.Exp(g.Sub(g.x, top)), axes)), top)
    return result if g.get("keepdims") else g.along("Squeeze", result, axes)


@rule("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduction_as_sum(g: Site) -> str:
    """Write it with ReduceSum."""
    axes, x = _reduced_axes(g), g.floats()
    terms = g.Abs(x) if g.op == "ReduceL1" else g.Mul(x, x) if g.op in ("ReduceL2", "ReduceSumSquare") else x
    total = g.along("ReduceSum", terms, axes, keepdims=g.get("keepdims"))
    if g.op == "ReduceMean":
        return g.Div(total, math.prod(g.size(x, axis) for axis in axes))
    return g.Sqrt(total) if g.op == "ReduceL2" else g.Log(total) if g.op == "ReduceLogSum" else total


@rule("ReduceSum")
def sum_as_mean(g: Site) -> str:
    """Multiply the mean by the count."""
    axes = _reduced_axes(g)
    mean = g.along("ReduceMean", g.floats(), axes, keepdims=g.get("keepdims"))
    return g.Mul(mean, math.prod(g.size(g.x, axis) for axis in axes))


@rule("ReduceMin")
def min_as_max(g: Site) -> str:
    """Take the maximum of the negative."""
    return g.Mul(g.along("ReduceMax", g.Mul(g.floats(), -1), _reduced_axes(g), keepdims=g.get("keepdims")), -1)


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


@rule("CumSum")
def cumsum_as_matmul(g: Site) -> str:
    """Multiply by a triangular matrix."""
    rank = g.rank(g.floats())
    axis = int(g.value(g.inputs[1]).item()) % rank
    need(g.size(g.x, axis) ** 2 <= MOST_WEIGHTS)
    upper = np.triu(np.ones((g.size(g.x, axis),) * 2), g.get("exclusive"))
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    sums = g.MatMul(g.x if axis == rank - 1 else g.Transpose(g.x, perm=order), upper.T if g.get("reverse") else upper)
    return sums if axis == rank - 1 else g.Transpose(sums, perm=order)


@rule("Gemm")
def gemm_as_matmul(g: Site) -> str:
    """Write it as MatMul and Add."""
    sides = zip(g.inputs, ("transA", "transB"), strict=False)
    result = g.MatMul(*(g.Transpose(x, perm=[1, 0]) if g.get(flag) else x for x, flag in sides))
    result = result if g.get("alpha") == 1 else g.Mul(result, g.get("alpha"))
    if not g.operand(2):
        return result
    return g.Add(result, g.inputs[2] if g.get("beta") == 1 else g.Mul(g.inputs[2], g.get("beta")))


@rule("MatMul")
def matmul_in_two_dims(g: Site) -> str:
    """Flatten the batch dimensions around it."""
    need(g.rank(g.x) != 2 and g.rank(g.inputs[1]) == 2)
    return g.reshape(g.MatMul(g.reshape(g.x, [-1, g.size(g.x, -1)]), g.inputs[1]), g.shape(g.y))


@rule("MatMul")
def matmul_in_halves(g: Site) -> str:
    """Add the products of the two halves of the inner dimension."""
    inner, ranks = g.size(g.x, -1), [g.rank(name) for name in g.inputs]
    need(inner > 1 and min(ranks) > 1)
    halves = ((0, inner // 2), (inner // 2, inner))
    return g.Add(*(g.MatMul(g.slice(g.x, ranks[0] - 1, *h), g.slice(g.inputs[1], ranks[1] - 2, *h)) for h in halves))


@rule("MatMul")
def matmul_as_sum(g: Site) -> str:
    """Write a small product with Mul and ReduceSum."""
    left, right = g.floats(), g.inputs[1]
    need(min(g.rank(left), g.rank(right)) > 1 and math.prod(g.shape(g.y)) * g.size(left, -1) <= MOST_TERMS)
    terms = g.Mul(g.along("Unsqueeze", left, [g.rank(left)]), g.along("Unsqueeze", right, [g.rank(right) - 2]))
    return g.along("ReduceSum", terms, [g.rank(terms) - 2], keepdims=0)


@rule("Einsum")
def einsum_as_matmul(g: Site) -> str:
    """Write it with Transpose, Reshape and MatMul."""
    terms, arrow, result = g.get("equation").replace(" ", "").partition("->")
    need(arrow and "." not in terms and len(g.inputs) == 2)
    left, right = terms.split(",")
    sizes = dict(zip(left + right, g.shape(g.x) + g.shape(g.inputs[1]), strict=True))
    need(all(len(set(term)) == len(term) for term in (left, right)) and set(left) ^ set(right) <= set(result))
    need([sizes[label] for label in left] == g.shape(g.x))  # no dimension is broadcast
    batch, inner = ([c for c in left if c in right and (c in result) == kept] for kept in (True, False))
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def arranged(x: str, term: str, *groups: list[str]) -> str:
        order = [term.index(label) for group in groups for label in group]
        x = x if order == sorted(order) else g.Transpose(x, perm=order)
        return g.reshape(x, [math.prod(sizes[label] for label in group) for group in groups])

    product = g.MatMul(arranged(g.x, left, batch, rows, inner), arranged(g.inputs[1], right, batch, inner, columns))
    labels = batch + rows + columns
    product = g.reshape(product, [sizes[label] for label in labels])
    return product if labels == list(result) else g.Transpose(product, perm=[labels.index(c) for c in result])
