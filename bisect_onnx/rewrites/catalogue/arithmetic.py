"""Sums, powers, signs, rounding and bounds as other operators."""

import math
from functools import reduce

import numpy as np

from ...model.samples.edges import largest
from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need
from .formulas import as_type, finite, has_arithmetic, minus_one_if_negative, rounded_by_floors

LARGEST_POWER = 64
HALF_THE_DIGITS = 4096  # of a float32
JUST_ABOVE_ONE = 1 + 1e-13  # more than Exp and Log lose in float64


@rule("Sub")
def sub_as_add(g: Site) -> str:
    """Add the negative."""
    return g.Add(g.floats(), g.Mul(g.inputs[1], -1))


@rule("Div")
def div_as_mul(g: Site) -> str:
    """Multiply by the reciprocal."""
    return g.Mul(g.floats(), g.Reciprocal(g.inputs[1]))


@rule("Reciprocal")
def reciprocal_as_div(g: Site) -> str:
    """Divide 1 by it."""
    return g.Div(1, g.x)


@rule("Neg")
def neg_as_mul(g: Site) -> str:
    """Multiply by -1."""
    need(has_arithmetic(g, g.x))
    return g.Mul(g.x, -1)


def _single_exponent(g: Site) -> float:
    exponent = g.value(g.inputs[1])
    need(exponent.size == 1 and (exponent.ndim == 0 or exponent.ndim <= g.rank(g.x)))
    return float(exponent.item())


