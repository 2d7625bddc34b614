"""Cases for the rules in signal.py."""

import numpy as np
from rewrite_cases import case

FRAMES = [
    case("y = STFT(x, S, W)", 18, x="f2,20,1", S=np.int64(3), W="f8"),
    case("y = STFT(x, S, w, L)", 18, x="f1,20,1", S=np.int64(4), w="f6", L=np.int64(6)),
    case('y = STFT<onesided=0>(x, S, "", L)', 18, x="f1,20,2", S=np.int64(5), L=np.int64(4)),
]
CASES = {
    "dft-with-axis-attribute": [],  # it applies only between two opsets: see test_newer_operators.py
    "dft-as-matmul": [
        case("y = DFT(x)", 18, x="f2,4,N,1"),
        case("y = DFT<inverse=1>(x, L)", 18, x="f2,5,2", L=np.int64(8)),
        case('y = DFT<onesided=1>(x, "", A)', 21, x="f2,6,3,1", A=np.int64(1)),
        case("y = DFT<inverse=1, onesided=1>(x)", 21, x="f2,5,2"),
    ],
    "stft-as-conv": FRAMES,
    "stft-as-matmul": FRAMES,
}
INEXACT = {name: {"beyond about ±N or infinite"} for name in ("dft-as-matmul", "stft-as-conv", "stft-as-matmul")}
