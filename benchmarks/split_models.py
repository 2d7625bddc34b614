"""Networks with a node that devices have no equal of, at the end, in the middle or at the start."""

import numpy as np
from onnx import TensorProto, helper

from .rebuilt_reports import CHANNELS, SIDE, Graph, case, cnn, conv, residual_block, stack

CLASSES, CELLS = 3, SIDE * SIDE


def backbone(g, image):
    return stack(g, g.Relu(conv(g, image, 3, CHANNELS, 3, 1, strides=[2, 2])), residual_block, 4, None)


def mean_of_chosen(g, rows, keys):
    """Of the rows whose key is over the mean. Their number depends on the values."""
    chosen = g.NonZero(g.Greater(keys, g.ReduceMean(keys, keepdims=1)))
    return g.ReduceMean(g.Gather(rows, g.Reshape(chosen, g.ints(-1)), axis=0), axes=[0], keepdims=1)


@case
def nms_detector():
    """It ends as exports with built-in suppression do: the boxes, scores and classes that are left."""
    g = Graph()
    features = backbone(g, g.input(1, 3, 2 * SIDE, 2 * SIDE))
    scores = g.Sigmoid(g.Reshape(conv(g, features, CHANNELS, CLASSES, 1, 0), g.ints(1, CLASSES, CELLS)))
    sizes = g.Sigmoid(g.Reshape(conv(g, features, CHANNELS, 4, 1, 0), g.ints(1, 4, CELLS)))
    centres = np.tile(np.indices((SIDE, SIDE)).reshape(2, CELLS), (2, 1))
    corners = g.Add(g.Mul(sizes, g.const([[-3], [-3], [3], [3]])), g.const(centres))
    boxes = g.Transpose(corners, perm=[0, 2, 1])
    kept = g.NonMaxSuppression(boxes, scores, g.ints(10), g.const([0.45]), g.const([0.4]))
    classes, cells = (g.Gather(kept, g.const(column, np.int64), axis=1) for column in (1, 2))
    best = g.GatherND(scores, kept)
    model = g.model(g.Gather(g.Squeeze(boxes, g.ints(0)), cells, axis=0), "found", 4)
    model.graph.output.extend(
        [g.info(best, ["found"]), helper.make_tensor_value_info(classes, TensorProto.INT64, ["found"])]
    )
    return {"host": model}


@case
def masked_pooling():
    """Half way, the features are gated by the mean of those cells that a mask picks."""

    def gate(g, x):
        cells = g.Transpose(g.Reshape(x, g.ints(CHANNELS, CELLS)))
        mean = mean_of_chosen(g, cells, g.Reshape(conv(g, x, CHANNELS, 1, 1, 0), g.ints(CELLS)))
        return g.Mul(x, g.Sigmoid(g.Reshape(mean, g.ints(1, CHANNELS, 1, 1))))

    return {"host": cnn(Graph(), gate, depth=6)}


@case
def white_balance():
    """The image first loses the mean colour of its brighter pixels."""
    g = Graph()
    image = g.input(1, 3, 2 * SIDE, 2 * SIDE)
    pixels = g.Transpose(g.Reshape(image, g.ints(3, -1)))
    colour = mean_of_chosen(g, pixels, g.ReduceMean(pixels, axes=[1], keepdims=0))
    features = backbone(g, g.Sub(image, g.Reshape(colour, g.ints(1, 3, 1, 1))))
    return {"host": g.model(conv(g, features, CHANNELS, 2, 1, 0), 1, 2, SIDE, SIDE)}
