"""Cases for the rules in padding.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, ROW, X, case, ints, pick

REPEATING = [
    *(case(f'y = Pad<mode="{m}">(x, P)', 11, **ROW, P=ints(0, 1, 2, 0, 0, 3)) for m in ("reflect", "edge")),
    case('y = Pad<mode="wrap">(x, P, "", A)', 21, **ROW, P=ints(3, 1, 2, 0), A=ints(-1, 1)),
]
TRIANGLES = [
    case(f"y = Trilu<upper={upper}>(x, K)", 14, x=spec, K=pick(np.int64(-1), np.int64(1)))
    for upper, spec in ((0, "f2,N,M"), (1, "f2,N,M"), (1, "iN,M"), (0, "bN,M"))
]
CASES = {
    "pad-plainly": [
        case("y = Pad(x, P, V, A)", 18, **ROW, P=ints(3, 1, -2, 0), V="f", A=ints(-1, 1)),
        case("y = Pad<pads=[0,-1,2,0,0,3]>(x)", until=9, **ROW),
    ],
    "pad-as-concat": [
        *REPEATING,
        case("y = Pad(x, P, V)", 11, **X, P=ints(0, 1, 2, 1, 0, 3), V="f"),
        case("y = Pad(x, P, v)", 11, **ROW, P=ints(0, 1, -2, 0, -1, 3), v="f"),
        case("y = Pad(x, P, V)", 21, x="f3", P=ints(-4, 3), V="f"),
        case("y = Pad<pads=[0,1,2,1,0,3], value=2.0>(x)", until=9, **X),
    ],
    "pad-as-gather": REPEATING,
    "center-crop-pad-as-slices": [case("y = CenterCropPad<axes=[-1,1]>(x, S)", 18, **ROW, S=ints(4, 7))],
    "trilu-as-mul": TRIANGLES,
    "trilu-as-gather": TRIANGLES,
}
INEXACT = {"trilu-as-mul": NOT_FINITE}
