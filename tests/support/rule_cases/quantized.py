"""Cases for the rules in quantized.py."""

import numpy as np
from rewrite_cases import ROW, ZEROS, X, case, codes, floats, positive

INTEGER_PRODUCTS = [
    case("y = MatMulInteger(x, W, A, Z)", 11, x=codes(2, 3), W=codes(3, 4), A=np.uint8(9), Z=codes(4)),
    case("y = ConvInteger<pads=[1,0,0,1]>(x, W, A)", 11, x=codes(1, 2, 3, 3), W=codes(2, 2, 2, 2), A=np.uint8(9)),
]
SCALES = {"S": np.float32(0.0213), "Z": np.uint8(120), "U": np.float32(0.317), "T": floats(0.011, 0.023)}
QUANTIZED_PRODUCTS = [
    case("y = QLinearMatMul(x, S, Z, W, T, V, U, Z)", 13, x=codes(2, 3, 4), W=codes(4, 2), V=codes(2), **SCALES),
    case(
        "y = QLinearConv<pads=[1,0,0,1]>(x, S, Z, W, T, Z, U, Z, B)",
        13,
        x=codes(1, 3, 3, 3),
        W=codes(2, 3, 2, 2),
        B=np.int32([900, -4000]),
        **SCALES,
    ),
]

DYNAMIC = "q, s, z = DynamicQuantizeLinear(x) n = {}(q, W, z, Z) f = Cast<to=1>(n) k = Mul(s, S) y = Mul(f, k)"
LAYERS = [
    case(DYNAMIC.format("MatMulInteger"), 11, x="f2,3,4", W=codes(4, 2), Z=codes(2), S=positive(2)),
    case(DYNAMIC.format("ConvInteger"), 11, x="f1,2,3,3", W=codes(2, 2, 2, 2), Z=np.uint8(9), S=np.float32(0.1)),
    case(
        "q = QuantizeLinear(x, S, Z) n = QLinearMatMul(q, S, Z, W, T, V, U, Z) y = DequantizeLinear(n, U, Z)",
        13,
        x="f3,4",
        W=codes(4, 2),
        V=codes(2),
        **SCALES,
    ),
]

CASES = {
    "round-large-sums-in-floats": LAYERS,
    "round-in-floats": [
        *LAYERS,
        case(
            "q = Gather(W, x) y = DequantizeLinear(q, S, Z)",
            11,
            x=np.int64([2, 0]),
            W=codes(3, 4),
            S=SCALES["S"],
            Z=np.uint8(9),
        ),
        case("q = QuantizeLinear(x, S, Z) y = DequantizeLinear(q, S, Z)", 11, **X, S=np.float32(0.02), Z=np.uint8(99)),
        case("q = QuantizeLinear(x, S, Z) y = DequantizeLinear(q, S, Z)", 13, **ROW, S=positive(4), Z=ZEROS),
    ],
    "dequantize-by-formula": [
        case("y = DequantizeLinear(x, S)", 11, x=np.uint8([0, 7, 255]), S=np.float32(0.1)),
        case("y = DequantizeLinear<axis=0>(x, S, Z)", 13, x=np.int8([[-128, 9]] * 4), S=positive(4), Z=ZEROS),
        case("y = DequantizeLinear<block_size=2>(x, S, Z)", 21, x=codes(3, 5), S=positive(3, 3), Z=codes(3, 3)),
    ],
    "quantize-by-formula": [
        case("y = QuantizeLinear(x, S)", 11, x=floats(-1, 0.25, 0.75, 300), S=np.float32(0.5)),
        case("y = QuantizeLinear(x, S, Z)", 13, **ROW, S=positive(4), Z=ZEROS),
    ],
    "dynamic-quantize-by-formula": [
        case(f"{outputs} = DynamicQuantizeLinear(x)", 11, x=x)
        for outputs in ("y, s, z", "q, y, z", "q, s, y")
        for x in ("f2,N", floats(0, 0))
    ],
    "small-integer-product-in-floats": INTEGER_PRODUCTS + QUANTIZED_PRODUCTS,
    "integer-product-in-floats": INTEGER_PRODUCTS + QUANTIZED_PRODUCTS,
}
INEXACT = {
    "dynamic-quantize-by-formula": {"NaN", "infinite or NaN"},
    "quantize-by-formula": {"NaN"},
    "round-in-floats": {"NaN", "infinite or NaN"},
}
