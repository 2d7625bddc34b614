"""Cases for the rules in activations.py."""

import numpy as np
from rewrite_cases import X, case, floats

CASES = {
    "relu-as-max": [case("y = Relu(x)", **X)],
    "leaky-as-relus": [case("y = LeakyRelu<alpha=1.5>(x)", **X), case("y = PRelu(x, S)", **X, S="fN,1")],
    "hard-gate-as-clip": [case("y = HardSigmoid<beta=0.3>(x)", **X), case("y = HardSwish(x)", 14, **X)],
    "elu-by-formula": [
        case(f"y = {op}<alpha=1.5>(x)", 13 if op == "Celu" else 9, **X) for op in ("Elu", "Celu", "Selu")
    ],
    "threshold-as-step": [
        case("y = ThresholdedRelu<alpha=-0.5>(x)", 11, x=floats(-2, -0.5, -0.4, 3)),
        case("y = Shrink<lambd=1.5, bias=0.5>(x)", x=floats(-2, -1.5, 0, 1.5, 1.6)),
        case("y = Shrink<lambd=1.5, bias=0.5>(x)", x=np.int8([-9, -1, 2])),
    ],
    "softsign-by-formula": [case("y = Softsign(x)", **X)],
    "gelu-by-formula": [
        *(case(f'y = Gelu<approximate="{form}">(x)', 20, **X) for form in ("none", "tanh")),
        *(case(f"y = com.microsoft.{op}(x)", 13, 13, **X) for op in ("Gelu", "QuickGelu", "FastGelu")),
        case("y = com.microsoft.BiasGelu(x, B)", 13, 13, **X, B="fM"),
    ],
    "softplus-by-formula": [case("y = Softplus(x)", x=floats(-200, -1, 2, 200)), case("y = Mish(x)", 18, **X)],
    "tanh-as-sigmoid": [case("y = Tanh(x)", **X)],
    "tanh-by-formula": [case("y = Tanh(x)", **X)],
    "sigmoid-as-tanh": [case("y = Sigmoid(x)", **X)],
    "sigmoid-by-formula": [case("y = Sigmoid(x)", **X)],
    "erf-as-series": [case("y = Erf(x)", x=np.linspace(-5, 5, 201, dtype=np.float32))],
}
INEXACT = {
    "threshold-as-step": {"NaN"},
}
