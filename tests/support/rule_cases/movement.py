"""Cases for the rules in movement.py."""

from rewrite_cases import IMAGE, NOT_FINITE, ROW, X, case, ints, pick

BLOCKS = [
    case("y = SpaceToDepth<blocksize=2>(x)", x="f2,3,4,6"),
    *(case(f'y = DepthToSpace<blocksize=2, mode="{m}">(x)', 11, x="f2,12,N,M") for m in ("DCR", "CRD")),
]
CASES = {
    "as-plain-reshape": [
        case("y = Flatten(x)", **X),
        case("y = Reshape(x, S)", **X, S=ints(0, -1)),
        case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2"),
    ],
    "expand-as-mul": [
        case("y = Expand(x, S)", x="fN,1", S=pick(ints(2, 1, 3), ints(1))),
        case("y = Expand(x, S)", x="bN,1", S=ints(2, 1, 3)),
    ],
    "expand-as-tile": [case("y = Expand(x, S)", x="fN,1", S=ints(2, 1, 3))],
    "tile-as-concat": [case("y = Tile(x, R)", **X, R=ints(2, 1, 3))],
    "tile-as-gather": [case("y = Tile(x, R)", **X, R=ints(2, 1, 3))],
    "split-as-slices": [
        case("a, b = Split<axis=-1>(x, S) y = Concat<axis=2>(b, a)", 13, **ROW, S=ints(2, 7)),
        case("a, b = Split<axis=1>(x) y = Sub(a, b)", until=13, **ROW),
    ],
    "concat-in-pairs": [case("y = Concat<axis=1>(x, z, x)", **X, z="f2,1,M")],
    "concat-without-empty": [case(f"y = Concat<axis=1>({names})", **X, z="f2,0,M") for names in ("x, z", "x, z, x")],
    "slice-by-axis": [
        case("y = Slice(x, S, E, A, P)", 11, **IMAGE, S=ints(-3, 1), E=ints(99, -1), A=ints(1, -2), P=ints(1, 2)),
        case("y = Slice<starts=[-3], ends=[99], axes=[2]>(x)", until=9, **ROW),
    ],
    "slice-as-gather": [
        case("y = Slice(x, S, E, A, P)", 11, **ROW, S=ints(20, 1), E=ints(-99, 8), A=ints(1, -1), P=ints(-1, 3))
    ],
    "slice-without-steps": [
        case("y = Slice(x, S, E, A, P)", 11, **ROW, S=ints(1, start), E=ints(4, 9), A=ints(1, 2), P=ints(rows, step))
        for rows, start, step in ((1, 0, 2), (2, 2, 3), (5, 3, 4))
    ],
    "blocks-as-transpose": BLOCKS,
    "blocks-in-four-dims": BLOCKS,
    "blocks-as-conv": BLOCKS,
    "transpose-in-fewer-dims": [
        case("y = Transpose<perm=[3,4,1,0,2]>(x)", x="f2,1,3,N,M"),
        case("y = Transpose(x)", x="f1,N"),
    ],
    "dropout-as-identity": [case("y = Dropout(x)", **X), case("d, m = Dropout(x) y = Where(m, d, Z)", 13, **X, Z="f")],
    "identity-as-reshape": [case("y = Identity(x)", x=spec) for spec in ("f2,N", "b")],
    "eye-as-constant": [case("e = EyeLike<k=-1, dtype=1>(i) y = Add(e, x)", i="i3,4", x="f4")],
    "output-as-constant-node": [case(f"y = {op}(x)", **X) for op in ("Shape", "Size")],
}
INEXACT = {"blocks-as-conv": NOT_FINITE}
