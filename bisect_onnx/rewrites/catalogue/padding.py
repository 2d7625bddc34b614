"""Operators that pad, crop and mask, as others."""

import numpy as np

from ...model.tensors.fills import Array
from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, joined, padded, pieces, take


def _borders(g: Site) -> dict[int, tuple[int, int]]:
    """The counts before and after each axis that a Pad changes."""
    pads, axes = g.setting("pads", 1), g.setting("axes", 3, range(g.rank(g.x)))
    need(pads and len(pads) == 2 * len(axes))
    ends = zip(pads[: len(axes)], pads[len(axes) :], strict=True)
    return {axis % g.rank(g.x): counts for axis, counts in zip(axes, ends, strict=True) if any(counts)}


def _cropped(g: Site) -> tuple[str, dict[int, tuple[int, int]]]:
    """The operand without what negative counts cut off, and the borders that are left to add."""
    result, left = g.x, {}
    for axis, (before, after) in _borders(g).items():
        result = padded(g, result, axis, min(0, before), min(0, after))
        if max(before, after) > 0:
            left[axis] = max(0, before), max(0, after)
    return result, left


def _sources(g: Site, size: int, counts: tuple[int, int]) -> list[int]:
    need(g.get("mode") in ("reflect", "edge", "wrap"))
    sources: list[int] = np.pad(np.arange(size), counts, g.get("mode")).tolist()
    return sources


@rule("Pad")
def pad_plainly(g: Site) -> str:
    """Pad with a count for every axis, and cut with a Slice in place of negative counts."""
    need(g.operand(3) or any(min(counts) < 0 for counts in _borders(g).values()))
    result, borders = _cropped(g)
    if not borders:
        return result
    pads = [borders.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(g.rank(g.x))]
    if g.opset < 11:
        return g.again(result, pads=pads)[0]
    return g.again(result, g.constant(pads), *filter(None, [g.operand(2)]))[0]


@rule("Pad")
def pad_as_concat(g: Site) -> str:
    """Concatenate the borders."""
    if any(min(counts) < 0 and g.size(g.x, axis) + min(counts) <= 0 for axis, counts in _borders(g).items()):
        need(g.get("mode") == "constant")
        return _filled(g, g.shape(g.y))  # all of the operand is cut off
    result, borders = _cropped(g)
    for axis, counts in borders.items():
        shape = g.shape(result)
        if g.get("mode") == "constant":
            blocks = [[*shape[:axis], count, *shape[axis + 1 :]] for count in counts]
            sides = [[_filled(g, block)] if block[axis] else [] for block in blocks]
        else:
            sources = _sources(g, shape[axis], counts)
            sides = [
                pieces(g, result, axis, side) for side in (sources[: counts[0]], sources[counts[0] + shape[axis] :])
            ]
        result = joined(g, [*sides[0], result, *sides[1]], axis)
    return result


def _filled(g: Site, shape: list[int]) -> str:
    fill = g.reshape(g.inputs[2], [1]) if g.operand(2) else g.constant([g.get("value", 0)], g.dtype(g.x))
    if g.facts.is_constant(fill):
        return g.constant(np.full(shape, g.value(fill)), g.dtype(fill))
    return g.Expand(fill, g.constant(shape))


@rule("Pad")
def pad_as_gather(g: Site) -> str:
    """Gather the elements that the borders repeat."""
    need(g.get("mode") != "constant")
    result, borders = _cropped(g)
    for axis, counts in borders.items():
        result = take(g, result, axis, _sources(g, g.size(result, axis), counts))
    return result


@rule("CenterCropPad")
def center_crop_pad_as_slices(g: Site) -> str:
    """Write it with Slice and Pad."""
    result, rank = g.x, g.rank(g.x)
    for axis, size in zip(g.get("axes") or range(rank), g.value(g.inputs[1]).tolist(), strict=True):
        growth = size - g.size(g.x, axis)
        before = growth // 2 if growth > 0 else -(-growth // 2)
        result = padded(g, result, axis % rank, before, growth - before)
    return result


def _triangle(g: Site) -> Array:
    rows, columns, diagonal = g.size(g.x, -2), g.size(g.x, -1), np.ravel(g.setting("k", 1, 0))[0]
    need(rows * columns <= 4 * MOST_ELEMENTS)
    above = np.arange(columns) - np.arange(rows)[:, None]
    return np.asarray(above >= diagonal if g.get("upper") else above <= diagonal)


@rule("Trilu")
def trilu_as_mul(g: Site) -> str:
    """Multiply by a triangular mask."""
    if g.dtype(g.x) == np.bool_:
        return g.And(g.x, _triangle(g))
    return g.Mul(g.x, _triangle(g))


@rule("Trilu")
def trilu_as_gather(g: Site) -> str:
    """Gather each element, or a zero in its place."""
    kept, shape = _triangle(g).ravel(), g.shape(g.x)
    rows = g.reshape(g.x, [int(np.prod(shape[:-2])), kept.size])
    with_zero = g.Concat(rows, np.zeros([g.size(rows, 0), 1]), axis=1)
    return g.reshape(take(g, with_zero, 1, np.where(kept, np.arange(kept.size), kept.size)), shape)
