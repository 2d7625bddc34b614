"""Cases for the rules in quantized_fusions.py."""

import numpy as np
from rewrite_cases import case, codes

from .quantized import QUANTIZED_PRODUCTS, SCALES

FACTORS = {"x": codes(3, 2), "W": codes(2, 2), "V": codes(2)}


def contrib(call, **operands):
    return case(f"y = com.microsoft.{call}", 13, 13, **SCALES, **operands)


CASES = {
    "quantized-pair-apart": [
        *QUANTIZED_PRODUCTS,
        contrib("QLinearAdd(x, S, Z, z, U, Z, U, Z)", x=codes(2, 3), z=codes(3)),
        contrib("QLinearMul(x, S, Z, z, S, Z, U)", x=codes(2, 3), z=codes(3)),
        contrib("QGemm<transB=1, alpha=0.5>(x, S, Z, W, T, V, B, U, Z)", **FACTORS, B=np.int32([900, -4000])),
        contrib("QGemm(x, S, Z, W, S, Z)", **FACTORS),
    ],
    "quantized-single-apart": [
        contrib("QLinearSigmoid(x, U, Z, S, Z)", x=codes(2, 3)),
        contrib("QLinearLeakyRelu<alpha=0.1>(x, S, Z, U, Z)", x=codes(2, 3)),
        *(
            contrib(
                f"QLinearSoftmax<axis=1, opset={opset}>(x, S, Z, P, O)",
                x=codes(2, 3, 2),
                P=np.float32(1 / 256),
                O=np.uint8(0),
            )
            for opset in (11, 13)
        ),
        contrib("QLinearAveragePool<kernel_shape=[2,2]>(x, S, Z, U, Z)", x=codes(1, 2, 3, 3)),
        contrib("QLinearGlobalAveragePool<channels_last=1>(x, S, Z, S, Z)", x=codes(1, 3, 3, 2)),
    ],
    "quantized-choice-apart": [
        contrib("QLinearConcat<axis=1>(U, Z, x, S, Z, z, U, Z)", x=codes(2, 3), z=codes(2, 1)),
        contrib("QLinearWhere(c, x, S, Z, z, U, Z, U, Z)", c="b2,3", x=codes(2, 3), z=codes(2, 3)),
    ],
    "scaled-integer-product-apart": [
        contrib("DynamicQuantizeMatMul(x, W, T, V, B)", x="fN,2", W=codes(2, 2), V=codes(2), B="f2"),
        contrib("MatMulIntegerToFloat(x, W, S, T, Z, V)", **FACTORS),
    ],
}
INEXACT = {}
