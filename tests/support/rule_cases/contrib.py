"""Cases for the rules in contrib.py."""

import numpy as np
from rewrite_cases import IMAGE, case, codes

from .recurrent import small

SKIPPED = {"x": "f2,3,8", "z": "f2,3,8", "G": "f8", "B": "f8"}
EMBEDDED = {
    "w": np.int32([[1, 4, 0], [2, 2, 3]]),
    "s": np.int32([[0, 0, 1], [0, 1, 1]]),
    "m": np.int32([[1, 1, 0], [1, 1, 1]]),
    "W": "f5,8",
    "P": "f6,8",
    "S": "f2,8",
    "G": "f8",
    "B": "f8",
}
PACKED = "com.microsoft.MatMulNBits<K=40, N=3, block_size=16"
CASES = {
    "simplified-norm-by-formula": [
        case("y = SimplifiedLayerNormalization<axis=-1, epsilon=0.01>(x, G)", x="f2,3,8", G="f8")
    ],
    "skip-norm-apart": [
        case("y = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, z, G, B, C)", **SKIPPED, C="f8"),
        case('n, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, z, G, B) y = Sub(n, s)', **SKIPPED),
        case("n, m, d, s = com.microsoft.SkipLayerNormalization(x, z, G, B) y = Sub(n, s)", **SKIPPED),
    ],
    "embed-norm-apart": [
        case(f"{outputs} = com.microsoft.EmbedLayerNormalization(w, s, W, P, S, G, B, m)", **EMBEDDED)
        for outputs in ("y, l", "n, y")
    ],
    "activation-apart": [
        case(
            'y = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0,6.0], pads=[1,1,0,0]>(x, W, B)',
            **IMAGE,
            W="f2,4,2,2",
            B="f2",
        ),
        case('y = com.microsoft.FusedConv<activation="Relu">(x, W, B, z)', **IMAGE, W="f4,4,1,1", B="f4", z=IMAGE["x"]),
        case(
            'y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(x, W, B)',
            x="f2,4",
            W="f3,4",
            B="f3",
        ),
    ],
    "fused-matmul-apart": [
        case("y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, z)", x="f2,3,4", z="f2,5,4"),
        case("y = com.microsoft.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, z)", x="f4,2,3", z="f4,2,5"),
    ],
    "packed-weights-as-floats": [
        case(f"y = {PACKED}, bits=4>(x, W, S)", x=small(2, 40), W=codes(3, 3, 8), S=small(3, 3)),
        case(f"y = {PACKED}, bits=4>(x, W, S, Z)", x=small(2, 40), W=codes(3, 3, 8), S=small(3, 3), Z=codes(3, 2)),
    ],
}
INEXACT = {}
