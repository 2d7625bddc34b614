"""Convolutions as other operators, and other spellings of any window."""

import math
from dataclasses import replace

import numpy as np

from ..rule import rule
from ..site import Site, need
from .axes import MOST_PIECES, around, padded, permuted, take
from .layers import MOST_WEIGHTS, per_channel
from .pools import POOLS
from .window_geometry import attributes_for, window_of

MOST_GROUPS = 32


@rule("Conv", "AveragePool")
def padding_apart(g: Site) -> list[str]:
    """Pad with a node of its own."""
    pads = g.get("pads", [])
    need(any(pads) and (g.op == "Conv" or (g.get("count_include_pad") and not g.get("ceil_mode"))))
    half = len(pads) // 2
    return g.again(g.pad(g.x, [0, 0, *pads[:half], 0, 0, *pads[half:]]), *g.inputs[1:], pads=[0] * len(pads))


@rule("Conv", "ConvTranspose", *POOLS)
def explicit_padding(g: Site) -> list[str]:
    """Write out what auto_pad comes to."""
    need(g.get("auto_pad") != "NOTSET" or g.get("output_shape"))
    if g.get("auto_pad") == "VALID" and not g.get("output_shape"):
        return g.again(auto_pad=None, pads=[0] * 2 * (g.rank(g.x) - 2))
    return g.again(**attributes_for(g, window_of(g)))


@rule("Conv", "AveragePool", "MaxPool")
def drop_unread_edge(g: Site) -> list[str]:
    """Leave out the end of its operand, which no window reaches at this stride."""
    need(len(g.node.output) == 1)
    x, window, trimmed = g.x, window_of(g), []
    for number, axis in enumerate(window, 2):
        end = (axis.result - 1) * axis.stride + axis.reach - axis.before
        need(end > 0)
        x = g.slice(x, number, 0, end) if end < axis.size else x
        trimmed.append(replace(axis, after=min(axis.after, max(0, end - axis.size))))
    need(x != g.x or trimmed != window)
    return g.again(x, *g.inputs[1:], **attributes_for(g, trimmed))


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
def conv_by_taps(g: Site) -> str:
    """Stack what each tap of the kernel reads, and convolve that with a kernel of one element."""
    window, (results, _, *kernel) = window_of(g), g.shape(g.inputs[1])
    need(g.get("group") == 1 and 1 < math.prod(kernel) <= MOST_PIECES)
    taps = [g.x]
    for number, axis in enumerate(window, 2):
        wide = [padded(g, tap, number, axis.before, axis.after) for tap in taps]
        taps = [take(g, tap, number, reads) for tap in wide for reads in (axis.reads() + axis.before).T]
    by_tap = g.Transpose(g.inputs[1], perm=[0, *range(2, len(kernel) + 2), 1])
    ones = [1] * len(kernel)
    return g.Conv(g.Concat(*taps, axis=1), g.reshape(by_tap, [results, -1, *ones]), g.operand(2), kernel_shape=ones)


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


@rule("Conv", "ConvTranspose", *POOLS)
def in_two_spatial_dims(g: Site) -> str:
    """Give a 1-D window a height of 1."""
    need(g.rank(g.x) == 3 and len(g.node.output) == 1 and not g.get("output_shape"))
    given = g.attributes
    changes = {name: [1, *value] for name, value in given.items() if name in ("kernel_shape", "strides", "dilations")}
    changes |= {"pads": [0, given["pads"][0], 0, given["pads"][1]]} if "pads" in given else {}
    changes |= {"output_padding": [0, *given["output_padding"]]} if "output_padding" in given else {}
    lifted = [g.along("Unsqueeze", name, [2]) for name in g.inputs[:2]]
    return g.along("Squeeze", g.again(*lifted, *g.inputs[2:], **changes)[0], [2])


