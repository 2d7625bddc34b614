"""Cases for the rules in lookups.py."""

import numpy as np
from rewrite_cases import case, ints

from .whole_numbers import COUNTED, TOKENS

CASES = {
    "lookup-by-float-indices": [
        case(f"{COUNTED} p = Add(w, ONE) y = Gather(T, p)", 11, **TOKENS, T="f12,3"),
        case("n = Sub(i, K) y = Gather<axis=1>(T, n)", 11, i=ints(0, 3, 4, 7), K=ints(4), T="f1,4,2,3"),
        case("p = GatherElements<axis=1>(P, i) y = Gather(T, p)", 11, i="i1,N", P=np.arange(8)[None] % 3, T="f3,2"),
        case("p = Gather(P, i) y = Gather(T, p)", i="iN", P=np.ones(8, np.int64), T="f3,2"),
    ],
    "cast-indices-as-lookup": [
        case("f = Flatten(i) e = Gather(T, f) c = Cast<to=1>(i) y = Add(e, c)", i=ints(0, 299, 7)[None], T="f300")
    ],
}
INEXACT = {}
