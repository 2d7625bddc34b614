"""Comparisons, truth values and Where as other operators."""

import math
from functools import reduce

import numpy as np

from ...model.samples.edges import largest
from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need
from .formulas import has_arithmetic

MOST_POSITIONS = 1 << 20


def _as_number(g: Site, truth: str) -> str:
    return g.cast(truth, np.float32)


def _logic_in_floats(g: Site) -> str:
    """0 for false, and at least 1 for true."""
    sides = [_as_number(g, name) for name in g.inputs]
    if g.op == "Not":
        return g.Sub(1, sides[0])
    if g.op == "Xor":
        difference = g.Sub(*sides)
        return g.Mul(difference, difference)
    return g.Mul(*sides) if g.op == "And" else g.Add(*sides)


@rule("And", "Or", "Xor", "Not")
def logic_as_arithmetic(g: Site) -> str:
    """Compute with 0 and 1 as floats, and cast the result back."""
    need(g.opset >= 7)
    return g.cast(_logic_in_floats(g), bool)


@rule("And", "Or", "Xor", "Not")
def logic_as_comparison(g: Site) -> str:
    """Compute with 0 and 1 as floats, and compare the result with 0.5."""
    need(g.opset >= 7)
    return g.Less(_as_number(g, g.x), 0.5) if g.op == "Not" else g.Less(0.5, _logic_in_floats(g))


@rule("And", "Or", "Xor")
def logic_as_other_logic(g: Site) -> str:
    """Write it with Not and the other logical operators."""
    if g.op == "Xor":
        return g.And(g.Or(*g.inputs), g.Not(g.And(*g.inputs)))
    return g.Not(g.write("Or" if g.op == "And" else "And", [g.Not(name) for name in g.inputs])[0])


@rule("Greater", "Less", "GreaterOrEqual", "LessOrEqual")
def comparison_mirrored(g: Site) -> str:
    """Swap the operands, and compare them the other way."""
    mirrored = g.op.replace("Greater", "Less") if "Greater" in g.op else g.op.replace("Less", "Greater")
    return g.write(mirrored, g.inputs[::-1])[0]


@rule("GreaterOrEqual", "LessOrEqual")
def comparison_as_two(g: Site) -> str:
    """Write it as a strict comparison or Equal."""
    need(g.opset >= 11)
    return g.Or(g.write(g.op.removesuffix("OrEqual"), g.inputs)[0], g.Equal(*g.inputs))


def _has_no_nan(g: Site, *names: str) -> str:
    return g.Less(-1, reduce(g.Add, (g.Mul(name, name) for name in names)))


@rule("Equal", "GreaterOrEqual", "LessOrEqual")
def comparison_as_less(g: Site) -> str:
    """Rule out the other outcomes with Less."""
    (first, second), dtype = g.inputs, g.dtype(g.x)
    need(is_float(dtype) or (dtype.kind in "iu" and g.opset >= 9))
    others = {"GreaterOrEqual": [(first, second)], "LessOrEqual": [(second, first)]}
    pairs = others.get(g.op, [(first, second), (second, first)])
    against = reduce(g.Add, (_as_number(g, g.Less(*pair)) for pair in pairs))
    if not is_float(dtype):
        return g.Less(against, 0.5)
    return g.Less(against, _as_number(g, _has_no_nan(g, first, second)))


@rule("Equal")
def equal_as_xor(g: Site) -> str:
    """Compare truth values with Xor and Not."""
    need(g.dtype(g.x).kind == "b")
    return g.Not(g.Xor(*g.inputs))


@rule("IsNaN")
def isnan_as_inequality(g: Site) -> str:
    """Ask whether it differs from itself."""
    need(g.opset >= 11)  # before that, Equal takes no floats
    return g.Not(g.Equal(g.x, g.x))


@rule("IsNaN")
def isnan_as_bound(g: Site) -> str:
    """Ask whether it fails to be at least minus infinity."""
    return g.Not(g.GreaterOrEqual(g.x, -math.inf))


@rule("IsNaN")
def isnan_as_unordered(g: Site) -> str:
    """Ask whether it is neither above -1 nor below 1."""
    return g.Not(g.Or(g.Greater(g.x, -1), g.Less(g.x, 1)))


@rule("IsNaN")
def isnan_by_square(g: Site) -> str:
    """Ask whether its square fails to be above -1."""
    return g.Not(_has_no_nan(g, g.x))


@rule("IsInf")
def isinf_as_comparison(g: Site) -> str:
    """Ask whether it is beyond the largest float."""
    limit, positive, negative = largest(g.dtype(g.x)), g.get("detect_positive"), g.get("detect_negative")
    if positive:
        return g.Less(limit, g.Abs(g.x) if negative else g.x)
    return g.Less(g.x, -limit if negative else -math.inf)


@rule("Where")
def where_decided(g: Site) -> str:
    """Take the side that its constant condition chooses everywhere."""
    condition = g.value(g.x)
    need(condition.all() or not condition.any())
    chosen = g.inputs[1 if condition.all() else 2]
    need(g.shape(chosen) == g.shape(g.y))
    return chosen


@rule("Where")
def where_as_products(g: Site) -> str:
    """Weigh each side with the condition."""
    condition, first, second = g.inputs
    need(has_arithmetic(g, first))
    need(all(np.isfinite(g.value(side)).all() for side in (first, second) if g.facts.is_constant(side)))
    weight = g.cast(condition, g.dtype(first))
    return g.Add(g.Mul(first, weight), g.Mul(second, g.Sub(1, weight)))


@rule("Where")
def where_as_bounds(g: Site) -> str:
    """Bound the side that is not chosen to 0 with Min and Max, and add the two."""
    condition, first, second = g.inputs
    need(is_float(g.dtype(first)))
    chosen = g.cast(condition, g.dtype(first))
    other = g.Sub(1, chosen)
    limits = (g.Div(chosen, other), g.Div(other, chosen))  # infinity or 0
    sides = zip((first, second), limits, strict=True)
    return g.Add(*(g.Max(g.Min(side, limit), g.Mul(limit, -1)) for side, limit in sides))


@rule("Where")
def where_as_gather(g: Site) -> str:
    """Join both sides, and gather from the one that the condition chooses."""
    condition, first, second = g.inputs
    shapes = g.shape(first), g.shape(second)
    need(math.prod(np.broadcast_shapes(*shapes)) <= MOST_POSITIONS)
    in_first, in_second = (np.arange(math.prod(shape)).reshape(shape) for shape in shapes)
    in_second = in_second + in_first.size
    positions = g.Add(g.Mul(g.cast(condition, np.int32), in_first - in_second), in_second)
    joined = g.Concat(*(g.reshape(side, [math.prod(g.shape(side))]) for side in (first, second)), axis=0)
    return g.Gather(joined, positions, axis=0)


@rule("Where", caveat="A NaN that the model would have replaced now stays. No sample had one.", through=("IsNaN",))
def without_nan_guard(g: Site) -> str:
    """Leave out the test for NaN."""
    guarded = g.inputs[2]
    need(g.producer(g.x, "IsNaN").input[0] == guarded and math.prod(g.shape(g.inputs[1])) == 1)
    need(g.rank(g.inputs[1]) <= g.rank(guarded))
    return guarded
