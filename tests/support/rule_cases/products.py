"""Cases for the rules in products.py."""

from rewrite_cases import X, case

CASES = {
    "gemm-as-matmul": [
        case("y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, W, B)", x="fN,M", W="f3,M", B="f3"),
        case("y = Gemm<transA=1>(x, z)", 11, x="fN,M", z="fN,2"),
    ],
    "matmul-in-two-dims": [case("y = MatMul(x, W)", **X, W="fM,3"), case("y = MatMul(x, W)", x="fM", W="fM,3")],
    "matmul-in-three-dims": [case("y = MatMul(x, z)", x="f2,3,N,M", z="f2,3,M,2")],
    "matmul-of-matrices": [
        case("y = MatMul(x, z)", x=x, z=z) for x, z in (("fM", "f2,M,N"), ("f2,N,M", "fM"), ("fM", "fM"))
    ],
    "matmul-as-gemm": [case("y = MatMul(x, W)", x="fN,M", W="fM,3")],
    "matmul-as-conv": [case("y = MatMul(x, W)", x=x, W="fM,3") for x in ("f2,N,M", "fM")],
    "matmul-in-halves": [case("y = MatMul(x, z)", **X, z="fM,3")],
    "matmul-as-sum": [case("y = MatMul(x, z)", **X, z=z) for z in ("fM,3", "f3,1,M,2")],
    "det-by-minors": [case("y = Det(x)", 11, x=x) for x in ("f1,1", "f2,2", "fN,3,3", "f2,2,4,4", "f7,7")],
}
INEXACT = {
    "det-by-minors": {"beyond about ±N or infinite", "infinite"},
}
