"""Failures of converters for devices, in the form of rebuilt_reports.py. `more_reports.py` builds them too."""

from functools import partial

import numpy as np
import onnx
from onnx import helper

from . import rebuilt_reports
from .rebuilt_reports import (
    CHANNELS,
    SIDE,
    TOKENS,
    WIDTH,
    Graph,
    case,
    conv,
    encoder_block,
    layer_norm,
    linear,
    models,
    stack,
)

MAP = [1, CHANNELS, SIDE, SIDE]
cnn, transformer = partial(rebuilt_reports.cnn, depth=8), partial(rebuilt_reports.transformer, depth=2)


@case
def rknn_video_pool():
    """airockchip/rknn-toolkit2#310: a skeleton-action network with 3-D convolutions and pooling."""

    def pool(g, x):
        return g.MaxPool(x, kernel_shape=[1, 3, 3], pads=[0, 1, 1, 0, 1, 1])

    def clip(g, x):
        frames = g.Reshape(x, g.ints(1, 4, 4, SIDE, SIDE))
        frames = g.Relu(
            g.Conv(
                frames,
                g.weight(4, 4, 3, 1, 1, spread=0.5),
                g.weight(4),
                kernel_shape=[3, 1, 1],
                pads=[1, 0, 0, 1, 0, 0],
            )
        )
        return g.Add(x, g.Reshape(pool(g, frames), g.ints(*MAP)))

    g = Graph()
    return models(g.model(pool(g, g.input(1, 1, 2, 3, 3)), 1, 1, 2, 3, 3), cnn, clip)


@case
def rknn_unknown_target():
    """airockchip/rknn-toolkit2#353, 2.3.2: the build succeeds, and logs an error line that names no node."""

    def encoder(g, product):
        x = stack(
            g, g.Add(linear(g, g.input(1, TOKENS, 8), 8, WIDTH), g.weight(1, TOKENS, WIDTH)), encoder_block, 2, None
        )
        return g.model(product(g, layer_norm(g, x, WIDTH), g.weight(WIDTH, 10, spread=0.3)), 1, TOKENS, 10)

    def plain(g, x, w):
        return g.Add(g.MatMul(x, w), g.const([0.1] * 10))

    def summed(g, x, w):
        return g.Add(g.ReduceSum(g.Mul(g.Unsqueeze(x, g.ints(3)), w), g.ints(2), keepdims=0), g.const([0.1] * 10))

    g = Graph()
    trigger = g.model(g.MatMul(g.input(1, 1, 1), g.const([[-1]])), 1, 1, 1)
    return {"trigger": trigger, "host": encoder(Graph(), plain), "control": encoder(Graph(), summed)}


@case
def trt_large_topk():
    """NVIDIA/TensorRT#4390 and #4244: TopK with K above 3840."""

    def best(g, x):
        return g.TopK(x, g.ints(4000), axis=1, outputs=2)[0]

    def proposals(g, x):
        scores = g.Reshape(conv(g, x, CHANNELS, 32, 1, 0), g.ints(1, 32 * SIDE * SIDE))
        return g.Mul(x, g.Reshape(g.Sigmoid(linear(g, best(g, scores), 4000, CHANNELS)), g.ints(1, CHANNELS, 1, 1)))

    g = Graph()
    return models(g.model(best(g, g.input(1, 4000)), 1, 4000), cnn, proposals)


@case
def mnn_isnan():
    """alibaba/MNN#4153, 3.4: the guard against NaN that torch puts after the Softmax of attention."""

    def guarded(g, x):
        weights = g.Softmax(g.MatMul(linear(g, x, WIDTH, WIDTH), g.Transpose(x, perm=[0, 2, 1])), axis=-1)
        return g.Add(x, g.MatMul(g.Where(g.IsNaN(weights), g.const([0]), weights), x))

    g = Graph(18)
    trigger = g.model(g.IsNaN(g.input(1)), 1)
    trigger.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.BOOL
    return models(trigger, transformer, guarded, opset=18)


@case
def mnn_fused_norm():
    """alibaba/MNN#4071 and #3928: onnxruntime's own operator for a residual and an RMS norm, in a language model."""

    def norm(g, x, skip, n):
        g.opsets["com.microsoft"] = 1
        return g.SkipSimplifiedLayerNormalization(x, skip, g.weight(n, mean=1), epsilon=1e-5, domain="com.microsoft")

    g = Graph()
    trigger = g.model(norm(g, g.input(1, 1, 2), g.input(1, 1, 2), 2), 1, 1, 2)
    return models(trigger, transformer, lambda g, x: norm(g, linear(g, x, WIDTH, WIDTH), x, WIDTH))


@case
def ncnn_topk():
    """Tencent/ncnn#6377: the TopK in the head of a detector that needs no NMS. Its indices choose the boxes."""

    def select(g, x):
        scores, boxes = (g.Reshape(conv(g, x, CHANNELS, 1, 1, 0), g.ints(1, SIDE * SIDE)) for _ in range(2))
        best, where = g.TopK(scores, g.ints(8), axis=-1, outputs=2)
        chosen = g.Concat(best, g.GatherElements(boxes, where, axis=1), axis=1)
        return g.Mul(x, g.Reshape(g.Sigmoid(linear(g, chosen, 16, CHANNELS)), g.ints(1, CHANNELS, 1, 1)))

    g = Graph()
    best, where = g.TopK(g.input(1, 4), g.ints(2), axis=-1, outputs=2)
    trigger = g.model(best, 1, 2)
    trigger.graph.output.append(helper.make_tensor_value_info(where, onnx.TensorProto.INT64, [1, 2]))
    return models(trigger, cnn, select)


