"""Cases for the rules in logic.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, WITH_NAN, X, case, floats, ints, pick

TRUTHS = np.array([False, True])
PAIRS = [case(f"y = {op}(x, z)", x=TRUTHS, z=TRUTHS[:, None]) for op in ("And", "Or", "Xor")]
ALL_ORDERS = {"x": WITH_NAN, "z": WITH_NAN[:, None]}

CASES = {
    "logic-as-arithmetic": [*PAIRS, case("y = Not(x)", x=TRUTHS)],
    "logic-as-comparison": [*PAIRS, case("y = Not(x)", x=TRUTHS)],
    "logic-as-other-logic": PAIRS,
    "comparison-mirrored": [
        *(case(f"y = {op}(x, z)", **ALL_ORDERS) for op in ("Less", "Greater")),
        *(case(f"y = {op}OrEqual(x, z)", 13, **ALL_ORDERS) for op in ("Less", "Greater")),
    ],
    "comparison-as-two": [
        case(f"y = {op}OrEqual(x, z)", 13, x=WITH_NAN, z=floats(1, 1, 0, -1)) for op in ("Less", "Greater")
    ],
    "comparison-as-less": [
        case(f"y = {op}(x, z)", 13, **operands)
        for op in ("Equal", "LessOrEqual", "GreaterOrEqual")
        for operands in (ALL_ORDERS, {"x": ints(2**40, 2**40 + 1)[:, None], "z": ints(2**40, 2**40 + 1)})
    ],
    "equal-as-xor": [case("y = Equal(x, z)", x=TRUTHS, z=TRUTHS[:, None])],
    "isnan-as-inequality": [case("y = IsNaN(x)", 11, x=WITH_NAN)],
    "isnan-as-bound": [case("y = IsNaN(x)", 13, x=WITH_NAN)],
    "isnan-as-unordered": [case("y = IsNaN(x)", x=WITH_NAN)],
    "isnan-by-square": [case("y = IsNaN(x)", x=WITH_NAN)],
    "isinf-as-comparison": [
        case(f"y = IsInf<detect_positive={p}, detect_negative={n}>(x)", 11, x=floats(np.inf, 3.4e38, *WITH_NAN))
        for p in (0, 1)
        for n in (0, 1)
    ],
    "where-decided": [case("y = Where(C, x, z)", C=pick(np.array([True]), np.array([False])), **X, z="f2,N,M")],
    "where-as-products": [
        case("y = Where(c, x, W)", c="bN,M", **X, W="f"),
        case("y = Where(c, x, z)", c="bN,M", x="iM", z="iN,1"),
    ],
    "where-as-bounds": [case("y = Where(c, x, W)", c="bN,M", **X, W=np.float32(-np.inf))],
    "where-as-gather": [
        case("y = Where(c, x, z)", c="b3,4,4", **ALL_ORDERS),
        case("y = Where(c, x, W)", c="bN,1", x="iM", W="i"),
    ],
    "without-nan-guard": [case("n = IsNaN(x) y = Where(n, Z, x)", **X, Z="f")],
}
INEXACT = {
    "where-as-bounds": {"NaN"},
    "where-as-products": NOT_FINITE,
}
