"""Resize and Upsample as other operators.

Both are linear and work on each axis alone, so what they make of an identity matrix is that axis's weights.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...model.tensors.fills import Array
from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_EXACT, take, times_matrix

RESIZES = ("Resize", "Upsample")


def _axes(g: Site) -> list[int]:
    return [axis % g.rank(g.x) for axis in g.get("axes") or range(g.rank(g.x))]


def _crops(g: Site) -> bool:
    return bool(g.get("coordinate_transformation_mode") == "tf_crop_and_resize")


def _has_roi(g: Site) -> bool:
    return bool(g.schema and len(g.schema.inputs) > 2)


def _targets(g: Site) -> list[float]:
    """The size or the scale for each of the node's axes."""
    targets: list[float] = g.setting("scales", 3 if g.operand(3) else 2 if _has_roi(g) else 1)
    need(len(targets) == len(_axes(g)))
    return targets


def _changed_axes(g: Site) -> Iterator[int]:
    """The axes that may change, the last one first."""
    is_coupled = g.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    for axis, target in sorted(zip(_axes(g), _targets(g), strict=True), reverse=True):
        if target != (g.size(g.x, axis) if g.operand(3) else 1) or is_coupled or _crops(g):
            yield axis


def _resized(g: Site, axis: int, rows: Array) -> Array:
    """What the node makes of each row, as it does of `axis`. Places outside a crop become 0."""
    axes, targets, policy = _axes(g), _targets(g), g.get("keep_aspect_ratio_policy", "stretch")
    own, height, target_height = axes.index(axis), 1, 1.0
    attributes: dict[str, Any] = g.attributes | {"axes": None, "extrapolation_value": None}
    leading = [1, len(rows) if g.operand(3) else 1]
    if policy != "stretch" and g.operand(3):  # the axis that sets the common scale comes along, as the height
        pairs = [(g.size(g.x, other), target) for other, target in zip(axes, targets, strict=True)]
        height, target_height = (min if policy == "not_larger" else max)(pairs, key=lambda pair: pair[1] / pair[0])
        attributes["axes"], leading = [2, 3], []
    need(rows.size * height <= MOST_ELEMENTS and len(rows) * targets[own] <= MOST_ELEMENTS)
    probe = g.constant(np.repeat(rows[None, :, None], height, axis=2), np.float32)
    wanted, roi = [*leading, target_height, targets[own]], []
    if _crops(g):
        start, end = g.value(g.inputs[1])[own :: len(axes)]
        roi = [*[0] * (len(wanted) - 1), start, *[1] * (len(wanted) - 1), end]
    if not _has_roi(g):
        operands = [g.constant(wanted, np.float32)] if g.operand(1) else []
        attributes |= {} if operands else {"scales": [float(scale) for scale in wanted]}
    elif g.operand(3):
        operands = [g.constant(roi, np.float32), g.constant([], np.float32), g.constant(wanted)]
    else:
        operands = [g.constant(roi, np.float32), g.constant(wanted, np.float32)]
    return g.value(g.write(g.op, [probe, *operands], **attributes)[0])[0, :, 0]


@rule(*RESIZES)
def nearest_as_gather(g: Site) -> str:
    """Pick the nearest elements with a Gather for each axis."""
    need(g.get("mode") == "nearest")
    result = g.x
    for axis in _changed_axes(g):
        need(g.size(g.x, axis) < MOST_EXACT)
        [places] = _resized(g, axis, np.arange(1, g.size(g.x, axis) + 1)[None]).astype(np.int64)
        need(places.all())
        result = take(g, result, axis, places - 1)
    return result


@rule(*RESIZES)
def resize_as_matmuls(g: Site) -> str:
    """Resample each axis with a MatMul."""
    result, inside = g.floats(), []
    for axis in _changed_axes(g):
        need(g.size(g.x, axis) ** 2 <= MOST_ELEMENTS)
        matrix = _resized(g, axis, identity := np.eye(g.size(g.x, axis)))
        if not np.array_equal(matrix, identity):
            result = times_matrix(g, result, axis, matrix)
            inside.append(matrix.any(axis=0).reshape(-1, *[1] * (g.rank(g.x) - 1 - axis)))
    if g.get("extrapolation_value") and not all(line.all() for line in inside):
        return g.Add(result, ~functools.reduce(np.logical_and, inside) * g.get("extrapolation_value"))
    return result


def _whole_factors(g: Site) -> tuple[list[int], Array]:
    """The result's sizes and the scales of all axes, for a Resize in which either follows from the other."""
    need(_has_roi(g) and not _crops(g) and g.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    before, after = g.shape(g.x), g.shape(g.y)
    scales = np.divide(after, before).astype(np.float32)
    need(np.array_equal(scales.astype(np.float64) * before, after))
    need(g.operand(3) or scales[_axes(g)].tolist() == _targets(g))
    return after, scales


def _absent(g: Site) -> str:
    return "" if g.opset >= 13 else g.constant([], np.float32)


@rule("Resize")
def resize_by_scales(g: Site) -> list[str]:
    """Give it a scale for every axis."""
    need(g.operand(3) or g.get("axes"))
    scales = g.constant(_whole_factors(g)[1], np.float32)
    return g.again(g.x, _absent(g), scales, axes=None, keep_aspect_ratio_policy=None)


@rule("Resize")
def resize_to_sizes(g: Site) -> list[str]:
    """Give it a size for every axis."""
    need(not g.operand(3) or g.get("axes"))
    sizes = g.constant(_whole_factors(g)[0])
    return g.again(g.x, _absent(g), _absent(g), sizes, axes=None, keep_aspect_ratio_policy=None)


@rule("Resize", alters=True)
def cubic_as_linear(g: Site) -> list[str]:
    """Interpolate linearly."""
    need(g.get("mode") == "cubic")
    return g.again(mode="linear", cubic_coeff_a=None, exclude_outside=None)
