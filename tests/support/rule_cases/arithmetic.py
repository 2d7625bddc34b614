"""Cases for the rules in arithmetic.py."""

import numpy as np
from rewrite_cases import X, case, codes, floats, ints, positive

HALVES = floats(-2.5, -1.5, -0.50000006, -0.5, 0, 0.49999997, 0.5, 1, 1.5, 2.5, 2.7)

CASES = {
    "sub-as-add": [case("y = Sub(x, z)", **X, z="fM")],
    "div-as-mul": [case("y = Div(x, W)", **X, W="fM"), case("y = Div(x, z)", **X, z="fN,1")],
    "reciprocal-as-div": [case("y = Reciprocal(x)", **X)],
    "neg-as-mul": [case("y = Neg(x)", **X), case("y = Neg(x)", x="i3")],
    "pow-as-products": [
        *(case("y = Pow(x, P)", x=positive(2, 3), P=np.float32(p)) for p in (0.5, -0.5, 1, 3, -2, 11)),
        case("y = Pow(x, P)", 13, x=np.int32([-3, 0, 2]), P=ints(5)),
    ],
    "pow-as-exp": [
        case("y = Pow(x, z)", x=floats(-2, -2, -2, 0, 0, 0, 3), z=floats(3, -2, 0.5, 0, 2, -1, 0)),
        case("y = Pow(x, P)", **X, P=np.float32(0.3)),
        case("y = Pow(B, x)", **X, B=np.float32(10)),
        case("y = Pow(x, P)", 13, x="fN,3", P=ints(0, 1, -2)),
        case("y = Pow(x, P)", 13, x=np.int32([[-3], [2], [7]]), P=ints(0, 1, 5, -1)),
    ],
    "sqrt-as-pow": [case("y = Sqrt(x)", **X)],
    "in-pairs": [case(f"y = {op}(x, z, x)", **X, z="fM") for op in ("Sum", "Mean", "Max", "Min")][::2]
    + [case(f"y = {op}(x, z, x)", **X, z="f2,N,M") for op in ("Mean", "Min")],
    "bound-as-clip": [case(f"y = {op}(B, x)", x=floats(-np.inf, -3, 3, np.inf), B="f") for op in ("Max", "Min")],
    "drop-infinite-bound": [
        case("y = Max(B, x)", 11, **X, B=np.float32(-np.inf)),
        case("y = Min(x, B)", 11, **X, B=np.float32([np.inf])),
    ],
    "bound-as-relu": [case(f"y = {op}(x, z)", **X, z="f2,N,M") for op in ("Max", "Min")],
    "bound-as-where": [case("y = Max(x, z)", **X, z="fM"), case("y = Min(x, z)", 13, x="i3,4", z="i4")],
    "bound-as-opposite": [case(f"y = {op}(x, z)", **X, z="fM") for op in ("Max", "Min")],
    "clip-as-bounds": [
        case("y = Clip(x, L, H)", 11, **X, L=np.float32(-1), H=np.float32(0.5)),
        case("y = Clip<min=0.0>(x)", until=9, **X),
    ],
    "abs-as-max": [case("y = Abs(x)", **X)],
    "abs-as-relus": [case("y = Abs(x)", **X)],
    "abs-by-sign": [case("y = Abs(x)", x=x) for x in ("f2,N", ints(-4, 0, 3), codes(3))],
    "sign-as-floors": [case("y = Sign(x)", x=x) for x in (floats(-3, -1e-40, 0, 0.2, 1), ints(-4, 0, 3))],
    "sign-by-comparing": [case("y = Sign(x)", x=x) for x in (floats(-3, 0, 0.2), ints(-4, 0, 3))],
    "round-the-negative": [case(f"y = {op}(x)", x=HALVES) for op in ("Ceil", "Floor")],
    "round-as-floors": [case("y = Round(x)", 11, x=x) for x in (HALVES, floats(2**23 + 1, 2**24 + 2, 3e9))],
    "mod-by-division": [
        *(case(f"y = Mod<fmod={fmod}>(x, z)", 11, x=ints(-7, 0, 6, 7)[:, None], z=ints(-3, 2, 9)) for fmod in (0, 1)),
        case("y = Mod(x, D)", 14, x=np.int8([-128, -1, 127]), D=np.int8(-100)),
        case("y = Mod<fmod=1>(x, z)", 11, **X, z="fM"),
        case("y = Mod<fmod=1>(x, D)", 11, x=floats(1, -1, 0.3, 7), D=np.float32(0.1)),
    ],
}
INEXACT = {
    "bound-as-relu": {"beyond about ±N or infinite"},
    "clip-as-bounds": {"infinite"},  # without a bound, Clip of opset 6 stops at the largest float
    "mod-by-division": {"beyond about ±N"},
    "pow-as-exp": {"infinite", "infinite or NaN"},
    "pow-as-products": {"beyond about ±N", "infinite"},  # integers overflow in another way
    "sign-by-comparing": {"NaN"},
    "sqrt-as-pow": {"infinite"},
}
