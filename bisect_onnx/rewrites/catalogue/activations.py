"""Activation functions as other operators."""

import math

import numpy as np

from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need
from .formulas import as_type, minus_one_if_negative, polynomial

CONTRIB_GELUS = tuple(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu"))
# Formula 7.1.26 of Abramowitz and Stegun, which is off by 1.5e-7 at most.
ERF_SCALE, ERF_SERIES = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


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


@rule("Elu", "Celu", "Selu")
def elu_by_formula(g: Site) -> str:
    """Write it with Relu and Exp."""
    need(g.get("alpha") or g.op != "Celu")
    exponent = g.Mul(g.Relu(g.Mul(g.x, -1)), -1 / g.get("alpha") if g.op == "Celu" else -1)
    result = g.Add(g.Relu(g.x), g.Mul(g.Sub(g.Exp(exponent), 1), g.get("alpha")))
    return g.Mul(result, g.get("gamma")) if g.op == "Selu" else result


def _above(g: Site, x: str, threshold: float, bias: float) -> str:
    """x - bias above the threshold, and else 0."""
    kept = g.clip(x, threshold, math.inf)  # minus infinity times 0 would be NaN
    return g.Mul(g.Sub(bias, kept), minus_one_if_negative(g, g.Sub(threshold, x)))


@rule("ThresholdedRelu", "Shrink")
def threshold_as_step(g: Site) -> str:
    """Multiply by a step that is made with Clip and Floor."""
    if g.op == "ThresholdedRelu":
        return _above(g, g.x, g.get("alpha"), 0)
    threshold, bias = g.get("lambd"), g.get("bias")
    need(threshold >= 0)
    x = g.x if is_float(g.dtype(g.x)) else g.cast(g.x, np.float32)
    return as_type(g, g.Sub(_above(g, x, threshold, bias), _above(g, g.Mul(x, -1), threshold, bias)), g.dtype(g.x))


@rule("Softsign")
def softsign_by_formula(g: Site) -> str:
    """Write it with Abs and Div."""
    return g.Div(g.x, g.Add(g.Abs(g.x), 1))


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


@rule("Sigmoid")
def sigmoid_by_formula(g: Site) -> str:
    """Write it with Exp."""
    return g.Div(1, g.Add(g.Exp(g.Mul(g.x, -1)), 1))


@rule("Erf")
def erf_as_series(g: Site) -> str:
    """Write it with Exp and a polynomial that is right to rounding."""
    t = g.Div(1, g.Add(g.Mul(g.Abs(g.floats()), ERF_SCALE), 1))
    tail = g.Mul(g.Mul(polynomial(g, t, ERF_SERIES), t), g.Exp(g.Mul(g.Mul(g.x, g.x), -1)))
    return g.Mul(g.Sub(1, tail), g.Sign(g.x))


@rule("Erf", alters=True)
def erf_as_tanh(g: Site) -> str:
    """Approximate it with Tanh."""
    return g.Tanh(g.Mul(g.Add(g.x, g.Mul(g.Mul(g.Mul(g.x, g.x), g.x), 0.08943)), 2 / math.sqrt(math.pi)))
