"""Pieces of arithmetic that several rules write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...model.samples.edges import largest
from ...model.tensors.fills import is_float
from ..site import Site, need

WHOLE_FLOATS = 1 << 24  # float32 has every whole number up to here


def as_type(g: Site, x: str, dtype: Any) -> str:
    return x if g.dtype(x) == dtype else g.cast(x, dtype)


def minus_one_if_negative(g: Site, x: str) -> str:
    """-1 below 0, and 0 from there on. It takes no truth values or large constants, so it holds in any precision."""
    return g.Floor(g.clip(x, -1, 0))


def one_if_zero(g: Site, wholes: str) -> str:
    """1 at 0, and 0 at all other whole numbers, which are floats."""
    return g.Relu(g.Sub(1, g.Mul(wholes, wholes)))


def finite(g: Site, x: str) -> str:
    """The largest floats in place of infinities."""
    return g.clip(x, -largest(g.dtype(x)), largest(g.dtype(x)))


def rounded_by_floors(g: Site, x: str) -> str:
    """The nearest whole number, with halves going to the even one."""
    even = g.Mul(g.Floor(g.Mul(x, 0.5)), 2)
    bounded = finite(g, even)  # infinity less infinity would be NaN
    above_first_half = minus_one_if_negative(g, g.Sub(g.Add(bounded, 0.5), x))
    below_second_half = minus_one_if_negative(g, g.Sub(x, g.Add(bounded, 1.5)))
    return g.Add(even, g.Add(g.Sub(below_second_half, above_first_half), 1))


def polynomial(g: Site, x: str, coefficients: Sequence[float]) -> str:
    """Horner's scheme. The constant term comes first."""
    result = g.Mul(x, coefficients[-1])
    for coefficient in reversed(coefficients[1:-1]):
        result = g.Mul(g.Add(result, coefficient), x)
    return g.Add(result, coefficients[0])


def has_arithmetic(g: Site, x: str) -> bool:
    """Whether Add and Mul take the tensor's type in this opset."""
    dtype = g.dtype(x)
    return is_float(dtype) or (dtype.kind in "iu" and (dtype.itemsize >= 4 or g.opset >= 14))


def in_reverse_order(g: Site, x: str) -> str:
    """Maps the largest value to the smallest, and back if it is used twice. No integer overflows."""
    dtype = g.dtype(x)
    need(has_arithmetic(g, x))
    if is_float(dtype):
        return g.Mul(x, -1)
    return g.Sub(-1 if dtype.kind == "i" else np.iinfo(dtype).max, x)


def transposed(g: Site, x: str, order: Sequence[int]) -> str:
    return x if list(order) == sorted(order) else g.Transpose(x, perm=list(order))


def swapped_with_last(g: Site, x: str, axis: int) -> str:
    order = list(range(g.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return transposed(g, x, order)
