"""Pools as other operators."""

import functools
import math
from dataclasses import replace

import numpy as np

from ...model.tensors.fills import Array
from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_PIECES, take, times_matrix
from .window_geometry import Axis, attributes_for, window_of

POOLS = ("AveragePool", "MaxPool", "LpPool")


def _counts(g: Site, axis: Axis) -> Array:
    """What each window of an AveragePool divides by, as far as this axis goes."""
    low, high = (-axis.before, axis.size + axis.after) if g.get("count_include_pad") else (0, axis.size)
    counts: Array = ((axis.reads() >= low) & (axis.reads() < high)).sum(axis=1)
    need(counts.all())
    return counts


def _window_sums(g: Site, x: str, window: list[Axis], weight: float) -> str:
    kernel, channels = [axis.kernel for axis in window], g.size(g.x, 1)
    pads = [*(axis.before for axis in window), *(axis.overhang for axis in window)]
    placed = {"kernel_shape": kernel, "strides": g.get("strides"), "pads": pads, "dilations": g.get("dilations")}
    return g.Conv(x, np.full([channels, 1, *kernel], weight), group=channels, **placed)


@rule("AveragePool")
def average_pool_as_conv(g: Site) -> str:
    """Write it as a depthwise Conv."""
    kernel, pads = g.get("kernel_shape"), g.get("pads")
    taps, channels = math.prod(kernel), g.size(g.x, 1)
    if g.get("auto_pad") == "NOTSET" and not g.get("ceil_mode") and (g.get("count_include_pad") or not any(pads or ())):
        # All windows are alike, so the image may be of any size.
        placed = {"kernel_shape": kernel, "strides": g.get("strides"), "pads": pads, "dilations": g.get("dilations")}
        return g.Conv(g.x, np.full([channels, 1, *kernel], 1 / taps), group=channels, **placed)
    window = window_of(g)
    mean = _window_sums(g, g.x, window, 1 / taps)
    counts = functools.reduce(np.multiply.outer, [_counts(g, axis) for axis in window])
    return mean if (counts == taps).all() else g.Mul(mean, taps / counts[None, None])


@rule("AveragePool")
def average_pool_as_matmuls(g: Site) -> str:
    """Average along each axis with a MatMul."""
    result = g.x
    for number, axis in enumerate(window_of(g), 2):
        need(axis.size * axis.result * axis.kernel <= MOST_ELEMENTS)
        matrix = (np.arange(axis.size)[:, None, None] == axis.reads()).sum(axis=2) / _counts(g, axis)
        if not np.array_equal(matrix, np.eye(axis.size)):
            result = times_matrix(g, result, number, matrix)
    return result


@rule("LpPool")
def lp_pool_as_conv(g: Site) -> str:
    """Add up the powers with a depthwise Conv, and take the root."""
    power, window = g.get("p"), window_of(g)
    if power == 1:
        return _window_sums(g, g.Abs(g.x), window, 1)
    if power == 2:
        return g.Sqrt(_window_sums(g, g.Mul(g.x, g.x), window, 1))
    return g.Pow(_window_sums(g, g.Pow(g.Abs(g.x), power), window, 1), 1 / power)


@rule("MaxPool")
def max_pool_as_slices(g: Site) -> str:
    """Take the Max of shifted Slices, one axis after the other."""
    result = g.x
    for number, axis in enumerate(window_of(g), 2):
        reads = axis.reads()
        inside = np.ma.masked_outside(reads, 0, axis.size - 1)
        need(axis.kernel <= MOST_PIECES and inside.count(axis=1).all())
        # In place of padding, a window reads one of its own elements twice.
        reads = np.clip(reads, *(np.asarray(end)[:, None] for end in (inside.min(axis=1), inside.max(axis=1))))
        result = functools.reduce(g.Max, [take(g, result, number, tap) for tap in reads.T])
    return result


@rule(*POOLS)
def pool_without_ceil_mode(g: Site) -> list[str]:
    """Pad the end in place of ceil_mode."""
    need(g.get("ceil_mode") and len(g.node.output) == 1)
    x, window, changes = g.x, window_of(g), {"ceil_mode": None}
    if g.get("count_include_pad") and any(axis.overhang > axis.after for axis in window):
        # The padding that was there counts, and the new padding must not.
        if any(pads := [0, 0, *(axis.before for axis in window), 0, 0, *(axis.after for axis in window)]):
            x = g.pad(x, pads)
        window = [replace(axis, size=axis.size + axis.before + axis.after, before=0, after=0) for axis in window]
        changes["count_include_pad"] = None
    need(all(axis.overhang < axis.kernel for axis in window))
    return g.again(x, **attributes_for(g, [replace(axis, after=axis.overhang) for axis in window]), **changes)


@rule(*POOLS)
def pool_by_depth(g: Site) -> str:
    """Pool the height and the width with the depth in the channels, and then the depth, both in 2-D."""
    need(g.rank(g.x) == 5 and len(g.node.output) == 1)
    (batch, channels, _, height, width), (depth, *plane) = g.shape(g.x), window_of(g)
    result, sizes = g.x, [axis.result for axis in plane]
    if any(axis.kernel > 1 or axis.result != axis.size for axis in plane):
        [result] = g.again(g.reshape(result, [batch, channels * depth.size, height, width]), **attributes_for(g, plane))
    if depth.kernel > 1 or depth.result != depth.size:
        area = math.prod(sizes)
        across = Axis(size=area, kernel=1, stride=1, dilation=1, before=0, after=0, result=area)
        [result] = g.again(g.reshape(result, [batch, channels, depth.size, area]), **attributes_for(g, [depth, across]))
    return g.reshape(result, [batch, channels, depth.result, *sizes])
