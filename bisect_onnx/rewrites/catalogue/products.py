"""Matrix products and determinants as other operators."""

import itertools
import math

import numpy as np

from ..rule import rule
from ..site import Site, need

MOST_TERMS = 1 << 20
LARGEST_DETERMINANT = 8  # the terms double with each row, and cancel more and more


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
def matmul_in_three_dims(g: Site) -> str:
    """Merge the batch dimensions around it."""
    left, right = (g.shape(name) for name in g.inputs)
    need(len(left) > 3 and left[:-2] == right[:-2])
    return g.reshape(g.MatMul(*(g.reshape(name, [-1, *g.shape(name)[-2:]]) for name in g.inputs)), g.shape(g.y))


@rule("MatMul")
def matmul_of_matrices(g: Site) -> str:
    """Give a vector a second dimension."""
    left, right = g.inputs
    need(1 in (g.rank(left), g.rank(right)))
    left = g.reshape(left, [1, -1]) if g.rank(left) == 1 else left
    right = g.reshape(right, [-1, 1]) if g.rank(right) == 1 else right
    return g.reshape(g.MatMul(left, right), g.shape(g.y))


@rule("MatMul")
def matmul_as_gemm(g: Site) -> str:
    """Write it as Gemm."""
    need(g.rank(g.floats()) == g.rank(g.inputs[1]) == 2)
    return g.Gemm(*g.inputs, np.zeros(g.size(g.inputs[1], 1)))


@rule("MatMul")
def matmul_as_conv(g: Site) -> str:
    """Write a product with a matrix as a 1x1 Conv."""
    need(g.rank(g.inputs[1]) == 2)
    (inner, columns), rows = g.shape(g.inputs[1]), math.prod(g.shape(g.floats())[:-1])
    image = g.Transpose(g.reshape(g.x, [1, rows, 1, inner]), perm=[0, 3, 1, 2])
    weights = g.reshape(g.Transpose(g.inputs[1], perm=[1, 0]), [columns, inner, 1, 1])
    return g.reshape(g.Transpose(g.Conv(image, weights, kernel_shape=[1, 1]), perm=[0, 2, 3, 1]), g.shape(g.y))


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


@rule("Det")
def det_by_minors(g: Site) -> str:
    """Expand a small determinant into products, one row at a time."""
    size, axis = g.size(g.x, -1), g.rank(g.x) - 2
    need(size <= LARGEST_DETERMINANT)
    flat = g.Reshape(g.x, g.constant([0] * axis + [size * size]))
    minors = g.slice(flat, axis, 0, size)  # of the rows so far, for each choice of as many columns
    for row in range(1, size):
        earlier = {columns: index for index, columns in enumerate(itertools.combinations(range(size), row))}
        choices = list(itertools.combinations(range(size), row + 1))
        without = [[earlier[columns[:n] + columns[n + 1 :]] for n in range(row + 1)] for columns in choices]
        elements = g.Gather(flat, g.constant(row * size + np.array(choices)), axis=axis)
        terms = g.Mul(elements, g.Gather(minors, g.constant(without), axis=axis))
        minors = g.along("ReduceSum", g.Mul(terms, (-1) ** (row + np.arange(row + 1))), [axis + 1], keepdims=0)
    return g.along("Squeeze", minors, [axis])
