"""Elementwise operators as others."""

import math
from functools import reduce

import numpy as np

from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need

MOST_FACTORS = 4
CONTRIB_GELUS = tuple(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu"))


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
    return g.Mul(g.x, -1)


@rule("Pow")
def pow_as_products(g: Site) -> str:
    """Write a small constant power with Mul, Sqrt and Reciprocal."""
    exponent = g.value(g.inputs[1])
    need(exponent.size == 1 and (exponent.ndim == 0 or exponent.ndim <= g.rank(g.x)))
    power, x = abs(float(exponent.item())), g.floats()
    need(power == 0.5 or power in range(1, MOST_FACTORS + 1))
    result = g.Sqrt(x) if power == 0.5 else reduce(g.Mul, [x] * int(power))
    return g.Reciprocal(result) if exponent.item() < 0 else result


@rule("Sum", "Mean", "Max", "Min")
def in_pairs(g: Site) -> str:
    """Take two operands at a time."""
    need(g.op in ("Sum", "Mean") or len(g.inputs) != 2)
    result: str = reduce(getattr(g, "Add" if g.op in ("Sum", "Mean") else g.op), g.inputs)
    return g.Div(result, len(g.inputs)) if g.op == "Mean" else result


@rule("Max", "Min")
def bound_as_clip(g: Site) -> str:
    """Write a constant bound as Clip."""
    need(len(g.inputs) == 2)
    x, bound = sorted(g.inputs, key=g.facts.is_constant)
    value = g.value(bound)
    need(is_float(value.dtype) and value.size == 1 and (value.ndim == 0 or value.ndim <= g.rank(x)))
    return g.clip(x, *((value.item(), math.inf) if g.op == "Max" else (-math.inf, value.item())))


@rule("Max", "Min")
def bound_as_relu(g: Site) -> str:
    """Write it with Relu."""
    need(len(g.inputs) == 2 and all(np.isfinite(g.value(n)).all() for n in g.inputs if g.facts.is_constant(n)))
    excess = g.Relu(g.Sub(g.floats(), g.inputs[1]))
    return g.Add(g.inputs[1], excess) if g.op == "Max" else g.Sub(g.x, excess)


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


@rule("Relu")
def relu_as_max(g: Site) -> str:
    """Take the larger of it and 0."""
    return g.Max(g.x, 0)


@rule("LeakyRelu", "PRelu")
def leaky_as_relus(g: Site) -> str:
    """Write each side of 0 with a Relu."""
    return g.Sub(g.Relu(g.floats()), g.Mul(g.Relu(g.Mul(g.x, -1)), g.operand(1) or g.get("alpha")))


@rule("HardSigmoid", "HardSwish")
def hard_gate_as_clip(g: Site) -> str:
    """Write it with Mul, Add and Clip."""
    gate = g.clip(g.Add(g.Mul(g.x, g.get("alpha", 1 / 6)), g.get("beta", 0.5)), 0, 1)
    return g.Mul(g.x, gate) if g.op == "HardSwish" else gate


@rule("Gelu", *CONTRIB_GELUS)
def gelu_by_formula(g: Site) -> str:
    """Write its formula with standard operators."""
    x = g.Add(*g.inputs) if g.operand(1) else g.x
    if g.op == "QuickGelu":
        return g.Mul(x, g.Sigmoid(g.Mul(x, g.get("alpha", 1.702))))
    if g.op == "FastGelu" or g.get("approximate") == "tanh":
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Mul(g.Mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        curve = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, 0.5), g.Add(curve, 1))


@rule("Softplus", "Mish")
def softplus_by_formula(g: Site) -> str:
    """Write it with Log and Exp, in the form that cannot overflow."""
    soft = g.Add(g.Relu(g.x), g.Log(g.Add(g.Exp(g.Mul(g.Abs(g.x), -1)), 1)))
    return g.Mul(g.x, g.Tanh(soft)) if g.op == "Mish" else soft


@rule("Tanh")
def tanh_as_sigmoid(g: Site) -> str:
    """Write it as a scaled Sigmoid."""
    return g.Sub(g.Mul(g.Sigmoid(g.Mul(g.x, 2)), 2), 1)


@rule("Tanh")
def tanh_by_formula(g: Site) -> str:
    """Write it with Exp."""
    return g.Sub(1, g.Div(2, g.Add(g.Exp(g.Mul(g.x, 2)), 1)))


@rule("Sigmoid")
def sigmoid_as_tanh(g: Site) -> str:
    """Write it as a scaled Tanh."""
    return g.Add(g.Mul(g.Tanh(g.Mul(g.x, 0.5)), 0.5), 0.5)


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


@rule("GreaterOrEqual", "LessOrEqual")
def comparison_as_two(g: Site) -> str:
    """Write it as a strict comparison or Equal."""
    need(g.opset >= 11)
    return g.Or(g.write(g.op.removesuffix("OrEqual"), g.inputs)[0], g.Equal(*g.inputs))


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
    need(is_float(g.dtype(first)))
    need(all(np.isfinite(g.value(side)).all() for side in (first, second) if g.facts.is_constant(side)))
    weight = g.cast(condition, g.dtype(first))
    return g.Add(g.Mul(first, weight), g.Mul(second, g.Sub(1, weight)))


@rule("Where", caveat="A NaN that the model would have replaced now stays. No sample had one.", through=("IsNaN",))
def without_nan_guard(g: Site) -> str:
    """Leave out the test for NaN."""
    guarded = g.inputs[2]
    need(g.producer(g.x, "IsNaN").input[0] == guarded and math.prod(g.shape(g.inputs[1])) == 1)
    need(g.rank(g.inputs[1]) <= g.rank(guarded))
    return guarded


@rule("Erf", alters=True)
def erf_as_tanh(g: Site) -> str:
    """Approximate it with Tanh."""
    return g.Tanh(g.Mul(g.Add(g.x, g.Mul(g.Mul(g.Mul(g.x, g.x), g.x), 0.08943)), 2 / math.sqrt(math.pi)))
