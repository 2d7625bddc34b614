"""Further models rebuilt from public bug reports, in the form of rebuilt_reports.py.

Usage: python -m benchmarks.more_reports OUTPUT_DIR [CASE ...]
"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from . import device_reports, rebuilt_reports, split_models  # noqa: F401 (they register their cases)
from .rebuilt_reports import (
    CHANNELS,
    SIDE,
    TOKENS,
    WIDTH,
    Graph,
    batch_norm,
    case,
    cnn,
    conv,
    linear,
    models,
    transformer,
    zero_pad,
)

MAP = [1, CHANNELS, SIDE, SIDE]


def body(g, build, inputs=(), shape=MAP):
    """Move the nodes that `build` adds into a subgraph. Their weights stay in the outer graph."""
    start = len(g.nodes)
    results = build()
    nodes, g.nodes[start:] = g.nodes[start:], []
    outputs = [r if not isinstance(r, str) else g.info(r, shape) for r in results]
    return helper.make_graph(nodes, g.name("body"), inputs, outputs)


def scalar(name, kind):
    return helper.make_tensor_value_info(name, kind, [])


def fake_quantize(g, x, scale):
    scale, zero = g.const(scale), g.const(128, np.uint8)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@case
def onnxsim_pad_maxpool():
    """onnxsim/onnxsim#290, 0.6.5: a zero Pad is folded into MaxPool, which matters only for negative values."""

    def pool(g, x):
        return g.MaxPool(zero_pad(g, x, 0, 0, 1, 1), kernel_shape=[2, 2])

    def stem(g, x):
        return g.Add(x, pool(g, g.Sub(conv(g, x, CHANNELS, CHANNELS, 3, 1), g.const(2))))

    g = Graph()
    return models(g.model(pool(g, g.input(1, 1, 1, 1)), 1, 1, 1, 1), cnn, stem)


@case
def ort_save_loop_weight():
    """microsoft/onnxruntime#32474, 1.24.2 and 1.24.4.

    Saving the optimized model with external data writes a body's weight twice.
    """

    def repeat(g, x, step, shape):
        start = len(g.initializers)
        inputs = [scalar("turn", TensorProto.INT64), scalar("go", TensorProto.BOOL), g.info("state", shape)]
        graph = body(g, lambda: [scalar("go", TensorProto.BOOL), step("state")], inputs, shape)
        graph.initializer.extend(g.initializers[start:])
        del g.initializers[start:]
        return g.Loop(g.const(3, np.int64), g.const(True, bool), x, body=graph)

    def refine(g, x):
        return repeat(g, x, lambda t: g.Add(t, g.Tanh(linear(g, t, WIDTH, WIDTH))), [1, TOKENS, WIDTH])

    g = Graph()
    y = repeat(g, g.input(1), lambda t: g.weight(1), [1])
    return models(g.model(y, 1), transformer, refine)


@case
def onnxscript_sibling_batchnorms():
    """microsoft/onnxscript#2680, 0.5.4: two Conv-BatchNormalization pairs on one tensor get the same bias name."""

    def branch(g, x, c):
        return batch_norm(g, g.Conv(x, g.weight(c, c, 1, 1, spread=0.4), kernel_shape=[1, 1]), c)

    def siblings(g, x, c=CHANNELS):
        return g.Add(branch(g, x, c), branch(g, x, c))

    g = Graph(18)
    x = g.input(1, 1, 1, 1)
    first, second = branch(g, x, 1), branch(g, x, 1)
    trigger = g.model(first, 1, 1, 1, 1)
    trigger.graph.output.append(g.info(second, [1, 1, 1, 1]))
    return models(trigger, cnn, siblings, opset=18)


