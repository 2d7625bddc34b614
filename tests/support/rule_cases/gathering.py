"""Cases for the rules in gathering.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, ROW, X, case, ints

PAIRS = ints([[1, -1], [0, 2], [-4, 3]], [[3, 0], [1, 1], [-1, -2]])


def both(text, since=9, *, indices, **operands):
    """A case with constant indices, and one with the same as an input. The text calls them I."""
    return [case(text, since, **operands, I=indices), case(text.replace("I", "i"), since, **operands, i=indices)]


CASES = {
    "as-flat-gather": [
        *both("y = GatherElements<axis=-2>(x, I)", 11, x="f2,4,3", indices=PAIRS),
        *both("y = GatherND(x, I)", 11, x="f4,5,N", indices=PAIRS),
        *both("y = GatherND<batch_dims=1>(x, I)", 13, x="b2,4,5", indices=PAIRS),
        *both("y = ReverseSequence(x, I)", 11, x="f4,3,N", indices=ints(4, 1, 3)),
        *both("y = ReverseSequence<batch_axis=0, time_axis=1>(x, I)", 11, x="f3,4", indices=ints(2, 0, 4)),
    ],
    "gather-as-slices": [
        *(case("y = Gather<axis=1>(x, I)", **X, I=i) for i in (np.int64(-1), ints(1, 0, -1))),
        case("y = Gather<axis=-1>(x, I)", **ROW, I=ints([0, 2, 4, 6], [6, 7, 8, 1])),
    ],
    "gather-as-matmul": [
        *both("y = Gather(x, I)", x="f4,N", indices=PAIRS),
        *both("y = Gather<axis=1>(x, I)", x="b2,4,N", indices=ints(-1, 2)),
    ],
    "gather-by-flat-indices": [case("y = Gather<axis=-1>(x, i)", **ROW, i=spec) for spec in ("i2,N", "i")],
    "gather-from-the-front": both("y = Gather<axis=1>(x, I)", **ROW, indices=PAIRS),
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
}
INEXACT = {"gather-as-matmul": NOT_FINITE}