@rule("Conv", "ConvTranspose")
def conv_by_depth(g: Site) -> str:
    """Add up a 2-D convolution for each layer of a 3-D kernel, with the depth in the batch."""
    need(g.rank(g.x) == 5)
    (batch, channels, _, height, width), (depth, *plane) = g.shape(g.x), window_of(g)
    need(depth.kernel <= MOST_PIECES)
    frames = permuted(g, g.reshape(g.x, [batch, channels, depth.size, height * width]), [0, 2, 1, 3])
    if g.op == "Conv":
        frames, reads = padded(g, frames, 1, depth.before, depth.after), depth.reads() + depth.before
    else:
        places = np.arange(depth.result)[:, None] + depth.before - np.arange(depth.kernel) * depth.dilation
        reads, between = np.divmod(places, depth.stride)
        reads[(between > 0) | (reads < 0) | (reads >= depth.size)] = depth.size  # a frame of zeros
        frames = padded(g, frames, 1, 0, int(depth.size in reads))
    *filters, _, rows, columns = g.shape(g.inputs[1])
    kernels, total = g.reshape(g.inputs[1], [*filters, depth.kernel, rows * columns]), ""
    for tap in range(depth.kernel):
        images = g.reshape(take(g, frames, 1, reads[:, tap]), [batch * depth.result, channels, height, width])
        kernel = g.reshape(take(g, kernels, 2, [tap]), [*filters, rows, columns])
        bias = [g.inputs[2]] if g.operand(2) and not total else []
        [part] = g.again(images, kernel, *bias, **attributes_for(g, plane))
        total = g.Add(total, part) if total else part
    results, sizes = g.size(total, 1), [axis.result for axis in plane]
    moved = permuted(g, g.reshape(total, [batch, depth.result, results, math.prod(sizes)]), [0, 2, 1, 3])
    return g.reshape(moved, [batch, results, depth.result, *sizes])


@rule("ConvTranspose")
def conv_transpose_as_conv(g: Site) -> str:
    """Put zeros between the pixels, and convolve with the mirrored kernel."""
    window, spread, kernel, befores, afters = window_of(g), g.x, g.inputs[1], [], []
    for number, axis in enumerate(window, 2):
        if axis.stride > 1:
            shape = g.shape(spread)
            outer, size, inner = around(shape, number)
            shape[number] *= axis.stride
            spread = g.reshape(padded(g, g.reshape(spread, [outer, size, 1, inner]), 2, 0, axis.stride - 1), shape)
        before, after = axis.reach - 1 - axis.before, axis.reach - axis.after - axis.stride
        spread = padded(g, spread, number, min(0, before), min(0, after))
        befores.append(max(0, before))
        afters.append(max(0, after))
    (channels, each, *sizes), groups = g.shape(kernel), g.get("group")
    taps = math.prod(sizes)
    kernel = take(g, g.reshape(kernel, [groups, channels // groups, each, taps]), 3, np.arange(taps)[::-1])
    kernel = g.reshape(permuted(g, kernel, [0, 2, 1, 3]), [groups * each, channels // groups, *sizes])
    placed = {"kernel_shape": sizes, "dilations": g.get("dilations"), "pads": befores + afters}
    return g.Conv(spread, kernel, g.operand(2), group=groups, **placed)


@rule("Col2Im")
def col2im_as_conv_transpose(g: Site) -> str:
    """Add the blocks up with a ConvTranspose that puts each element in its place."""
    sizes, block = (g.value(name).tolist() for name in g.inputs[1:])
    (batch, rows, _), taps, count = g.shape(g.floats()), math.prod(block), len(block)
    need(taps * taps <= MOST_WEIGHTS)
    strides, dilations = (np.array(g.get(name) or [1] * count) for name in ("strides", "dilations"))
    pads = np.array(g.get("pads") or [0] * 2 * count)
    steps, extra = np.divmod(pads[:count] + pads[count:] + sizes - (np.array(block) - 1) * dilations - 1, strides)
    blocks = g.reshape(g.x, [batch * rows // taps, taps, *(steps + 1).tolist()])
    placed = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
    kernel = np.eye(taps).reshape(taps, 1, *block)
    images = g.ConvTranspose(blocks, kernel, kernel_shape=block, **{k: v.tolist() for k, v in placed.items()})
    return g.reshape(images, [batch, rows // taps, *sizes])


@rule("Conv", "ConvTranspose")
def bias_apart(g: Site) -> str:
    """Add the bias with a node of its own."""
    need(g.operand(2))
    return g.Add(g.again(*g.inputs[:2])[0], per_channel(g, g.inputs[2]))
