"""Cases for the rules in resizing.py."""

from rewrite_cases import IMAGE, NONE, NOT_FINITE, ROW, case, floats, ints, pick

CROP = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=3.0'
CASES = {
    "resize-as-matmuls": [
        *(
            case(f'y = Resize<mode="{m}", coordinate_transformation_mode="{t}">(x, R, S)', 11, **IMAGE, R=NONE, S=S)
            for m, t in (("cubic", "half_pixel"), ("linear", "align_corners"), ("nearest", "asymmetric"))
            for S in [pick(floats(1, 1, 2, 2), floats(1, 1, 0.7, 1.6))]
        ),
        case('y = Resize<mode="cubic">(x, "", "", S)', 13, **IMAGE, S=ints(1, 4, 9, 3)),
        case('y = Resize<mode="linear">(x, "", S)', 13, x="f1,2,3,N,M", S=floats(1, 1, 2, 1.5, 0.5)),
        case('y = Resize<mode="linear", antialias=1, axes=[3,2]>(x, "", S)', 18, **IMAGE, S=floats(2, 0.4)),
        case(
            f'y = Resize<mode="linear", {CROP}>(x, R, "", S)', 13, x="f5,6", R=floats(0.4, -0.2, 1.3, 0.8), S=ints(4, 6)
        ),
        case('y = Upsample<mode="linear">(x, S)', until=9, **IMAGE, S=floats(1, 1, 2, 3)),
    ],
    "nearest-as-gather": [
        case('y = Resize<nearest_mode="ceil">(x, R, S)', 11, x="fN,4,5", R=NONE, S=floats(2, 0.6, 1.7)),
        *(
            case(f'y = Resize<axes=[2,3], keep_aspect_ratio_policy="{p}">(x, "", "", S)', 18, **IMAGE, S=ints(7, 8))
            for p in ("not_larger", "not_smaller")
        ),
        case("y = Upsample(x, S)", until=9, **ROW, S=floats(1, 1, 2)),
    ],
    "resize-by-scales": [case('y = Resize<mode="linear">(x, R, R, S)', 11, x="f1,2,4,3", R=NONE, S=ints(1, 2, 2, 9))],
    "resize-to-sizes": [
        case('y = Resize<mode="linear">(x, R, S)', 11, **IMAGE, R=NONE, S=floats(1, 1, 0.5, 2)),
        case('y = Resize<axes=[2]>(x, "", S)', 18, **IMAGE, S=floats(2)),
    ],
}
INEXACT = {"resize-as-matmuls": NOT_FINITE}
