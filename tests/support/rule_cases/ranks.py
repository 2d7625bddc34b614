"""Cases for the rules in ranks.py."""

import numpy as np
from rewrite_cases import case, ints


def between(text, since=9, until=99, **operands):
    """The nodes get `a` in five dimensions, and give `b`."""
    start = {"x": "f6,4,6", "WIDE": ints(2, 3, 4, 2, 3), "FLAT": ints(2, -1)}
    return case(f"a = Reshape(x, WIDE) {text} y = Reshape(b, FLAT)", since, until, **start, **operands)


def shuffled(rng):
    return rng.permutation(7).tolist()


REGIONS = [
    *(case(f"y = Transpose<perm={shuffled(np.random.default_rng(seed))}>(x)", x="f2,3,1,N,2,M,2") for seed in range(4)),
    between("t = Transpose(a) p, q = Split<axis=1>(t) b = Concat<axis=-2>(q, p)", until=13),
    between("t = Transpose<perm=[2,0,3,1,4]>(a) b = Gather(t, I)", I=np.int64(-1)),
    between("b = Gather<axis=2>(a, I)", I=ints(3, 0, 1, 1).reshape(2, 2)),
    between("b = Slice(a, S, E, A, T)", 11, S=ints(1, -1), E=ints(9, -9), A=ints(1, -3), T=ints(1, -2)),
    between("m = Mul(a, W) s = Add(m, z) r = Relu(s) b = Softmax<axis=2>(r)", 13, W="f2,1,4,1,3", z="f3,1,2,1"),
    between("c = Greater(a, z) b = Where(c, a, W)", z="f4,1,1", W="f"),
    between("b = ReduceMean<axes=[1,3,4], keepdims=0>(a)", until=13),
    between("s = ReduceMax(a, A) b = Sub(a, s)", 18, A=ints(-3)),
    between("b = MatMul(a, z)", z="f2,1,4,3,N"),
    between("b = MatMul(a, W)", W="f3,N"),
    between("p = Pad(a, P) b = Tile(p, R)", 11, P=ints(0, 1, 0, 0, 2, 0, 0, 1, 0, 0), R=ints(1, 1, 2, 1, 1)),
    between('b = Pad<mode="edge", pads=[0,1,0,0,2,0,0,1,0,0]>(a)', until=9),
    between("c = CumSum(a, A) b = LayerNormalization<axis=3>(c, S, S)", 17, A=np.int64(1), S="f2,3"),
    case("e = Expand(x, E) y = Reshape(e, S)", x="f2,1,3,1", E=ints(2, 2, 4, 3, 2), S=ints(4, -1)),
]
CASES = {
    "in-four-dims": REGIONS,
    "in-four-dims-with-batch": REGIONS,
    "reshapes-as-one": [case("f = Flatten(x) y = Reshape(f, S)", x="f2,N,M", S=s) for s in (ints(-1), ints(0, 1, -1))],
}
INEXACT = {}
