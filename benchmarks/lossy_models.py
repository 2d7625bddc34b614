"""Networks that lose their accuracy in int8 or float16 at a few known places."""

import numpy as np

from .rebuilt_reports import CHANNELS, SIDE, Graph, conv

CELLS = SIDE * SIDE


def layers(g, x, count, scope):
    for index in range(count):
        g.enter(f"{scope}{index}")
        x = g.Add(x, g.Tanh(conv(g, x, CHANNELS, CHANNELS, 3, 1)))
    return x


def stem(g):
    return layers(g, conv(g, g.input(1, 3, SIDE, SIDE), 3, CHANNELS, 3, 1), 4, "early")


def head(g, x):
    """Boxes in pixels and scores below 1 share the output, and so one int8 scale. No score survives."""
    g.enter("head")
    boxes = g.Mul(g.Sigmoid(g.Reshape(conv(g, x, CHANNELS, 4, 1, 0), g.ints(1, 4, CELLS))), g.const([640]))
    scores = g.Sigmoid(g.Reshape(conv(g, x, CHANNELS, 6, 1, 0), g.ints(1, 6, CELLS)))
    return g.model(g.Concat(boxes, scores, axis=1), 1, 10, CELLS)


def scaled(g, x, factor, scope):
    """One channel is far larger than the others, until the next layer takes that back."""
    g.enter(scope)
    scales = np.diag([factor] + [1.0] * (CHANNELS - 1))
    x = g.LeakyRelu(g.Conv(x, g.const(scales[..., None, None]), kernel_shape=[1, 1]), alpha=0.5)
    return g.Conv(x, g.const(np.linalg.inv(scales)[..., None, None]), kernel_shape=[1, 1])


def features(g, x):
    return g.model(x, 1, CHANNELS, SIDE, SIDE)


def boxes_and_scores():
    g = Graph()
    return head(g, layers(g, stem(g), 4, "late"))


def outlier_channel():
    g = Graph()
    return features(g, layers(g, scaled(g, stem(g), 300, "outlier"), 4, "late"))


def outlier_and_boxes():
    """Two faults far apart, of which either alone ruins the result."""
    g = Graph()
    return head(g, layers(g, scaled(g, stem(g), 300, "outlier"), 4, "late"))


def large_squares():
    """A normalization whose squares are beyond float16."""
    g = Graph()
    x = stem(g)
    g.enter("norm")
    x = g.Mul(x, g.const([200]))
    x = g.Div(x, g.Sqrt(g.ReduceMean(g.Mul(x, x), axes=[1])))
    return features(g, layers(g, x, 4, "late"))


def outlier_among(count):
    """The outlier channel in a network of about `count` nodes.

    Its blocks stand side by side, since the rounding of hundreds in a row would ruin it without any outlier.
    """
    g = Graph()
    x = conv(g, g.input(1, 3, SIDE, SIDE), 3, CHANNELS, 3, 1)
    ends = [layers(g, x, 3, f"branch{number}_") for number in range(count // 10)]
    ends[len(ends) // 2] = scaled(g, ends[len(ends) // 2], 300, "outlier")
    g.enter("join")
    return g.model(g.Concat(*ends, axis=1), 1, CHANNELS * len(ends), SIDE, SIDE)


def noise(count):
    random = np.random.RandomState(0)
    return [[random.standard_normal((1, 3, SIDE, SIDE)).astype("f4")] for _ in range(count)]
