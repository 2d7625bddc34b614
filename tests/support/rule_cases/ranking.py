"""Cases for the rules in ranking.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, case, floats, ints


def with_ties(rng):
    return rng.integers(-2, 2, (2, 7, 3)).astype(np.float32) / 4


def top(k):
    """The values and the indices, of the largest and of the smallest."""
    return [
        case(f"{outputs} = TopK<axis=1, largest={largest}>(x, K)", 11, x=with_ties, K=ints(k))
        for outputs in ("y, i", "v, y")
        for largest in (0, 1)
    ]


ARG_EXTREMES = [
    case("y = ArgMax<axis=1, keepdims=0>(x)", x=with_ties),
    case("y = ArgMin<axis=-2, select_last_index=1>(x)", 13, x=with_ties),
]
ONE_HOTS = [
    case("y = OneHot(x, D, V)", 11, x=ints(0, 3, -1, -4, 4, -5), D=np.int64(4), V=floats(0, 1)),
    case("y = OneHot<axis=1>(x, D, V)", x="iN,M", D=np.int64(8), V=ints(-3, 7)),
]

CASES = {
    "arg-extreme-by-comparing": [*ARG_EXTREMES, case("y = ArgMin(x)", x=np.int32([5, -(2**31), -(2**31)]))],
    "arg-extreme-in-floats": ARG_EXTREMES,
    "argmin-as-argmax": [case("y = ArgMin<axis=1, select_last_index=1>(x)", 13, x=with_ties)],
    "hardmax-in-floats": [case(f"y = Hardmax<axis={axis}>(x)", x=with_ties) for axis in (1, 2)],
    "one-hot-by-comparing": ONE_HOTS,
    "one-hot-in-floats": ONE_HOTS,
    "top-k-in-rounds": [*top(3), case("v, y = TopK<k=2>(x)", until=9, x=with_ties)],
    "top-k-by-counting": top(3),
    "top-k-by-comparing": [*top(3), case("y, i = TopK(x, K)", 11, x="i2,6", K=ints(6))],
    "top-one-as-argmax": top(1),
    "top-k-over-rows": top(3),
    "top-k-from-both-ends": top(6),
    "top-k-in-two-rounds": top(5),
}
INEXACT = {
    "arg-extreme-by-comparing": {"NaN"},
    "arg-extreme-in-floats": {"NaN"},
    "hardmax-in-floats": {"NaN"},
    "top-k-by-comparing": {"NaN"},
    "top-k-by-counting": NOT_FINITE,
    "top-k-in-rounds": NOT_FINITE,
    "top-k-in-two-rounds": {"NaN", "infinite or NaN"},
    "top-one-as-argmax": {"NaN"},
}
