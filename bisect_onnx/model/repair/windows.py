"""The rules of operators that slide a window over their input."""

import math
from collections.abc import Sequence

from .axes import last_axes, pads_for_rank, per_channel
from .fit import Fit


def _window(fit: Fit, kernel: Sequence[int]) -> list[int]:
    """The kernel, cut down to what the padded input has room for. All that is given for each axis follows the rank."""
    space = fit.shape(0)[2:]
    if not space:
        raise ValueError("no axis for a window")
    for name, fill in (("strides", 1), ("dilations", 1), ("output_padding", 0)):
        fit.update(name, last_axes(fit.get(name, []), len(space), fill))
    fit.update("pads", pads_for_rank(fit.get("pads", []), len(space)))
    kernel = last_axes(kernel, len(space), 1)
    pads, dilations = fit.get("pads", [0] * 2 * len(space)), fit.get("dilations", [1] * len(space))
    room = [size + pads[axis] + pads[axis + len(space)] for axis, size in enumerate(space)]
    return [max(1, min(k, (r - 1) // d + 1)) for k, r, d in zip(kernel, room, dilations, strict=True)]


def convolution(fit: Fit) -> None:
    operator = fit.node.op_type
    weight, bias = {"QLinearConv": (3, 8), "ConvInteger": (1, 9)}.get(operator, (1, 2))
    first, second, *kernel = fit.shape(weight)
    transposed, group = operator == "ConvTranspose", fit.get("group", 1)
    if not fit.is_free(weight):
        fit.resize(0, (fit.shape(0)[0], first if transposed else second * group, *fit.shape(0)[2:]))
    channels = fit.shape(0)[1]
    depthwise = group > 1 and fit.old_shape(0)[1:2] == (group,)
    group = channels if depthwise else math.gcd(group, channels)
    fit.update("group", group)
    window = _window(fit, kernel)
    if transposed:
        fit.resize(weight, (channels, second, *last_axes(kernel, len(window), 1)))
    else:
        filters = channels if depthwise and fit.old_shape(weight)[0] == fit.old_shape(0)[1] else first
        fit.resize(weight, (max(1, filters // group) * group, channels // group, *window))
    fit.update("kernel_shape", fit.shape(weight)[2:])
    filters = fit.shape(weight)[1] * group if transposed else fit.shape(weight)[0]
    fit.resize(bias, [filters])
    per_channel(fit, {"QLinearConv": (4, 5), "ConvInteger": (3,)}.get(operator, ()), filters)


def pool(fit: Fit) -> None:
    kernel = _window(fit, fit.get("kernel_shape"))
    fit.update("kernel_shape", kernel)
    fit.update("pads", [min(pad, size - 1) for pad, size in zip(fit.get("pads", []), kernel * 2, strict=False)])
