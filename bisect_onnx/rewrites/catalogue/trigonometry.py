"""Trigonometric and hyperbolic functions and their inverses, as others that are right to rounding."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .formulas import finite, polynomial

SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]  # of sin(x) / x in x², up to pi / 2
SHORT_PI = 3.140625  # it has so few digits that its multiples are not rounded
ATAN_DEGREE = 8


def _is_single(g: Site) -> bool:
    """The polynomials have the digits of float32."""
    return g.dtype(g.x).itemsize <= 4


@rule("Cos")
def cos_as_sin(g: Site) -> str:
    """Write it with the sine of half the angle."""
    sine = g.Sin(g.Mul(g.x, 0.5))
    return g.Sub(1, g.Mul(g.Mul(sine, sine), 2))


@rule("Sin")
def sin_as_cos(g: Site) -> str:
    """Take the cosine, a quarter turn earlier."""
    return g.Cos(g.Sub(g.x, math.pi / 2))


@rule("Sin")
def sin_as_series(g: Site) -> str:
    """Take off the half turns, and write the rest as a polynomial."""
    need(_is_single(g))
    turns = g.Floor(g.Add(g.Div(g.x, math.pi), 0.5))
    rest = g.clip(g.Sub(g.Sub(g.x, g.Mul(turns, SHORT_PI)), g.Mul(turns, math.pi - SHORT_PI)), -2, 2)
    sign = g.Sub(1, g.Mul(g.Sub(turns, g.Mul(g.Floor(g.Mul(turns, 0.5)), 2)), 2))
    return g.Mul(g.Mul(rest, sign), polynomial(g, g.Mul(rest, rest), SINE_SERIES))


@rule("Tan")
def tan_as_quotient(g: Site) -> str:
    """Divide the sine by the cosine."""
    return g.Div(g.Sin(g.x), g.Cos(g.x))


def _legs(g: Site) -> tuple[str, str, str]:
    """The right triangle with the legs x and 1, scaled by 1 / (1 + |x|) so that no square overflows."""
    x = finite(g, g.x)
    scale = g.Add(g.Abs(x), 1)
    opposite, adjacent = g.Div(x, scale), g.Div(1, scale)
    return opposite, adjacent, g.Sqrt(g.Add(g.Mul(opposite, opposite), g.Mul(adjacent, adjacent)))


@rule("Atan")
def atan_as_series(g: Site) -> str:
    """Halve the angle, and write it as a polynomial."""
    need(_is_single(g))
    opposite, adjacent, hypotenuse = _legs(g)
    half = g.Div(opposite, g.Add(adjacent, hypotenuse))  # the tangent of half the angle, from -1 to 1
    fit = np.polynomial.Chebyshev.interpolate(lambda s: 2 * np.arctan(np.sqrt(s)) / np.sqrt(s), ATAN_DEGREE, [0, 1])
    series = fit.convert(kind=np.polynomial.Polynomial).coef
    return g.Mul(half, polynomial(g, g.Mul(half, half), list(map(float, series))))


@rule("Asin", "Acos")
def arc_as_atan(g: Site) -> str:
    """Write it with Atan and Sqrt."""
    below, above = g.Sqrt(g.Sub(1, g.x)), g.Sqrt(g.Add(g.x, 1))
    if g.op == "Asin":
        return g.Mul(g.Atan(g.Div(g.x, g.Add(g.Mul(below, above), 1))), 2)
    return g.Mul(g.Atan(g.Div(below, g.Add(above, math.sqrt(2)))), 4)


@rule("Sinh", "Cosh")
def hyperbolic_as_exp(g: Site) -> str:
    """Write it with Exp."""
    rising, falling = g.Exp(g.Sub(g.x, math.log(2))), g.Exp(g.Sub(-math.log(2), g.x))
    return g.Sub(rising, falling) if g.op == "Sinh" else g.Add(rising, falling)


@rule("Asinh", "Acosh", "Atanh")
def inverse_hyperbolic_as_log(g: Site) -> str:
    """Write it with Log, in a form that cannot overflow."""
    if g.op == "Atanh":
        return g.Mul(g.Sub(g.Log(g.Add(g.x, 1)), g.Log(g.Sub(1, g.x))), 0.5)
    if g.op == "Acosh":
        above, below = (g.Sqrt(g.Mul(g.Add(g.x, shift), 0.5)) for shift in (1, -1))
        return g.Mul(g.Log(g.Add(above, below)), 2)
    opposite, _, hypotenuse = _legs(g)
    size = g.Add(g.Log(g.Add(g.Abs(g.x), 1)), g.Log(g.Add(g.Abs(opposite), hypotenuse)))
    return g.Mul(size, g.Sign(g.x))