def _whole_power(g: Site, x: str, power: int) -> str:
    if power == 1:
        return x
    root = _whole_power(g, x, power // 2)
    return g.Mul(g.Mul(root, root), x) if power % 2 else g.Mul(root, root)


@rule("Pow")
def pow_as_products(g: Site) -> str:
    """Write a small constant power with Mul, Sqrt and Reciprocal."""
    power = _single_exponent(g)
    need(abs(power) == 0.5 or abs(power) in range(1, LARGEST_POWER + 1))
    need(power >= 1 or is_float(g.dtype(g.x)))
    result = g.Sqrt(g.x) if abs(power) == 0.5 else _whole_power(g, g.x, int(abs(power)))
    return g.Reciprocal(result) if power < 0 else result


def _power(g: Site, base: str, exponent: str) -> str:
    if g.facts.is_constant(base) and (g.value(base) > 0).all():
        return g.Exp(g.Mul(exponent, g.Log(base)))
    bounded = finite(g, exponent)
    fraction = g.Sub(bounded, g.Floor(bounded))
    if g.facts.is_constant(fraction) and g.value(fraction).all():
        return g.Exp(g.Mul(g.Log(base), exponent))
    is_zero = g.Add(minus_one_if_negative(g, g.Mul(g.Abs(exponent), -1)), 1)  # it makes 0 ** 0 into 1 ** 0
    size = g.Exp(g.Mul(g.Log(g.Add(g.Abs(base), is_zero)), exponent))
    negative, is_odd = minus_one_if_negative(g, base), g.Sub(bounded, g.Mul(g.Floor(g.Mul(bounded, 0.5)), 2))
    sign = g.Add(g.Mul(negative, g.Mul(is_odd, 2)), 1)
    return g.Mul(size, g.Add(sign, g.Sqrt(g.Mul(negative, fraction))))  # the root is 0, or NaN where Pow is


@rule("Pow")
def pow_as_exp(g: Site) -> str:
    """Write it with Exp and Log."""
    dtype = g.dtype(g.x)
    if is_float(dtype):
        wide = np.float64 if dtype == np.float64 else np.float32
        return as_type(g, _power(g, *(as_type(g, name, wide) for name in g.inputs)), dtype)
    # The Cast cuts off, so a whole power must not come out just too small.
    return g.cast(g.Mul(_power(g, *(as_type(g, name, np.float64) for name in g.inputs)), JUST_ABOVE_ONE), dtype)


@rule("Sqrt")
def sqrt_as_pow(g: Site) -> str:
    """Raise it to the power of 0.5."""
    return g.Pow(g.x, 0.5)


@rule("Sum", "Mean", "Max", "Min")
def in_pairs(g: Site) -> str:
    """Take two operands at a time."""
    need(g.op in ("Sum", "Mean") or len(g.inputs) != 2)
    result: str = reduce(getattr(g, "Add" if g.op in ("Sum", "Mean") else g.op), g.inputs)
    return g.Div(result, len(g.inputs)) if g.op == "Mean" else result


def _constant_bound(g: Site) -> tuple[str, float]:
    """The other operand of a Max or Min, and its bound, which is one float."""
    need(len(g.inputs) == 2)
    x, bound = sorted(g.inputs, key=g.facts.is_constant)
    value = g.value(bound)
    need(is_float(value.dtype) and value.size == 1 and (value.ndim == 0 or value.ndim <= g.rank(x)))
    return x, value.item()


@rule("Max", "Min")
def bound_as_clip(g: Site) -> str:
    """Write a constant bound as Clip."""
    x, bound = _constant_bound(g)
    return g.clip(x, *((bound, math.inf) if g.op == "Max" else (-math.inf, bound)))


@rule("Max", "Min")
def drop_infinite_bound(g: Site) -> str:
    """Leave out a bound that no value passes."""
    x, bound = _constant_bound(g)
    need(bound == (-math.inf if g.op == "Max" else math.inf))
    return x


@rule("Max", "Min")
def bound_as_relu(g: Site) -> str:
    """Write it with Relu."""
    need(len(g.inputs) == 2 and all(np.isfinite(g.value(n)).all() for n in g.inputs if g.facts.is_constant(n)))
    excess = g.Relu(g.Sub(g.floats(), g.inputs[1]))
    return g.Add(g.inputs[1], excess) if g.op == "Max" else g.Sub(g.x, excess)


@rule("Max", "Min")
def bound_as_where(g: Site) -> str:
    """Compare the operands, and choose one with Where."""
    need(len(g.inputs) == 2)
    first, second = g.inputs
    is_second = g.Less(first, second) if g.op == "Max" else g.Less(second, first)
    if is_float(g.dtype(second)):
        is_second = g.Or(is_second, g.IsNaN(second))
    return g.Where(is_second, second, first)


@rule("Max", "Min")
def bound_as_opposite(g: Site) -> str:
    """Take the opposite bound of the negatives."""
    need(len(g.inputs) == 2 and g.floats())
    return g.Mul(g.write("Min" if g.op == "Max" else "Max", [g.Mul(name, -1) for name in g.inputs])[0], -1)


@rule("Clip")
def clip_as_bounds(g: Site) -> str:
    """Write it as Max and Min."""
    result = g.x
    for op, name, slot in (("Max", "min", 1), ("Min", "max", 2)):
        if (bound := g.operand(slot) or g.attributes.get(name)) is not None:
            result = g.write(op, [result, bound])[0]
    return result


@rule("Abs")
def abs_as_max(g: Site) -> str:
    """Take the larger of it and its negative."""
    return g.Max(g.floats(), g.Mul(g.x, -1))


@rule("Abs")
def abs_as_relus(g: Site) -> str:
    """Add its Relu and the Relu of its negative."""
    return g.Add(g.Relu(g.floats()), g.Relu(g.Mul(g.x, -1)))


@rule("Abs")
def abs_by_sign(g: Site) -> str:
    """Multiply it by its sign."""
    if g.dtype(g.x).kind == "u":
        return g.x
    need(has_arithmetic(g, g.x))
    return g.Mul(g.x, g.Sign(g.x))


@rule("Sign")
def sign_as_floors(g: Site) -> str:
    """Clip it, and add what rounding down and rounding up give."""
    dtype = g.dtype(g.x)
    small = g.clip(g.x if is_float(dtype) else g.cast(g.x, np.float32), -0.5, 0.5)
    return as_type(g, g.Sub(g.Floor(small), g.Floor(g.Mul(small, -1))), dtype)


@rule("Sign")
def sign_by_comparing(g: Site) -> str:
    """Compare it with 0 from both sides."""
    need(has_arithmetic(g, g.x))
    return g.Sub(g.cast(g.Less(0, g.x), g.dtype(g.x)), g.cast(g.Less(g.x, 0), g.dtype(g.x)))


@rule("Ceil", "Floor")
def round_the_negative(g: Site) -> str:
    """Round its negative the other way."""
    return g.Mul(g.write("Floor" if g.op == "Ceil" else "Ceil", [g.Mul(g.floats(), -1)])[0], -1)


@rule("Round")
def round_as_floors(g: Site) -> str:
    """Write it with Floor, with halves going to the even number."""
    return rounded_by_floors(g, g.x)


def _remainder_of_sizes(g: Site, size: str, divisor: str) -> str:
    """The divisor is taken off in two parts of few digits, whose multiples are not rounded.

    Else 1 % 0.1 would be 0, though the float 0.1 is a little too large to fit ten times.
    """
    times = g.Floor(g.Div(size, divisor))
    divisor = g.clip(divisor, 0, largest(g.dtype(divisor)) / 2)  # 0 times infinity would be NaN
    high = g.Mul(g.Sub(divisor, g.Sub(divisor, g.Div(divisor, HALF_THE_DIGITS))), HALF_THE_DIGITS)
    rest = g.Sub(g.Sub(size, g.Mul(times, high)), g.Mul(times, g.Sub(divisor, high)))
    return g.Sub(rest, g.Mul(minus_one_if_negative(g, rest), divisor))


@rule("Mod")
def mod_by_division(g: Site) -> str:
    """Subtract the whole multiples of the divisor."""
    (x, divisor), dtype = g.inputs, g.dtype(g.x)
    need(has_arithmetic(g, x))
    if is_float(dtype):
        rest = g.Mul(_remainder_of_sizes(g, g.Abs(x), g.Abs(divisor)), g.Sign(x))
    else:
        rest = g.Sub(x, g.Mul(g.Div(x, divisor), divisor))
    if g.get("fmod") or dtype.kind == "u":
        return rest
    has_other_sign = g.Less(g.Mul(rest, g.Sign(divisor)), 0)
    if is_float(dtype):
        return g.Where(has_other_sign, g.Add(rest, divisor), rest)
    return g.Add(rest, g.Mul(g.cast(has_other_sign, dtype), divisor))
