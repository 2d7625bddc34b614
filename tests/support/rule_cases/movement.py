"""Cases for the rules in movement.py."""

import numpy as np
from rewrite_cases import IMAGE, NONE, NOT_FINITE, ROW, X, case, floats, ints, pick

CASES = {
    "resize-as-matmuls": [
        *(
            case(f'y = Resize<mode="{m}", coordinate_transformation_mode="{t}">(x, R, S)', 11, **IMAGE, R=NONE, S=S)
            for m, t in (("cubic", "half_pixel"), ("linear", "align_corners"), ("nearest", "asymmetric"))
            for S in [pick(floats(1, 1, 2, 2), floats(1, 1, 0.7, 1.6))]
        ),
        case('y = Resize<mode="cubic">(x, "", "", S)', 13, **IMAGE, S=ints(1, 4, 9, 3)),
    ],
    "as-plain-reshape": [
        case("y = Flatten(x)", **X),
        case("y = Reshape(x, S)", **X, S=ints(0, -1)),
        case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2"),
    ],
    "expand-as-mul": [case("y = Expand(x, S)", x="fN,1", S=pick(ints(2, 1, 3), ints(1)))],
    "expand-as-tile": [case("y = Expand(x, S)", x="fN,1", S=ints(2, 1, 3))],
    "tile-as-concat": [case("y = Tile(x, R)", **X, R=ints(2, 1, 3))],
    "split-as-slices": [
        case("a, b = Split<axis=-1>(x, S) y = Concat<axis=2>(b, a)", 13, **ROW, S=ints(2, 7)),
        case("a, b = Split<axis=1>(x) y = Sub(a, b)", until=13, **ROW),
    ],
    "concat-in-pairs": [case("y = Concat<axis=1>(x, z, x)", **X, z="f2,1,M")],
    "concat-without-empty": [case(f"y = Concat<axis=1>({names})", **X, z="f2,0,M") for names in ("x, z", "x, z, x")],
    "gather-as-slices": [case("y = Gather<axis=1>(x, I)", **X, I=i) for i in (np.int64(-1), ints(1, 0, -1))],
    "gather-from-longer-table": [case("y = Gather(T, i)", T="f8,3", i="i1,N")],
    "cast-as-lookup": [case("f = Flatten<axis=0>(i) y = Cast<to=1>(f)", i="i2,N")],
    "one-hot-product-as-gather": [
        case(
            "c = Reshape(i, S) e = Expand(c, E) q = Equal(e, K) h = Cast<to=1>(q) y = MatMul(h, T)",
            i="i1,5",
            S=ints(1, 5, 1),
            E=ints(1, 5, 8),
            K=np.arange(8),
            T="f8,3",
        )
    ],
    "pad-as-concat": [
        *(case(f'y = Pad<mode="{m}">(x, P)', 11, **ROW, P=ints(0, 1, 2, 0, 0, 3)) for m in ("reflect", "edge")),
        case("y = Pad(x, P, V)", 11, **X, P=ints(0, 1, 2, 1, 0, 3), V="f"),
        case("y = Pad<pads=[0,1,2,1,0,3], value=2.0>(x)", until=9, **X),
    ],
    "blocks-as-transpose": [
        case("y = SpaceToDepth<blocksize=2>(x)", x="f1,3,4,6"),
        *(case(f'y = DepthToSpace<blocksize=2, mode="{m}">(x)', 11, x="f1,8,N,M") for m in ("DCR", "CRD")),
    ],
    "transpose-in-fewer-dims": [
        case("y = Transpose<perm=[3,4,1,0,2]>(x)", x="f2,1,3,N,M"),
        case("y = Transpose(x)", x="f1,N"),
    ],
    "trilu-as-mul": [case(f"y = Trilu<upper={u}>(x, K)", 14, **X, K=pick(np.int64(-1), np.int64(1))) for u in (0, 1)],
    "dropout-as-identity": [case("y = Dropout(x)", **X)],
}
INEXACT = {
    "resize-as-matmuls": NOT_FINITE,
    "trilu-as-mul": NOT_FINITE,
}
