"""Normalizations and Softmax as other operators."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .formulas import as_type

MOST_WEIGHTS = 1 << 24
DEFAULT_EPSILON, MEAN_VARIANCE_EPSILON = 1e-5, 1e-9  # as onnx defines the operators


def _widened(g: Site) -> str:
    """The operand in float32 at least, as the operators compute. In float16, 256 squared is infinite."""
    return g.cast(g.x, np.float32) if g.dtype(g.x).itemsize < 4 else g.x


def _moments(g: Site, axes: list[int]) -> tuple[str, str, str]:
    """The operand less its mean, the mean, and the variance."""
    x = _widened(g)
    centred = g.Sub(x, mean := g.along("ReduceMean", x, axes))
    return centred, mean, g.along("ReduceMean", g.Mul(centred, centred), axes)


def _deviation(g: Site, variance: str) -> str:
    return g.Sqrt(g.Add(variance, g.get("epsilon", DEFAULT_EPSILON)))


def _quotient(g: Site, centred: str, deviation: str) -> str:
    return as_type(g, g.Div(centred, deviation), g.dtype(g.x))


def _last_axes(g: Site) -> list[int]:
    axis = g.get("axis", -1)
    return list(range(axis if axis < 0 else axis - g.rank(g.x), 0))


def per_channel(g: Site, vector: str) -> str:
    return g.reshape(vector, [-1] + [1] * max(0, g.rank(g.x) - 2))


def _scaled_per_channel(g: Site, standard: str) -> str:
    scale, bias = (per_channel(g, as_type(g, name, g.dtype(g.x))) for name in g.inputs[1:3])
    return g.Add(g.Mul(standard, scale), bias)


@rule("BatchNormalization")
def batch_norm_as_affine(g: Site) -> str:
    """Write it as Mul and Add."""
    need(not g.get("training_mode") and g.get("spatial", 1) and len(g.node.output) == 1)
    x, scale, bias, mean, variance = g.inputs
    factor = g.Div(scale, g.Sqrt(g.Add(variance, g.get("epsilon"))))
    return g.Add(g.Mul(x, per_channel(g, factor)), per_channel(g, g.Sub(bias, g.Mul(mean, factor))))


@rule("BatchNormalization")
def training_batch_norm_by_formula(g: Site) -> list[str]:
    """Compute the statistics of the batch with ReduceMean."""
    need(g.get("training_mode"))
    centred, mean, variance = _moments(g, [0, *range(2, g.rank(g.x))])
    results = [_scaled_per_channel(g, _quotient(g, centred, _deviation(g, variance)))]
    for running, current in zip(g.inputs[3:], (mean, variance), strict=True):
        current = as_type(g, g.reshape(current, [-1]), g.dtype(running))
        results.append(g.Add(g.Mul(running, g.get("momentum")), g.Mul(current, 1 - g.get("momentum"))))
    return results


@rule("LayerNormalization")
def layer_norm_by_formula(g: Site) -> list[str]:
    """Write it with ReduceMean."""
    centred, mean, variance = _moments(g, _last_axes(g))
    scaled = g.Mul(_quotient(g, centred, deviation := _deviation(g, variance)), g.inputs[1])
    results = [g.Add(scaled, g.inputs[2]) if g.operand(2) else scaled]
    if any(g.node.output[1:]):
        results += [as_type(g, statistic, np.float32) for statistic in (mean, g.Div(1, deviation))]
    return results


@rule("RMSNormalization", "SimplifiedLayerNormalization")  # the second is onnxruntime's name
def rms_norm_by_formula(g: Site) -> str:
    """Divide by the root of the mean square."""
    x = _widened(g)
    standard = g.Div(x, _deviation(g, g.along("ReduceMean", g.Mul(x, x), _last_axes(g))))
    return g.Mul(as_type(g, standard, g.dtype(g.inputs[1])), g.inputs[1])


@rule("InstanceNormalization")
def instance_norm_by_formula(g: Site) -> str:
    """Write it with ReduceMean."""
    centred, _, variance = _moments(g, list(range(2, g.rank(g.x))))
    return _scaled_per_channel(g, _quotient(g, centred, _deviation(g, variance)))


@rule("GroupNormalization")
def group_norm_as_instance_norm(g: Site) -> str:
    """Give each group a row, and use InstanceNormalization."""
    groups, dims = g.get("num_groups"), g.dims(g.x)
    rows, epsilon = g.Reshape(g.x, g.constant([0, groups, -1])), g.get("epsilon")
    shape = g.Shape(g.x) if None in dims[1:] else g.constant([dims[0] or -1, *dims[1:]])
    if g.opset < 21:  # the scale and the bias are for each group there
        return g.Reshape(g.InstanceNormalization(rows, *g.inputs[1:], epsilon=epsilon), shape)
    standard = g.InstanceNormalization(rows, np.ones(groups), np.zeros(groups), epsilon=epsilon)
    return _scaled_per_channel(g, g.Reshape(standard, shape))


@rule("MeanVarianceNormalization")
def mean_variance_norm_by_formula(g: Site) -> str:
    """Write it with ReduceMean."""
    need(g.opset >= 9)
    centred, _, variance = _moments(g, g.get("axes"))
    return _quotient(g, centred, g.Add(g.Sqrt(variance), MEAN_VARIANCE_EPSILON))


@rule("LpNormalization")
def lp_norm_by_formula(g: Site) -> str:
    """Divide by the norm."""
    total = g.along("ReduceSum", g.Abs(g.x) if g.get("p") == 1 else g.Mul(g.x, g.x), [g.get("axis")])
    need(g.dtype(g.x) == np.float32)
    return g.Div(g.x, g.Max(total if g.get("p") == 1 else g.Sqrt(total), float(np.finfo(np.float32).tiny)))


@rule("LRN")
def lrn_by_formula(g: Site) -> str:
    """Sum the squares of nearby channels with a Conv, and divide by a power of that."""
    size, (batch, channels, *_) = g.get("size"), (shape := g.shape(g.x))
    squares = g.reshape(g.Mul(g.x, g.x), [batch, 1, channels, math.prod(shape[2:])])
    weights, pads = np.full((1, 1, size, 1), g.get("alpha") / size), [(size - 1) // 2, 0, size // 2, 0]
    sums = g.Conv(squares, weights, np.array([g.get("bias")]), kernel_shape=[size, 1], pads=pads)
    return g.Mul(g.x, g.Pow(g.reshape(sums, shape), -g.get("beta")))


@rule("Softmax", "LogSoftmax")
def softmax_by_formula(g: Site) -> str:
    """Write it with Exp and ReduceSum."""
    axis = g.get("axis") % g.rank(g.x)
    axes = [axis] if g.schema and g.schema.since_version >= 13 else list(range(axis, g.rank(g.x)))
    shifted = g.Sub(g.x, g.along("ReduceMax", g.x, axes))
    total = g.along("ReduceSum", powers := g.Exp(shifted), axes)
    return g.Div(powers, total) if g.op == "Softmax" else g.Sub(shifted, g.Log(total))


@rule("Softmax", "LogSoftmax")
def softmax_over_rows(g: Site) -> str:
    """Take it over the rows of a matrix."""
    shape = g.shape(g.x)
    axis, order = g.get("axis") % len(shape), list(range(len(shape)))
    need((len(shape), axis) != (2, 1))
    if not (g.schema and g.schema.since_version >= 13) or axis == order[-1]:
        return g.reshape(g.again(g.reshape(g.x, [-1, math.prod(shape[axis:])]), axis=1)[0], shape)
    order[axis], order[-1] = order[-1], order[axis]
    rows = g.again(g.reshape(g.Transpose(g.x, perm=order), [-1, shape[axis]]), axis=1)[0]
    return g.Transpose(g.reshape(rows, [shape[index] for index in order]), perm=order)
