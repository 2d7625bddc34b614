"""Random valid models for property tests, with weights, shape operands, bodies and functions."""

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import TensorProto, helper

from benchmarks.rebuilt_reports import Graph, batch_norm, conv, layer_norm, zero_pad

C, SIDE = 4, 6  # every block takes and gives [1, C, SIDE, SIDE]
SHAPE = (1, C, SIDE, SIDE)
BLOCKS = {}


def block(function):
    BLOCKS[function.__name__] = function


def body(g, name, build, inputs=(), outputs=()):
    """The graph of the nodes that `build` adds. `outputs` has the type and shape of each of its results."""
    start = len(g.nodes)
    results = build()
    nodes, g.nodes[start:] = g.nodes[start:], []
    declared = [helper.make_tensor_value_info(result, *kind) for result, kind in zip(results, outputs, strict=True)]
    return helper.make_graph(nodes, g.name(name), [helper.make_tensor_value_info(*value) for value in inputs], declared)


@block
def activation(g, x, skip):
    return g.Clip(g.LeakyRelu(x, alpha=0.3), "", g.const(6))


@block
def residual(g, x, skip):
    return g.Mul(g.Add(x, skip), g.weight(C, 1, 1))


@block
def convolution(g, x, skip):
    return batch_norm(g, conv(g, x, C, C, 3, 1), C)


@block
def depthwise(g, x, skip):
    y = g.Conv(x, g.weight(C, 1, 3, 3), group=C, pads=[1] * 4, strides=[2, 2])
    return g.ConvTranspose(y, g.weight(C, C, 2, 2), g.weight(C), strides=[2, 2])


@block
def branches(g, x, skip):
    first, second = g.Split(x, g.ints(1, C - 1), axis=1, outputs=2)
    joined = g.Concat(second, g.Sigmoid(first), skip, axis=1)
    return g.Slice(joined, g.ints(2), g.ints(2 + C), g.ints(1))


@block
def pyramid(g, x, skip):
    small = g.MaxPool(zero_pad(g, x, 1, 1, 0, 0), kernel_shape=[3, 3], strides=[2, 2])
    return g.Resize(small, "", "", g.ints(*SHAPE), mode="linear")


@block
def attention(g, x, skip):
    rows = layer_norm(g, g.Transpose(g.Reshape(x, g.ints(0, C, -1)), perm=[0, 2, 1]), C)
    mixed = g.Transpose(g.Softmax(g.MatMul(rows, g.weight(C, C)), axis=-1), perm=[0, 2, 1])
    return g.Reshape(mixed, g.Shape(x))


@block
def gate(g, x, skip):
    weights = g.Gemm(g.ReduceMean(x, axes=[2, 3], keepdims=0), g.weight(C, C), g.weight(C), transB=1)
    return g.Mul(x, g.Unsqueeze(weights, g.ints(2, 3)))


@block
def recurrent(g, x, skip):
    steps = g.Reshape(x, g.ints(C * SIDE, 1, SIDE))
    weights = g.weight(1, 4 * SIDE, SIDE), g.weight(1, 4 * SIDE, SIDE), g.weight(1, 8 * SIDE)
    return g.Reshape(g.LSTM(steps, *weights, hidden_size=SIDE, outputs=2)[0], g.ints(*SHAPE))


@block
def quantized(g, x, skip):
    scale, zero = g.weight(C, mean=0.2), g.const([3] * C, np.int8)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@block
def lookup(g, x, skip):
    order = g.Gather(x, g.ints(*reversed(range(C))), axis=1)
    return g.Where(g.Greater(order, skip), order, g.Cast(g.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT))


@block
def choice(g, x, skip):
    result = [(TensorProto.FLOAT, None)]
    condition = g.Greater(g.ReduceMax(x, keepdims=0), g.const(0))
    first = body(g, "then", lambda: [g.Abs(g.Sub(x, g.weight(SIDE)))], outputs=result)
    return g.If(condition, then_branch=first, else_branch=body(g, "else", lambda: [g.Neg(skip)], outputs=result))


@block
def loop(g, x, skip):
    count, going, state = (g.name(name) for name in ("count", "going", "state"))
    kinds = [(TensorProto.BOOL, ()), (TensorProto.FLOAT, SHAPE)]
    inputs = [(count, TensorProto.INT64, ()), (going, *kinds[0]), (state, *kinds[1])]
    step = body(g, "step", lambda: [g.Identity(going), g.Tanh(g.Add(state, skip))], inputs, kinds)
    return g.Loop(g.const(2, np.int64), "", x, body=step)


@block
def call(g, x, skip):
    g.opsets["layers"] = 1
    return g.Swish(x, domain="layers", slope=0.5)


SWISH = """<domain: "layers", opset_import: ["": 17]>
Swish <slope> (x) => (y) { [swish_gate] s = HardSigmoid <alpha: float = @slope> (x) [swish_product] y = Mul(x, s) }"""


def build(names, dynamic=False):
    g = Graph()
    results = [g.input("batch" if dynamic else 1, *SHAPE[1:])]
    for index, name in enumerate(names):
        g.enter(f"block{index}")
        results.append(BLOCKS[name](g, results[-1], results[index // 2]))
    model = g.model(results[-1], "batch" if dynamic else 1, *SHAPE[1:])
    model.functions.extend([onnx.parser.parse_function(SWISH)] * ("call" in names))
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def generated_models(most_blocks, without=()):
    names = st.sampled_from([name for name in BLOCKS if name not in without])
    return st.builds(build, st.lists(names, min_size=1, max_size=most_blocks), st.booleans())
