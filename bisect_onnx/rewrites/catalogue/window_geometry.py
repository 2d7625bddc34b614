"""Where the window of a convolution or a pool lies, whichever attributes say it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.tensors.fills import Array
from ..site import Site


@dataclass(frozen=True)
class Axis:
    """One spatial axis of a window."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int  # for a ConvTranspose, less its output padding
    result: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """The padding at the end that gives the same windows without ceil_mode."""
        return max(self.after, (self.result - 1) * self.stride + self.reach - self.size - self.before)

    def reads(self) -> Array:
        """The position that each tap of each window reads, as [result, kernel]. Padding lies outside the size."""
        return np.arange(self.result)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def window_of(g: Site) -> list[Axis]:
    kernel = g.get("kernel_shape") or g.shape(g.inputs[1])[2:]
    count, mode = len(kernel), g.get("auto_pad", "NOTSET")
    strides, dilations = (g.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = g.get("pads") or [0] * 2 * count
    found = []
    for axis, (taps, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        size, reach, before, after = g.size(g.x, axis + 2), (taps - 1) * dilation + 1, pads[axis], pads[axis + count]
        if g.op == "ConvTranspose":
            bare = (size - 1) * stride + reach
            whole = bare + (g.get("output_padding") or [0] * count)[axis]
            result = whole - before - after
            if g.get("output_shape") or mode.startswith("SAME"):
                result = g.get("output_shape")[axis - count] if g.get("output_shape") else min(size * stride, whole)
                before = (max(0, whole - result) + (mode != "SAME_UPPER")) // 2
            after = bare - before - result
        else:
            if mode.startswith("SAME"):
                total = max(0, (size - 1) // stride * stride + reach - size)
                before = (total + (mode == "SAME_LOWER")) // 2
                after = total - before
            result = (size + before + after - reach + (stride - 1 if g.get("ceil_mode") else 0)) // stride + 1
            if g.get("ceil_mode") and (result - 1) * stride >= size + before:  # no window starts in the padding
                result -= 1
        found.append(Axis(size, taps, stride, dilation, before, after, result))
    return found


def attributes_for(g: Site, window: list[Axis]) -> dict[str, Any]:
    """The changes that give the node this window, with its padding written out."""
    changes: dict[str, Any] = {
        "kernel_shape": [axis.kernel for axis in window],
        "strides": [axis.stride for axis in window],
        "dilations": [axis.dilation for axis in window] if g.get("dilations") else None,
        "pads": [*(axis.before for axis in window), *(max(0, axis.after) for axis in window)],
        "auto_pad": None,
    }
    if g.op == "ConvTranspose":
        extra = [max(0, -axis.after) for axis in window]
        changes |= {"output_shape": None, "output_padding": extra if any(extra) else None}
    return changes
