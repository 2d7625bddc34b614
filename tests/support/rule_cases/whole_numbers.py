"""Cases for the rules in whole_numbers.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, case, ints

F, LOWEST = np.float32, np.finfo(np.float32).min
POSITIONS = np.stack(np.indices((2, 4)), -1)[:, None]
PADDING = "c = Cast<to=9>(i) p = GatherND(c, I) m = And(T, p)"
CAUSAL = {"i": ints(1, 1, 0, 0, 0, 1, 1, 1).reshape(2, 4), "I": POSITIONS, "T": np.tri(4, dtype=bool)}
SIGNED = {"i": ints(-7, -6, -1, 0, 5, 6, 110), "j": ints(2, -3, 3, -2, -3, 3, 110)}
# The position of each token that is no padding.
COUNTED = "e = Equal(i, ONE) n = Not(e) c = Cast<to=6>(n) s = CumSum(c, A) m = Mul(s, c) w = Cast<to=7>(m)"
TOKENS = {"i": "i2,9", "ONE": np.int64(1), "A": np.int64(1)}
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")

CASES = {
    "condition-in-floats": [
        *(case(f"{PADDING} y = Where(m, Z, L)", 11, **CAUSAL, Z=F(0), L=low) for low in (LOWEST, F(-np.inf), F(-9))),
        case(f"{PADDING} y = Where(m, L, x)", 11, **CAUSAL | {"I": POSITIONS[::-1]}, x="f2,4,4", L=LOWEST),
        case("n = Not(a) o = Or(n, b) c = Xor(o, a) y = Where(c, x, Z)", a="bN,1", b="bM", x="fM", Z=F([[[0]]])),
        case("f = Cast<to=1>(i) s = Sub(ONE, f) c = Cast<to=9>(s) y = Where(c, L, s)", i="i9", ONE=F(1), L=LOWEST),
        case("c = Less(x, z) y = Where(c, x, z)", x="h2,N", z="hN"),
    ],
    "cast-from-floats": [
        *(case(f"c = {op}(i, j) y = Cast<to=1>(c)", 13, i="i9,1", j="i9") for op in COMPARISONS),
        *(case(f"c = {op}(x, Z) y = Cast<to=1>(c)", 13, x=F([-1, 0, 1e-9, 2]), Z=F(0)) for op in COMPARISONS),
        *(case(f"c = {op}(i, j) y = Cast<to=1>(c)", 13, **SIGNED) for op in ("Div", "Mod", "Mod<fmod=1>")),
        case("c = Cast<to=7>(x) y = Cast<to=1>(c)", x="fN,M"),
    ],
    "whole-numbers-in-floats": [
        case(f"{COUNTED} p = Add(w, ONE) y = Gather(T, p)", 11, **TOKENS, T="f12,3"),
        case("c = Greater(i, j) w = Where(c, i, j) y = Concat<axis=0>(w, K)", i="i5", j="i5", K=ints(3)),
        case("t = Transpose(a) y = And(t, b)", a="bN,M", b="bN"),
    ],
    "int64-as-int32": [
        case(f"{COUNTED} p = Add(w, ONE) y = Gather(T, p)", 11, **TOKENS, T="f12,3"),
        case("r = Reshape(i, S) m = Mul(r, K) y = Less(m, j)", i="i6", S=ints(2, 3), K=ints(2), j="i3"),
        case("t = Transpose(i) y = Sub(t, j)", i="iN,M", j="iN"),
    ],
}
INEXACT = {
    "condition-in-floats": NOT_FINITE,
    "cast-from-floats": {"NaN", "beyond about ±N", "beyond about ±N, infinite or NaN"},
    "whole-numbers-in-floats": {"beyond about ±N"},
    "int64-as-int32": {"beyond about ±N"},
}
