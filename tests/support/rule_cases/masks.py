"""Cases for the rules in masks.py."""

import numpy as np
from rewrite_cases import case, ints

from .whole_numbers import CAUSAL, LOWEST, PADDING, F

SOFTMAX, GUARD = "Softmax<axis=2>(a)", "n = IsNaN(s) y = Where(n, Z, s)"
# The second sequence is padded on the left, so its first row is masked as a whole.
ADDED = f"{PADDING} b = Where(m, Z, L) a = Add(x, b)"
SCORES = {"x": "f2,4,4", "Z": F(0)}
PENALIZED = "f = Cast<to=1>(i) d = Sub(ONE, f) p = Mul(d, L) b = Reshape(p, S) a = Add(x, b)"

CASES = {
    "softmax-with-float-mask": [
        case(f"{ADDED} y = {SOFTMAX}", 11, **CAUSAL, **SCORES, L=LOWEST),
        case(f"a = Where(c, L, x) y = {SOFTMAX}", c="b4,4", x="f2,4,4", L=LOWEST),
        case(f"a = Where(T, x, L) y = {SOFTMAX}", T=CAUSAL["T"], x="f2,4,4", L=F(-np.inf)),
        case(f"a = Add(x, B) y = {SOFTMAX}", x="f2,4,4", B=np.where(CAUSAL["T"], F(0.5), LOWEST)),
        case(f"{PENALIZED} y = {SOFTMAX}", i=CAUSAL["i"], x="f2,4,4", ONE=F(1), L=LOWEST, S=ints(2, 1, 4)),
        case(f"w = Where(c, x, L) a = Where(T, w, L) y = {SOFTMAX}", c="b2,1,4", T=CAUSAL["T"], x="f2,4,4", L=LOWEST),
    ],
    "guarded-softmax-with-float-mask": [
        case(f"{ADDED} s = {SOFTMAX} {GUARD}", 11, **CAUSAL, **SCORES, L=low) for low in (LOWEST, F(-np.inf))
    ],
}
INEXACT = {
    "softmax-with-float-mask": {
        "beyond about ±N",
        "beyond about ±N or infinite",
        "beyond about ±N, infinite or NaN",
        "beyond about ±N, a negative integer or infinite",
    },
    "guarded-softmax-with-float-mask": {"beyond about ±N, infinite or NaN"},
}
