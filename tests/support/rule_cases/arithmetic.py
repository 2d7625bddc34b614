"""Cases for the rules in arithmetic.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, WITH_NAN, X, case, floats, pick, positive

CASES = {
    "sub-as-add": [case("y = Sub(x, z)", **X, z="fM")],
    "div-as-mul": [case("y = Div(x, W)", **X, W="fM"), case("y = Div(x, z)", **X, z="fN,1")],
    "reciprocal-as-div": [case("y = Reciprocal(x)", **X)],
    "neg-as-mul": [case("y = Neg(x)", **X), case("y = Neg(x)", x="i3")],
    "pow-as-products": [case("y = Pow(x, P)", x=positive(2, 3), P=np.float32(p)) for p in (0.5, -0.5, 1, 3, -2)],
    "in-pairs": [case(f"y = {op}(x, z, x)", **X, z="fM") for op in ("Sum", "Mean", "Max", "Min")][::2]
    + [case(f"y = {op}(x, z, x)", **X, z="f2,N,M") for op in ("Mean", "Min")],
    "bound-as-clip": [case(f"y = {op}(B, x)", x=floats(-np.inf, -3, 3, np.inf), B="f") for op in ("Max", "Min")],
    "bound-as-relu": [case(f"y = {op}(x, z)", **X, z="f2,N,M") for op in ("Max", "Min")],
    "clip-as-bounds": [
        case("y = Clip(x, L, H)", 11, **X, L=np.float32(-1), H=np.float32(0.5)),
        case("y = Clip<min=0.0>(x)", until=9, **X),
    ],
    "abs-as-max": [case("y = Abs(x)", **X)],
    "relu-as-max": [case("y = Relu(x)", **X)],
    "leaky-as-relus": [case("y = LeakyRelu<alpha=1.5>(x)", **X), case("y = PRelu(x, S)", **X, S="fN,1")],
    "hard-gate-as-clip": [case("y = HardSigmoid<beta=0.3>(x)", **X), case("y = HardSwish(x)", 14, **X)],
    "gelu-by-formula": [
        *(case(f'y = Gelu<approximate="{form}">(x)', 20, **X) for form in ("none", "tanh")),
        *(case(f"y = com.microsoft.{op}(x)", 13, 13, **X) for op in ("Gelu", "QuickGelu", "FastGelu")),
        case("y = com.microsoft.BiasGelu(x, B)", 13, 13, **X, B="fM"),
    ],
    "softplus-by-formula": [case("y = Softplus(x)", x=floats(-200, -1, 2, 200)), case("y = Mish(x)", 18, **X)],
    "tanh-as-sigmoid": [case("y = Tanh(x)", **X)],
    "tanh-by-formula": [case("y = Tanh(x)", **X)],
    "sigmoid-as-tanh": [case("y = Sigmoid(x)", **X)],
    "isnan-as-inequality": [case("y = IsNaN(x)", 11, x=WITH_NAN)],
    "isnan-as-bound": [case("y = IsNaN(x)", 13, x=WITH_NAN)],
    "isnan-as-unordered": [case("y = IsNaN(x)", x=WITH_NAN)],
    "comparison-as-two": [
        case(f"y = {op}OrEqual(x, z)", 13, x=WITH_NAN, z=floats(1, 1, 0, -1)) for op in ("Less", "Greater")
    ],
    "where-decided": [case("y = Where(C, x, z)", C=pick(np.array([True]), np.array([False])), **X, z="f2,N,M")],
    "where-as-products": [case("y = Where(c, x, W)", c="bN,M", **X, W="f")],
    "without-nan-guard": [case("n = IsNaN(x) y = Where(n, Z, x)", **X, Z="f")],
}
INEXACT = {
    "bound-as-relu": {"beyond about ±N or infinite"},
    "clip-as-bounds": {"infinite"},  # without a bound, Clip of opset 6 stops at the largest float
    "pow-as-products": {"infinite"},
    "where-as-products": NOT_FINITE,
}
