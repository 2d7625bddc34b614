"""Small models on which each rewrite applies."""

import numpy as np
import onnx
from models import parse
from onnx import numpy_helper

from bisect_onnx.model.running.runtime import open_session

OPSETS = (9, 11, 13, 18, 21)
ELEMENTS = {"f": np.float32, "h": np.float16, "i": np.int64, "b": np.bool_}


def case(text, since=9, until=99, **operands):
    """Operands in upper case are constants. One is "f2,3" for random values of a type and shape, or a function of
    the random generator, or the value itself. In the text and in shapes, N and M are random sizes."""
    return text, since, until, operands


def pick(*choices):
    return lambda rng: choices[rng.integers(len(choices))]


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def positive(*shape):
    return lambda rng: rng.uniform(0.1, 3, shape).astype(np.float32)


def codes(*shape):
    return lambda rng: rng.integers(0, 256, shape, np.uint8)


ZEROS = np.int8([-3, 0, 5, 100])
X, IMAGE, ROW = {"x": "f2,N,M"}, {"x": "f1,4,6,N"}, {"x": "f1,4,9"}
NONE, WITH_NAN = floats(), floats(1, np.nan, -np.inf, 0)
CASES = {
    "sub-as-add": [case("y = Sub(x, z)", **X, z="fM")],
    "div-as-mul": [case("y = Div(x, W)", **X, W="fM"), case("y = Div(x, z)", **X, z="fN,1")],
    "reciprocal-as-div": [case("y = Reciprocal(x)", **X)],
    "neg-as-mul": [case("y = Neg(x)", **X), case("y = Neg(x)", x="i3")],
    "pow-as-products": [case("y = Pow(x, P)", x=positive(2, 3), P=np.float32(p)) for p in (0.5, -0.5, 1, 3, -2)],
    "in-pairs": [case(f"y = {op}(x, z, x)", **X, z="fM") for op in ("Sum", "Mean", "Max", "Min")][::2]
    + [case(f"y = {op}(x, z, x)", **X, z="f2,N,M") for op in ("Mean", "Min")],
    "bound-as-clip": [case(f"y = {op}(B, x)", x=floats(-np.inf, -3, 3, np.inf), B="f") for op in ("Max", "Min")],
    "bound-as-relu": [case(f"y = {op}(x, z)", **X, z="f2,N,M") for op in ("Max", "Min")],
    "clip-as-bounds": [
        case("y = Clip(x, L, H)", 11, **X, L=np.float32(-1), H=np.float32(0.5)),
        case("y = Clip<min=0.0>(x)", until=9, **X),
    ],
    "abs-as-max": [case("y = Abs(x)", **X)],
    "relu-as-max": [case("y = Relu(x)", **X)],
    "leaky-as-relus": [case("y = LeakyRelu<alpha=1.5>(x)", **X), case("y = PRelu(x, S)", **X, S="fN,1")],
    "hard-gate-as-clip": [case("y = HardSigmoid<beta=0.3>(x)", **X), case("y = HardSwish(x)", 14, **X)],
    "gelu-by-formula": [
        *(case(f'y = Gelu<approximate="{form}">(x)', 20, **X) for form in ("none", "tanh")),
        *(case(f"y = com.microsoft.{op}(x)", 13, 13, **X) for op in ("Gelu", "QuickGelu", "FastGelu")),
        case("y = com.microsoft.BiasGelu(x, B)", 13, 13, **X, B="fM"),
    ],
    "softplus-by-formula": [case("y = Softplus(x)", x=floats(-200, -1, 2, 200)), case("y = Mish(x)", 18, **X)],
    "tanh-as-sigmoid": [case("y = Tanh(x)", **X)],
    "tanh-by-formula": [case("y = Tanh(x)", **X)],
    "sigmoid-as-tanh": [case("y = Sigmoid(x)", **X)],
    "isnan-as-inequality": [case("y = IsNaN(x)", 11, x=WITH_NAN)],
    "isnan-as-bound": [case("y = IsNaN(x)", 13, x=WITH_NAN)],
    "isnan-as-unordered": [case("y = IsNaN(x)", x=WITH_NAN)],
    "comparison-as-two": [
        case(f"y = {op}OrEqual(x, z)", 13, x=WITH_NAN, z=floats(1, 1, 0, -1)) for op in ("Less", "Greater")
    ],
    "where-decided": [case("y = Where(C, x, z)", C=pick(np.array([True]), np.array([False])), **X, z="f2,N,M")],
    "where-as-products": [case("y = Where(c, x, W)", c="bN,M", **X, W="f")],
    "without-nan-guard": [case("n = IsNaN(x) y = Where(n, Z, x)", **X, Z="f")],
    "batch-norm-as-affine": [
        case("y = BatchNormalization<epsilon=0.1>(x, S, B, U, V)", x=x, S=f"f{c}", B=f"f{c}", U=f"f{c}", V=positive(c))
        for x, c in (("f2,4,N,M", 4), ("f3,4", 4), ("f5", 1))
    ],
    "layer-norm-by-formula": [
        case("y = LayerNormalization(x, S, B)", 17, **X, S="fM", B="fM"),
        case("y = LayerNormalization<axis=1>(x, S)", 17, **X, S="fN,M"),
    ],
    "instance-norm-by-formula": [case("y = InstanceNormalization(x, S, B)", **IMAGE, S="f4", B="f4")],
    "lp-norm-by-formula": [case(f"y = LpNormalization<p={p}>(x)", x=np.float32([[0, 0], [3, -4]])) for p in (1, 2)],
    "softmax-by-formula": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
    "softmax-over-rows": [case("y = Softmax<axis=1>(x)", **X), case("y = LogSoftmax(x)", **X)],
    "log-sum-exp-by-formula": [
        case("y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", until=13, x=np.float32([[200, 199], [-301, -300]])),
        case("y = ReduceLogSumExp(x, A)", 18, **X, A=ints(-1, 0)),
    ],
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
    "reduction-as-sum": [
        *(case(f"y = Reduce{op}<axes=[1], keepdims=0>(x)", until=13, **X) for op in ("Mean", "L1", "L2", "SumSquare")),
        case("y = ReduceLogSum(x)", x=positive(2, 3)),
        case("y = ReduceMean(x, A)", 18, **X, A=ints(-1, 0)),
    ],
    "sum-as-mean": [case("y = ReduceSum(x, A)", 13, **X, A=ints(-1)), case("y = ReduceSum<keepdims=0>(x)", **X)],
    "min-as-max": [case("y = ReduceMin<axes=[1]>(x)", until=13, **X), case("y = ReduceMin(x)", **X)],
    "reduction-keeping-dims": [case("y = ReduceSum<keepdims=0>(x, A)", 13, **X, A=ints(-1, 0))],
    "global-pool-as-reduction": [case("y = GlobalMaxPool(x)", **ROW), case("y = GlobalAveragePool(x)", **IMAGE)],
    "cumsum-as-matmul": [
        case(f"y = CumSum<exclusive={e}, reverse={r}>(x, A)", 11, **X, A=pick(np.int64(1), np.int64(-1)))
        for e, r in ((0, 0), (1, 1), (0, 1))
    ],
    "gemm-as-matmul": [
        case("y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, W, B)", x="fN,M", W="f3,M", B="f3"),
        case("y = Gemm<transA=1>(x, z)", 11, x="fN,M", z="fN,2"),
    ],
    "matmul-in-two-dims": [case("y = MatMul(x, W)", **X, W="fM,3"), case("y = MatMul(x, W)", x="fM", W="fM,3")],
    "matmul-in-halves": [case("y = MatMul(x, z)", **X, z="fM,3")],
    "matmul-as-sum": [case("y = MatMul(x, z)", **X, z=z) for z in ("fM,3", "f3,1,M,2")],
    "einsum-as-matmul": [
        case('y = Einsum<equation="bij,kbj->kib">(x, z)', 13, **X, z="f3,2,M"),
        case('y = Einsum<equation="i,j->ij">(x, z)', 13, x="fN", z="fM"),
    ],
    "padding-apart": [
        case("y = Conv<pads=[1,0,2,1], strides=[2,1]>(x, W)", **IMAGE, W="f2,4,2,2"),
        case("y = AveragePool<kernel_shape=[3], pads=[1,2], count_include_pad=1>(x)", **ROW),
    ],
    "explicit-padding": [
        *(
            case(f'y = Conv<auto_pad="{m}", strides=[2,1]>(x, W)', **IMAGE, W="f2,4,3,2")
            for m in ("SAME_LOWER", "VALID")
        ),
        case('y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2]>(x)', **ROW),
    ],
    "conv-without-dilation": [
        case("y = Conv<dilations=[2,1], pads=[1,1,1,1]>(x, W, B)", **IMAGE, W="f2,4,3,2", B="f2")
    ],
    "conv-by-group": [case("y = Conv<group=2>(x, W, B)", **IMAGE, W="f6,2,2,2", B="f6")],
    "in-two-spatial-dims": [
        case("y = Conv<pads=[1,2], strides=[2]>(x, W, B)", **ROW, W="f2,4,3", B="f2"),
        case("y = ConvTranspose<strides=[2], output_padding=[1]>(x, W)", **ROW, W="f4,2,3"),
        case("y = MaxPool<kernel_shape=[2]>(x)", **ROW),
    ],
    "average-pool-as-conv": [
        case(f"y = AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], count_include_pad={n}>(x)", **IMAGE) for n in (0, 1)
    ],
    "bias-apart": [case(f"y = {op}(x, W, B)", **IMAGE, W="f4,4,2,2", B="f4") for op in ("Conv", "ConvTranspose")],
    "resize-as-matmuls": [
        *(
            case(f'y = Resize<mode="{m}", coordinate_transformation_mode="{t}">(x, R, S)', 11, **IMAGE, R=NONE, S=S)
            for m, t in (("cubic", "half_pixel"), ("linear", "align_corners"), ("nearest", "asymmetric"))
            for S in [pick(floats(1, 1, 2, 2), floats(1, 1, 0.7, 1.6))]
        ),
        case('y = Resize<mode="cubic">(x, "", "", S)', 13, **IMAGE, S=ints(1, 4, 9, 3)),
    ],
    "as-plain-reshape": [
        case("y = Flatten(x)", **X),
        case("y = Reshape(x, S)", **X, S=ints(0, -1)),
        case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2"),
    ],
    "expand-as-mul": [case("y = Expand(x, S)", x="fN,1", S=pick(ints(2, 1, 3), ints(1)))],
    "expand-as-tile": [case("y = Expand(x, S)", x="fN,1", S=ints(2, 1, 3))],
    "tile-as-concat": [case("y = Tile(x, R)", **X, R=ints(2, 1, 3))],
    "split-as-slices": [
        case("a, b = Split<axis=-1>(x, S) y = Concat<axis=2>(b, a)", 13, **ROW, S=ints(2, 7)),
        case("a, b = Split<axis=1>(x) y = Sub(a, b)", until=13, **ROW),
    ],
    "concat-in-pairs": [case("y = Concat<axis=1>(x, z, x)", **X, z="f2,1,M")],
    "concat-without-empty": [case(f"y = Concat<axis=1>({names})", **X, z="f2,0,M") for names in ("x, z", "x, z, x")],
    "gather-as-slices": [case("y = Gather<axis=1>(x, I)", **X, I=i) for i in (np.int64(-1), ints(1, 0, -1))],
    "gather-from-longer-table": [case("y = Gather(T, i)", T="f8,3", i="i1,N")],
    "cast-as-lookup": [case("f = Flatten<axis=0>(i) y = Cast<to=1>(f)", i="i2,N")],
    "one-hot-product-as-gather": [
        case(
            "c = Reshape(i, S) e = Expand(c, E) q = Equal(e, K) h = Cast<to=1>(q) y = MatMul(h, T)",
            i="i1,5",
            S=ints(1, 5, 1),
            E=ints(1, 5, 8),
            K=np.arange(8),
            T="f8,3",
        )
    ],
    "pad-as-concat": [
        *(case(f'y = Pad<mode="{m}">(x, P)', 11, **ROW, P=ints(0, 1, 2, 0, 0, 3)) for m in ("reflect", "edge")),
        case("y = Pad(x, P, V)", 11, **X, P=ints(0, 1, 2, 1, 0, 3), V="f"),
        case("y = Pad<pads=[0,1,2,1,0,3], value=2.0>(x)", until=9, **X),
    ],
    "blocks-as-transpose": [
        case("y = SpaceToDepth<blocksize=2>(x)", x="f1,3,4,6"),
        *(case(f'y = DepthToSpace<blocksize=2, mode="{m}">(x)', 11, x="f1,8,N,M") for m in ("DCR", "CRD")),
    ],
    "transpose-in-fewer-dims": [
        case("y = Transpose<perm=[3,4,1,0,2]>(x)", x="f2,1,3,N,M"),
        case("y = Transpose(x)", x="f1,N"),
    ],
    "trilu-as-mul": [case(f"y = Trilu<upper={u}>(x, K)", 14, **X, K=pick(np.int64(-1), np.int64(1))) for u in (0, 1)],
    "dropout-as-identity": [case("y = Dropout(x)", **X)],
    "fold": [case("w = Transpose(W) y = Add(x, w)", x="fN,M", W="fM,N")],
    "fold-operands": [case("s = Shape(z) y = Reshape(x, s)", x="f2,3", z="f3,2")],
    "write-defaults": [case("y = Conv(x, W)", **IMAGE, W="f2,4,2,2"), case("y = Transpose(x)", **X)],
    "drop-defaults": [case("y = ReduceSum<keepdims=1, noop_with_empty_axes=1>(x, A)", 13, **X, A=ints(1))],
    "positive-axis": [case(f"y = {op}<axis=-2>(x)", 11, **X) for op in ("Softmax", "Flatten")],
    "equal-ranks": [case("y = Sub(W, x)", **X, W="f"), case("y = Div(x, z)", **X, z="fM")],
    "equal-shapes": [case("y = Sub(x, z)", x="fN,1", z="fM")],
    "swap-operands": [case("y = Mul(x, z)", **X, z="fM")],
    "in-float32": [case("y = Mul(x, W)", x="h2,N", W="h")],
    "function-body": [case("y = Elu<alpha=0.5>(x)", 18, **X), case("y = LogSoftmax(x)", 13, **X)],
    "barrier-after": [case("y = Relu(x)", **X)],
    "barrier-before": [case("y = Sub(x, z)", **X, z="fM")],
    "firm-barrier-before": [case("y = Sub(x, z)", x="f2,4", z=floats(-np.inf, -1, 0, 2))],
    "extra-output": [case("r = Relu(x) y = Neg(r)", **X)],
}


def build(text, opset, operands, seed, ir=8):
    rng, values = np.random.default_rng(seed), {}
    sizes = {"N": rng.integers(2, 6), "M": rng.integers(2, 6)}
    for name, spec in operands.items():
        if isinstance(spec, str):
            shape = [int(sizes.get(size, size)) for size in spec[1:].split(",") if size]
            made = rng.normal(0, 2, shape) if spec[0] in "fh" else rng.integers(0, 2 if spec[0] == "b" else 8, shape)
            values[name] = np.asarray(made, ELEMENTS[spec[0]])
        else:
            values[name] = np.asarray(spec(rng) if callable(spec) else spec)
    model = parse(f"g () => (y) {{ {text} }}", opset, ir, **({"com_microsoft": 1} if "microsoft" in text else {}))
    for name, value in values.items():
        tensor = numpy_helper.from_array(value, name)
        model.graph.initializer.extend([tensor] * name.isupper())
        if not name.isupper() or ir < 4:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, value.shape))
    feeds = {name: value for name, value in values.items() if not name.isupper()}
    result = numpy_helper.from_array(run(model, feeds))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(result.data_type, result.dims))
    return model, feeds


def run(model, feeds):
    return open_session(model.SerializeToString()).run(["y"], feeds)[0]
