"""Cases for the rules in sampling.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, case, floats, ints

SAMPLES = [
    *(
        case(
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, z)',
            21,
            x="f2,3,4,5",
            z="f2,N,3,2",
        )
        for mode in ("linear", "nearest", "cubic")
        for padding, corners in (("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1))
    ),
    case("y = GridSample(x, z)", 18, x="f1,3,4,5", z=lambda rng: rng.uniform(-1, 1, (1, 4, 3, 2)).astype(np.float32)),
    case('y = GridSample<padding_mode="reflection">(x, z)', 21, x="f2,2,3,4,5", z="f2,2,3,N,3"),
]
BINS = "output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5"
BOXES = floats([0, 1, 7, 9], [-6, 3, 4.5, 3.5], [5, 5, 20, 14])
CASES = {
    "grid-sample-with-older-mode-names": [],  # it applies only between two opsets: see test_newer_operators.py
    "grid-sample-as-gather": SAMPLES,
    "grid-sample-as-products": SAMPLES,
    "affine-grid-as-matmul": [
        case("y = AffineGrid(x, S)", 21, x="f2,2,3", S=ints(2, 1, 4, 5)),
        case("y = AffineGrid<align_corners=1>(x, S)", 21, x="f2,3,4", S=ints(2, 1, 3, 4, 5)),
    ],
    "deform-conv-as-grid-sample": [
        case("y = DeformConv(x, W, o)", 21, x="f1,2,4,5", W="f3,2,2,2", o="f1,8,3,4"),
        case(
            "y = DeformConv<group=2, offset_group=2, strides=[2,1], pads=[1,0,1,1], dilations=[1,2]>(x, W, o, B, m)",
            21,
            x="f2,4,5,5",
            W="f2,2,3,2",
            o="f2,24,3,4",
            B="f2",
            m="f2,12,3,4",
        ),
    ],
    "roi-align-as-grid-sample": [
        case(
            f'y = RoiAlign<{BINS}, coordinate_transformation_mode="{mode}">(x, r, I)',
            18,
            x=f"f{batch},2,5,6",
            r=BOXES,
            I=ints(0, batch - 1, 0),
        )
        for mode, batch in (("half_pixel", 1), ("output_half_pixel", 2))
    ],
}
FAR = {"beyond about ±N, infinite or NaN"}
INEXACT = {
    "grid-sample-as-gather": FAR,
    "grid-sample-as-products": FAR,
    "deform-conv-as-grid-sample": FAR,
    "roi-align-as-grid-sample": NOT_FINITE,
}