@case
def opencv_unsqueeze_axes():
    """opencv/opencv#26919, 4.12: an Unsqueeze with several axes, from the decoder of RT-DETR."""

    def gate(g, x):
        return g.Mul(
            x, g.Unsqueeze(g.Sigmoid(linear(g, g.Flatten(g.GlobalAveragePool(x)), CHANNELS, CHANNELS)), g.ints(2, 3))
        )

    g = Graph()
    return models(g.model(g.Unsqueeze(g.input(1, 2), g.ints(2, 3)), 1, 2, 1, 1), cnn, gate)


@case
def openvino_deform_conv():
    """openvinotoolkit/openvino#24635: DeformConv of opset 19."""

    def deform(g, x, offsets, c):
        return g.DeformConv(x, g.weight(c, c, 3, 3), offsets, kernel_shape=[3, 3], pads=[1, 1, 1, 1])

    g = Graph(19)
    trigger = g.model(deform(g, g.input(1, 1, 2, 2), g.input(1, 18, 2, 2), 1), 1, 1, 2, 2)
    return models(trigger, cnn, lambda g, x: g.Add(x, deform(g, x, conv(g, x, CHANNELS, 18, 3, 1), CHANNELS)), opset=19)


@case
def tvm_computed_k():
    """apache/tvm#19965: a TopK whose K is the smaller of a limit and a size, as in the proposals of Faster R-CNN."""

    def best(g, x, limit):
        k = g.ReduceMin(g.Concat(g.Gather(g.Shape(x), g.ints(1)), g.ints(limit), axis=0), keepdims=1)
        return g.TopK(x, k, axis=1, outputs=2)[0]

    def proposals(g, x):
        scores = g.Reshape(conv(g, x, CHANNELS, 1, 1, 0), g.ints(1, SIDE * SIDE))
        return g.Mul(x, g.Reshape(g.Sigmoid(linear(g, best(g, scores, 20), 20, CHANNELS)), g.ints(1, CHANNELS, 1, 1)))

    g = Graph(12)
    trigger = g.model(g.TopK(g.input(1, 4), g.input(1), axis=1, outputs=2)[0], 1, "k")
    trigger.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    return models(trigger, cnn, proposals, opset=12)


@case
def iree_qlinear_add():
    """iree-org/iree#22056: the QLinearAdd that onnxruntime's quantizer writes. Its result has no declared type."""

    def add(g, a, b, quantize):
        g.opsets["com.microsoft"] = 1
        scale, zero = g.const(0.05), g.const(0, np.int8)
        a, b = (g.QuantizeLinear(t, scale, zero) if quantize else t for t in (a, b))
        return g.DequantizeLinear(
            g.QLinearAdd(a, scale, zero, b, scale, zero, scale, zero, domain="com.microsoft"), scale, zero
        )

    g = Graph()
    x = g.input(2)
    trigger = g.model(add(g, x, x, False), 2)
    trigger.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT8
    return models(trigger, cnn, lambda g, x: add(g, x, conv(g, x, CHANNELS, CHANNELS, 3, 1), True))


@case
def mnn_einsum_weighted_sum():
    """alibaba/MNN#4251, MNN 3.4.1: Einsum `i,i...->...`."""

    def weighted_sum(g, x):
        branches = [g.Unsqueeze(t, g.ints(0)) for t in (x, conv(g, x, CHANNELS, CHANNELS, 3, 1))]
        return g.Einsum(g.weight(2, mean=0.5), g.Concat(*branches, axis=0), equation="i,i...->...")

    g = Graph(16)
    y = g.Einsum(g.weight(2, mean=0.5), g.input(2, 1, 2, 2, 2), equation="i,i...->...")
    return models(g.model(y, 1, 2, 2, 2), rebuilt_reports.cnn, weighted_sum, opset=16)


@case
def ort_identity_transpose_gemm():
    """microsoft/onnxruntime#32228, 1.27.0: Transpose with perm [0, 1] is fused as a real one."""

    def layer(g, x, n=WIDTH):
        return linear(g, g.Transpose(x, perm=[0, 1]), n, n)

    def flat_layer(g, x):
        y = layer(g, g.Tanh(g.Reshape(x, g.ints(TOKENS, WIDTH))))
        return g.Add(x, g.Reshape(g.Relu(y), g.ints(1, TOKENS, WIDTH)))

    g = Graph()
    return models(g.model(layer(g, g.input(2, 4), 4), 2, 4), rebuilt_reports.transformer, flat_layer)


@case
def mnn_lstm_outputs():
    """An LSTM as torch exports it where the last states go unused: without the optional outputs Y_h and Y_c."""

    def lstm(g, x, n):
        return g.LSTM(x, g.weight(1, 4 * n, n), g.weight(1, 4 * n, n), g.weight(1, 8 * n), hidden_size=n)

    def recur(g, x):
        steps = lstm(g, g.Transpose(x, perm=[1, 0, 2]), WIDTH)
        return g.Add(x, g.Reshape(steps, g.ints(1, TOKENS, WIDTH)))

    g = Graph()
    return models(g.model(lstm(g, g.input(2, 1, 2), 2), 2, 1, 1, 2), transformer, recur)
