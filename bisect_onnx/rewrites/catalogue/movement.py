"""Operators that move and repeat values, as others."""

import itertools
import math

import numpy as np
from onnx import numpy_helper

from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_PIECES, around, padded, sliced, take

MOST_NODE_ELEMENTS = 1 << 10  # a larger constant is a weight, which is stored outside the nodes
RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")


@rule(*RESHAPES)
def as_plain_reshape(g: Site) -> str:
    """Reshape to sizes that are written out."""
    shape = g.shape(g.y)
    is_plain = g.op == "Reshape" and g.operand(1) in g.facts.stored and g.value(g.inputs[1]).tolist() == shape
    need(not is_plain or g.get("allowzero"))
    return g.Reshape(g.x, g.constant(shape))


@rule("Expand")
def expand_as_mul(g: Site) -> str:
    """Multiply by ones."""
    shape = g.shape(g.y)
    if (given := g.shape(g.x)) == shape:
        return g.x
    need(g.dtype(g.x).kind != "O")
    given = [1] * (len(shape) - len(given)) + given
    ones = np.ones([new if new != old else 1 for old, new in zip(given, shape, strict=True)])
    if g.dtype(g.x) == np.bool_:
        return g.cast(g.Mul(g.cast(g.x, np.float32), ones), np.bool_)
    return g.Mul(g.x, ones)


