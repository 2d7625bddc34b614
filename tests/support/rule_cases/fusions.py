"""Cases for the rules in fusions.py."""

import numpy as np
from rewrite_cases import X, case, ints

F = np.float32
ERF = "a = Div(x, R) e = Erf(a) p = Add(e, ONE) m = Mul(x, p) y = Mul(m, H)"
CUBIC = """h = Mul(x, H) c = Pow(x, P) k = Mul(c, K) s = Add(x, k) u = Mul(s, U) t = Tanh(u) p = Add(t, ONE)
    y = Mul(h, p)"""
STANDARDIZED = """m = ReduceMean{0} d = Sub(x, m) q = Mul(d, d) v = ReduceMean{1} e = Add(v, E) r = Sqrt(e)
    y = Div(d, r)"""
RMS = "q = Pow(x, P) m = ReduceMean(q, A) e = Add(m, E) r = Sqrt(e) i = Reciprocal(r)"
SHUFFLE = "a = Reshape(x, A) t = Transpose<perm={}>(a) y = Reshape(t, B)"

CASES = {
    "formula-as-activation": [
        case(ERF, 20, **X, R=F(2**0.5), ONE=F(1), H=F(0.5)),
        case(CUBIC, 20, **X, H=F(0.5), P=F(3), K=F(0.044715), U=F((2 / np.pi) ** 0.5), ONE=F(1)),
        case("a = Add(x, T) c = Clip(a, Z, S) m = Mul(x, c) y = Div(m, S)", 14, **X, T=F(3), Z=F(0), S=F(6)),
        case("r = Neg(x) s = Softplus(r) t = Tanh(s) y = Mul(t, r)", 18, **X),
        case("n = Neg(x) e = Exp(n) a = Add(e, ONE) y = Reciprocal(a)", **X, ONE=F(1)),
    ],
    "formula-as-normalization": [
        case(STANDARDIZED.format("(x, A)", "(q, A)"), 18, **X, A=ints(-1), E=F(1e-5)),
        case(STANDARDIZED.format("<axes=[2,3]>(x)", "<axes=[2,3]>(q)"), until=13, x="f1,5,N,M", E=F(1e-3)),
        case("m = ReduceMax(x, A) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, A) y = Div(e, s)", 18, **X, A=ints(1)),
        case("n = ReduceL2<axes=[1]>(x) c = Max(n, E) y = Div(x, c)", until=13, **X, E=F(1e-12)),
    ],
    "rms-formula-as-layer-norm": [case(f"{RMS} y = Mul(x, i)", 18, **X, P=F(2), A=ints(-1), E=F(1e-6))],
    "moves-as-blocks": [
        case(SHUFFLE.format([0, 1, 4, 2, 5, 3]), 11, x="f1,8,3,5", A=ints(1, 2, 2, 2, 3, 5), B=ints(1, 2, 6, 10)),
        case(SHUFFLE.format([0, 3, 4, 1, 5, 2]), x="f1,8,3,5", A=ints(1, 2, 2, 2, 3, 5), B=ints(1, 2, 6, 10)),
        case(SHUFFLE.format([0, 3, 5, 1, 2, 4]), x="f2,3,4,6", A=ints(2, 3, 2, 2, 3, 2), B=ints(2, 12, 2, 3)),
    ],
}
INEXACT = {"formula-as-normalization": {"very close to 0"}, "rms-formula-as-layer-norm": {"infinite"}}