@case
def ort_float16_unnamed():
    """microsoft/onnxruntime#27469 (for #14827), 1.20.1.

    Float16 conversion names its Casts after nodes that have no name.
    """

    def resize(g, x, factor):
        return g.Resize(
            x, "", g.Constant(value=numpy_helper.from_array(np.array([1, 1, factor, factor], "f4"))), mode="nearest"
        )

    def pyramid(g, x):
        coarse = g.Relu(conv(g, resize(g, x, 0.5), CHANNELS, CHANNELS, 3, 1))
        return g.Add(x, resize(g, coarse, 2))

    g = Graph()
    scales = g.input(4)
    result = models(g.model(g.Resize(g.Resize(g.input(1, 1, 1, 1), "", scales), "", scales), *[None] * 4), cnn, pyramid)
    for model in result.values():
        for node in model.graph.node:
            node.ClearField("name")
    return result


@case
def openvino_logsumexp():
    """openvinotoolkit/openvino#35648, 2026.1.0.

    ReduceLogSumExp overflows above 88. The host needs inputs of 0 to 255.
    """

    def normalize(g, x):
        return g.Sub(x, g.ReduceLogSumExp(x, axes=[1]))

    g = Graph()
    return models(g.model(g.ReduceLogSumExp(g.input(1, 2), axes=[1]), 1, 1), cnn, normalize)


@case
def rknn_register_overflow():
    """airockchip/rknn-toolkit2#347, 2.3.2.

    Scaling a [3840, 1, 9, 1] grid overflows a register field. The build returns 0.
    """
    shape = [3840, 1, 9, 1]

    def normalize(g, grid):
        return g.Sub(g.Div(grid, g.const(48)), g.const(1))

    def lookup_grid(g, x):
        offsets = g.Reshape(conv(g, x, CHANNELS, 240, 1, 0), g.ints(*shape))
        g.grid = normalize(g, g.Add(offsets, g.input(*shape)))
        return x

    g, h = Graph(), Graph()
    trigger, host = g.model(normalize(g, g.input(*shape)), *shape), cnn(h, lookup_grid, depth=6)
    host.graph.output.append(h.info(h.grid, shape))
    return {"trigger": trigger, "host": host, "control": cnn(Graph(), None, depth=6)}


@case
def ort_quantize_empty_slice():
    """microsoft/onnxruntime#23600, 1.20.1: calibration cannot take the range of an empty tensor."""

    def rest(g, x, n):
        return g.Slice(x, g.ints(n), g.ints(2**31), g.ints(-1))

    def rotate_all(g, x):
        return g.Concat(g.Mul(x, g.weight(WIDTH, mean=1)), rest(g, x, WIDTH), axis=-1)

    g = Graph()
    return models(g.model(g.Relu(g.input(1, 0)), 1, 0), transformer, rotate_all)


@case
def ort_quantized_resize():
    """microsoft/onnxruntime#28448, 1.24.2: a linear Resize between quantizers truncates, and is off by one step."""

    def up(g, x, scale, *sizes):
        return fake_quantize(g, g.Resize(fake_quantize(g, x, scale), "", "", g.ints(*sizes), mode="linear"), scale)

    def up_down(g, x):
        return conv(g, up(g, x, 0.05, 1, CHANNELS, 2 * SIDE, 2 * SIDE), CHANNELS, CHANNELS, 3, 1, strides=[2, 2])

    g = Graph()
    g.inputs.append(helper.make_tensor_value_info("codes", TensorProto.INT8, [1, 1, 1, 8]))
    scale, zero = g.const(1), g.const(0, np.int8)
    y = g.Resize(g.DequantizeLinear("codes", scale, zero), "", "", g.ints(1, 1, 1, 16), mode="linear")
    trigger = g.model(g.QuantizeLinear(y, scale, zero), 1, 1, 1, 16)
    trigger.graph.output[0].type.tensor_type.elem_type = TensorProto.INT8
    return models(trigger, cnn, up_down)


def main(folder, *names):
    """It builds the cases of rebuilt_reports.py, device_reports.py and split_models.py too."""
    rebuilt_reports.main(folder, *names)
    if not names or "openvino_logsumexp" in names:
        pixels = np.random.RandomState(0).randint(0, 256, (1, 3, 2 * SIDE, 2 * SIDE))
        np.save(Path(folder, "openvino_logsumexp/host.npy"), pixels.astype("f4"))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