@rule("Expand")
def expand_as_tile(g: Site) -> str:
    """Write it as Tile."""
    shape = g.shape(g.y)
    given = [1] * (len(shape) - g.rank(g.x)) + g.shape(g.x)
    return g.Tile(g.reshape(g.x, given), g.constant([new // old for old, new in zip(given, shape, strict=True)]))


@rule("Tile")
def tile_as_concat(g: Site) -> str:
    """Concatenate copies."""
    result = g.x
    for axis, copies in enumerate(g.value(g.inputs[1]).tolist()):
        need(0 < copies <= MOST_PIECES)
        result = g.Concat(*[result] * copies, axis=axis) if copies > 1 else result
    return result


@rule("Tile")
def tile_as_gather(g: Site) -> str:
    """Gather each element several times."""
    result = g.x
    for axis, copies in enumerate(g.value(g.inputs[1]).tolist()):
        if copies != 1:
            need(0 < copies * g.size(g.x, axis) <= MOST_ELEMENTS)
            result = take(g, result, axis, np.tile(np.arange(g.size(g.x, axis)), copies))
    return result


@rule("Split")
def split_as_slices(g: Site) -> list[str]:
    """Take each part with a Slice."""
    axis = g.get("axis") % g.rank(g.x)
    ends = list(itertools.accumulate(g.size(name, axis) for name in g.node.output))
    return [g.slice(g.x, axis, start, end) for start, end in itertools.pairwise([0, *ends])]


@rule("Concat")
def concat_in_pairs(g: Site) -> str:
    """Concatenate two at a time."""
    need(len(g.inputs) > 2)
    result = g.x
    for name in g.inputs[1:]:
        result = g.Concat(result, name, axis=g.get("axis"))
    return result


@rule("Concat")
def concat_without_empty(g: Site) -> list[str] | str:
    """Leave out the operands that are empty."""
    kept = [name for name in g.inputs if g.dims(name)[g.get("axis")] != 0]
    need(0 < len(kept) < len(g.inputs))
    return g.again(*kept) if len(kept) > 1 else kept[0]


def _slice_ranges(g: Site) -> dict[int, range]:
    """The positions that a Slice takes of each of its axes."""
    starts, ends = g.setting("starts", 1), g.setting("ends", 2)
    axes, steps = g.setting("axes", 3, range(len(starts))), g.setting("steps", 4, [1] * len(starts))
    found = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = g.size(g.x, axis)
        found[axis % g.rank(g.x)] = range(size)[max(start, -size) : end : step]
    need(all(found.values()))
    return found


@rule("Slice")
def slice_by_axis(g: Site) -> str:
    """Slice one axis at a time, with bounds that lie within it."""
    ranges, result = _slice_ranges(g), g.x
    bounds = [(run.start, run.stop) for run in ranges.values()]
    need(len(ranges) > 1 or bounds != list(zip(g.setting("starts", 1), g.setting("ends", 2), strict=True)))
    need(all(run.step > 0 for run in ranges.values()))
    for axis, run in ranges.items():
        result = sliced(g, result, axis, run)
    return result


@rule("Slice")
def slice_as_gather(g: Site) -> str:
    """Gather the positions that it takes."""
    result = g.x
    for axis, run in _slice_ranges(g).items():
        if run != range(g.size(g.x, axis)):
            need(len(run) <= MOST_ELEMENTS)
            result = g.Gather(result, g.constant(run), axis=axis)
    return result


@rule("Slice")
def slice_without_steps(g: Site) -> str:
    """Fold the axis into rows as long as the step, and take the first of each row."""
    ranges, result = _slice_ranges(g), g.x
    need(all(run.step > 0 for run in ranges.values()) and any(run.step > 1 for run in ranges.values()))
    for axis, run in ranges.items():
        shape = g.shape(result)
        (outer, size, inner), span = around(shape, axis), len(run) * run.step
        if run.step == 1 or len(run) == 1:
            result = take(g, result, axis, range(run.start, run.start + len(run)))
            continue
        start = max(0, min(run.start, size - span))  # the last row may end after the axis
        result = padded(g, result, axis, -start, start + span - size)
        column = g.slice(
            g.reshape(result, [outer, len(run), run.step, inner]), 2, run.start - start, run.start - start + 1
        )
        result = g.reshape(column, [*shape[:axis], len(run), *shape[axis + 1 :]])
    return result


@rule("DepthToSpace", "SpaceToDepth")
def blocks_as_transpose(g: Site) -> str:
    """Write it with Reshape and Transpose."""
    (n, c, h, w), b = g.shape(g.x), g.get("blocksize")
    if g.op == "SpaceToDepth":
        split, order = (
            [n, c, h // b, b, w // b, b],
            [0, 1, 3, 5, 2, 4] if g.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4],
        )
    elif g.get("mode") == "CRD":
        split, order = [n, c // b**2, b, b, h, w], [0, 1, 4, 2, 5, 3]
    else:
        split, order = [n, b, b, c // b**2, h, w], [0, 3, 4, 1, 5, 2]
    return g.reshape(g.Transpose(g.reshape(g.x, split), perm=order), g.shape(g.y))


@rule("DepthToSpace", "SpaceToDepth")
def blocks_in_four_dims(g: Site) -> str:
    """Move the rows and the columns of the blocks with a Transpose each, in at most four dimensions."""
    (n, c, h, w), b, result = g.shape(g.x), g.get("blocksize"), g.x
    # Each step swaps the two middle axes of a shape.
    if g.op == "SpaceToDepth":
        h, w = h // b, w // b
        steps = [[n * c, h, b, w * b], [n * c * b, h * w, b, 1], [n, c, b * b, h * w]]
        steps = steps[:2] if g.get("mode") == "CRD" else steps
    else:
        c //= b * b
        steps = [[n, b * b, c, h * w], [n * c * b, b, h * w, 1], [n * c, b, h, w * b]]
        steps = steps[1:] if g.get("mode") == "CRD" else steps
    for shape in steps:
        result = g.Transpose(g.reshape(result, shape), perm=[0, 2, 1, 3])
    return g.reshape(result, g.shape(g.y))


@rule("DepthToSpace", "SpaceToDepth")
def blocks_as_conv(g: Site) -> str:
    """Write it as a strided Conv or ConvTranspose whose weights pick one element each."""
    b, channels = g.get("blocksize"), g.size(g.floats(), 1)
    deep = channels * b * b if g.op == "SpaceToDepth" else channels
    need(deep * deep <= MOST_ELEMENTS)
    if g.get("mode") == "CRD":
        kernel = np.eye(deep).reshape(deep, -1, b, b)
    else:
        kernel = np.eye(deep).reshape(deep, b, b, -1).transpose(0, 3, 1, 2)
    write = g.Conv if g.op == "SpaceToDepth" else g.ConvTranspose
    return write(g.x, kernel, kernel_shape=[b, b], strides=[b, b])


@rule("Transpose")
def transpose_in_fewer_dims(g: Site) -> str:
    """Merge the dimensions that stay together, and leave out those of 1."""
    shape = g.shape(g.x)
    kept = [axis for axis in range(len(shape)) if shape[axis] > 1]
    groups: list[list[int]] = []
    for axis in (axis for axis in g.get("perm") or reversed(range(len(shape))) if axis in kept):
        if groups and kept.index(axis) == kept.index(groups[-1][-1]) + 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    need(len(groups) < len(shape))
    if len(groups) <= 1:
        return g.reshape(g.x, g.shape(g.y))
    merged = g.reshape(g.x, [math.prod(shape[axis] for axis in group) for group in sorted(groups)])
    return g.reshape(g.Transpose(merged, perm=[sorted(groups).index(group) for group in groups]), g.shape(g.y))


@rule("Dropout")
def dropout_as_identity(g: Site) -> list[str]:
    """Leave it out, as it does nothing in inference."""
    need(not g.setting("training_mode", 2) or g.setting("ratio", 1, 0.5) == 0)
    mask = g.node.output[1] if len(g.node.output) > 1 else ""
    if not mask or g.opset < 12 or g.facts.shape(g.x) is None:  # earlier opsets leave the mask undefined
        return [g.x]
    return [g.x, g.constant(np.ones(g.shape(g.x)), np.bool_)]


@rule("Identity")
def identity_as_reshape(g: Site) -> str:
    """Reshape to the same sizes."""
    return g.write("Reshape", [g.x, g.constant([size or 0 for size in g.dims(g.x)])], fold=False)[0]


@rule("EyeLike")
def eye_as_constant(g: Site) -> str:
    """Store the matrix."""
    rows, columns = g.shape(g.x)
    need(rows * columns <= 4 * MOST_ELEMENTS)
    return g.constant(np.eye(rows, columns, g.get("k")), g.dtype(g.y))


@rule("Shape", "Size", "Identity")
def output_as_constant_node(g: Site) -> str:
    """Give an output that never changes by a Constant node."""
    need(g.y in g.rewriter.returned and g.value(g.y).size <= MOST_NODE_ELEMENTS)
    return g.write("Constant", [], fold=False, value=numpy_helper.from_array(np.asarray(g.value(g.y))))[0]
