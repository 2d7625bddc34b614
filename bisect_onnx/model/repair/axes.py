"""Lists with a value for each axis or channel, made to fit another number of them."""

from collections.abc import Sequence

from .fit import Fit


def last_axes(values: Sequence[int], count: int, fill: int) -> list[int]:
    """The values of the last `count` axes. New axes come first, and get `fill`."""
    return [*[fill] * count, *values][len(values) :]


def pads_for_rank(pads: Sequence[int], rank: int) -> list[int]:
    return [*last_axes(pads[: len(pads) // 2], rank, 0), *last_axes(pads[len(pads) // 2 :], rank, 0)]


def per_channel(fit: Fit, slots: Sequence[int], channels: int) -> None:
    for slot in slots:
        if fit.has(slot) and fit.value(slot).size > 1:
            fit.resize(slot, [channels])
