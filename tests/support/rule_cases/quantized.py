"""Cases for the rules in quantized.py."""

import numpy as np
from rewrite_cases import ROW, ZEROS, X, case, codes, floats, positive

CASES = {
    "round-in-floats": [
        case("q = QuantizeLinear(x, S, Z) y = DequantizeLinear(q, S, Z)", 11, **X, S=np.float32(0.02), Z=np.uint8(99)),
        case("q = QuantizeLinear(x, S, Z) y = DequantizeLinear(q, S, Z)", 13, **ROW, S=positive(4), Z=ZEROS),
    ],
    "dequantize-by-formula": [
        case("y = DequantizeLinear(x, S)", 11, x=np.uint8([0, 7, 255]), S=np.float32(0.1)),
        case("y = DequantizeLinear<axis=0>(x, S, Z)", 13, x=np.int8([[-128, 9]] * 4), S=positive(4), Z=ZEROS),
    ],
    "quantize-by-formula": [
        case("y = QuantizeLinear(x, S)", 11, x=floats(-1, 0.25, 0.75, 300), S=np.float32(0.5)),
        case("y = QuantizeLinear(x, S, Z)", 13, **ROW, S=positive(4), Z=ZEROS),
    ],
    "integer-product-in-floats": [
        case("y = MatMulInteger(x, W, A, Z)", 11, x=codes(2, 3), W=codes(3, 4), A=np.uint8(9), Z=codes(4)),
        case("y = ConvInteger<pads=[1,0,0,1]>(x, W, A)", 11, x=codes(1, 2, 3, 3), W=codes(2, 2, 2, 2), A=np.uint8(9)),
    ],
}
INEXACT = {
    "quantize-by-formula": {"NaN"},
    "round-in-floats": {"NaN"},
}
