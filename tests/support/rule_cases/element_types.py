"""Cases for the rules in element_types.py."""

import numpy as np
from rewrite_cases import WITH_NAN, case, codes, ints

CASES = {
    "narrow-type-in-floats": [
        case("y = Equal(x, z)", 11, x="bN,M", z="bM"),
        case("y = Max(x, z)", 13, x=codes(2, 3), z=codes(3)),
        case("y = Where(c, x, W)", c="b2,3", x=codes(2, 3), W=codes(3)),
        case("y = ReduceMin(x, A)", 21, x="b8,2", A=ints(1)),
        case("v, y = TopK(x, K)", 11, x=codes(2, 5), K=ints(2)),
    ],
    "narrow-type-in-int32": [
        case("y = Equal(x, z)", x="bN,M", z="bM"),
        case("y = Mod(x, D)", 11, x=np.int8([-128, -1, 127]), D=np.int8(7)),
        case("y = Mul(x, z)", 14, x=codes(2, 3), z=codes(3)),
    ],
    "int64-node-in-int32": [
        case("y = Equal(x, z)", x="i8,4", z="i4"),
        case("y = Div(x, D)", x=ints(-7, 7), D=ints(2)),
        case("y = CumSum(x, A)", 11, x="iN,M", A=np.int64(1)),
    ],
    "integer-node-in-floats": [
        case("y = Equal(x, z)", 11, x="i8,4", z="i4"),
        case("y = Clip(x, L)", 13, x="iN,M", L=np.int64(3)),
        case("y = ReduceSum(x, A)", 13, x="iN,M", A=ints(1)),
    ],
    "cast-like-as-cast": [case("y = CastLike(x, z)", 15, x="iN", z="f1")],
    "truth-by-comparing": [case("y = Cast<to=9>(x)", 11, x=x) for x in (WITH_NAN, ints(-1, 0, 2))],
    "truth-as-where": [case(f"y = Cast<to={to}>(x)", x="b4,N") for to in (1, 7)],
}
INEXACT = {}
