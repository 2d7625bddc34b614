"""Convolutions and pools as other operators."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .layers import MOST_WEIGHTS, per_channel

MOST_GROUPS = 32


@rule("Conv", "AveragePool")
def padding_apart(g: Site) -> list[str]:
    """Pad with a node of its own."""
    pads = g.get("pads", [])
    need(any(pads) and (g.op == "Conv" or (g.get("count_include_pad") and not g.get("ceil_mode"))))
    half = len(pads) // 2
    return g.again(g.pad(g.x, [0, 0, *pads[:half], 0, 0, *pads[half:]]), *g.inputs[1:], pads=[0] * len(pads))


@rule("Conv", "AveragePool", "MaxPool")
def explicit_padding(g: Site) -> list[str]:
    """Write out what auto_pad comes to."""
    mode = g.get("auto_pad")
    need(mode != "NOTSET")
    kernel = g.get("kernel_shape") or g.shape(g.inputs[1])[2:]
    strides, dilations = (g.get(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    totals = [0] * len(kernel)
    for axis in range(len(kernel)) if mode != "VALID" else ():
        size, reach = g.size(g.x, axis + 2), (kernel[axis] - 1) * dilations[axis] + 1
        totals[axis] = max(0, (math.ceil(size / strides[axis]) - 1) * strides[axis] + reach - size)
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return g.again(auto_pad=None, pads=large + small if mode == "SAME_LOWER" else small + large)


@rule("Conv")
def conv_without_dilation(g: Site) -> list[str]:
    """Put zeros between the kernel's weights."""
    dilations, kernel = g.get("dilations", [1]), g.value(g.inputs[1])
    need(max(dilations) > 1)
    reach = [(size - 1) * step + 1 for size, step in zip(kernel.shape[2:], dilations, strict=True)]
    need(math.prod([*kernel.shape[:2], *reach]) <= MOST_WEIGHTS)
    wide = np.zeros([*kernel.shape[:2], *reach], kernel.dtype)
    wide[(slice(None), slice(None), *(slice(None, None, step) for step in dilations))] = kernel
    return g.again(g.x, g.constant(wide, wide.dtype), *g.inputs[2:], dilations=[1] * len(reach), kernel_shape=reach)


@rule("Conv")
def conv_by_group(g: Site) -> str:
    """Give each group a Conv of its own."""
    groups, (results, channels) = g.get("group"), g.shape(g.inputs[1])[:2]
    need(1 < groups <= MOST_GROUPS)
    parts, each = [], results // groups
    for index in range(groups):
        own = [g.slice(name, 0, index * each, (index + 1) * each) for name in g.inputs[1:] if name]
        parts += g.again(g.slice(g.x, 1, index * channels, (index + 1) * channels), *own, group=1)
    return g.Concat(*parts, axis=1)


@rule("Conv", "ConvTranspose", "AveragePool", "MaxPool")
def in_two_spatial_dims(g: Site) -> str:
    """Give a 1-D window a height of 1."""
    need(g.rank(g.x) == 3 and len(g.node.output) == 1 and not g.get("output_shape"))
    given = g.attributes
    changes = {name: [1, *value] for name, value in given.items() if name in ("kernel_shape", "strides", "dilations")}
    changes |= {"pads": [0, given["pads"][0], 0, given["pads"][1]]} if "pads" in given else {}
    changes |= {"output_padding": [0, *given["output_padding"]]} if "output_padding" in given else {}
    lifted = [g.along("Unsqueeze", name, [2]) for name in g.inputs[:2]]
    return g.along("Squeeze", g.again(*lifted, *g.inputs[2:], **changes)[0], [2])


@rule("AveragePool")
def average_pool_as_conv(g: Site) -> str:
    """Write it as a depthwise Conv."""
    pads, kernel, channels = g.get("pads"), g.get("kernel_shape"), g.size(g.x, 1)
    need(g.get("auto_pad") == "NOTSET" and not g.get("ceil_mode"))
    window = {"kernel_shape": kernel, "strides": g.get("strides"), "pads": pads, "dilations": g.get("dilations")}
    mean = g.Conv(g.x, np.full([channels, 1, *kernel], 1 / math.prod(kernel)), group=channels, **window)
    if g.get("count_include_pad") or not any(pads or ()):
        return mean
    ones = g.constant(np.ones([1, 1, *(g.size(g.x, axis + 2) for axis in range(len(kernel)))]), g.dtype(g.x))
    return g.Div(mean, g.Conv(ones, np.full([1, 1, *kernel], 1 / math.prod(kernel)), **window))


@rule("Conv", "ConvTranspose")
def bias_apart(g: Site) -> str:
    """Add the bias with a node of its own."""
    need(g.operand(2))
    return g.Add(g.again(*g.inputs[:2])[0], per_channel(g, g.inputs[2]))
