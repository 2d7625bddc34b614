"""Operators that move, pick and resample values, as others."""

import itertools
import math

import numpy as np

from ...model.graph.scopes import attribute
from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need

MOST_PIECES, MOST_SIDE, TABLE_ROWS = 64, 2048, 256
RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")


@rule("Resize")
def resize_as_matmuls(g: Site) -> str:
    """Resample the height and the width with a MatMul each.

    Resize is linear and works on each axis alone, so what it makes of an identity matrix is that axis's weights.
    """
    before, after = g.shape(g.floats()), g.shape(g.y)
    need(len(before) == 4 and before[:2] == after[:2] and max(*before[2:], *after[2:]) <= MOST_SIDE)
    need(not (g.get("coordinate_transformation_mode", "").startswith("tf_") or g.get("axes")))
    need(g.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    matrices = []
    for axis in (2, 3):
        operands = [g.constant(np.eye(before[axis])[None, None], g.dtype(g.x)), *g.inputs[1:]]
        if g.operand(3):
            operands[3] = g.constant([1, 1, *(after[a] if a == axis else before[axis] for a in (2, 3))])
        else:
            scales = g.value(g.inputs[slot := min(2, len(g.inputs) - 1)])
            operands[slot] = g.constant([scales[a] if a == axis else 1 for a in range(4)], np.float32)
        matrices.append(g.value(g.write("Resize", operands, **g.attributes)[0])[0, 0])
    # A constant on the right is what converters take for a weight.
    wide = g.Transpose(g.MatMul(g.x, matrices[1]), perm=[0, 1, 3, 2])
    return g.Transpose(g.MatMul(wide, matrices[0].T), perm=[0, 1, 3, 2])


@rule("Resize", alters=True)
def cubic_as_linear(g: Site) -> list[str]:
    """Interpolate linearly."""
    need(g.get("mode") == "cubic")
    return g.again(mode="linear", cubic_coeff_a=None, exclude_outside=None)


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
    need(g.dtype(g.x).kind not in "bO")
    given = [1] * (len(shape) - len(given)) + given
    return g.Mul(g.x, np.ones([new if new != old else 1 for old, new in zip(given, shape, strict=True)]))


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


@rule("Gather")
def gather_as_slices(g: Site) -> str:
    """Take constant indices with Slice."""
    indices, axis = g.value(g.inputs[1]), g.get("axis") % g.rank(g.x)
    need(indices.ndim <= 1 and 0 < indices.size <= MOST_PIECES)
    starts = [index if index >= 0 else index + g.size(g.x, axis) for index in indices.ravel().tolist()]
    parts = [g.slice(g.x, axis, start, start + 1) for start in starts]
    if indices.ndim == 0:
        return g.along("Squeeze", parts[0], [axis])
    return g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@rule("Gather", caveat="The indices of the Gather must not be negative.")
def gather_from_longer_table(g: Site) -> list[str]:
    """Add rows of zeros to a short table, for a converter that tries it with made-up indices."""
    table = g.value(g.x)
    need(g.get("axis") == 0 and len(table) < TABLE_ROWS and not g.facts.is_constant(g.inputs[1]))
    longer = np.concatenate([table, np.zeros((TABLE_ROWS - len(table), *table.shape[1:]), table.dtype)])
    return g.again(g.constant(longer, table.dtype), g.inputs[1])


@rule("Cast", caveat=f"The integers that the Cast reads must be from 0 to {TABLE_ROWS - 1}.", through=RESHAPES)
def cast_as_lookup(g: Site) -> str:
    """Look the integers up in a table of floats."""
    need(g.dtype(g.x) in (np.int32, np.int64) and is_float(g.dtype(g.y)))
    table = g.constant(np.arange(TABLE_ROWS)[:, None], g.dtype(g.y))
    return g.reshape(g.Gather(table, _before(g, g.x, *RESHAPES)), g.shape(g.y))


@rule(
    "MatMul",
    caveat="The integers that were encoded as one-hot must be among the classes.",
    through=(*RESHAPES, "Expand", "Equal", "Cast"),
)
def one_hot_product_as_gather(g: Site) -> str:
    """Look rows up, where a one-hot encoding is multiplied by a table."""
    cast = g.producer(g.x, "Cast")
    spread, classes = sorted(g.producer(cast.input[0], "Equal").input, key=g.facts.is_constant)
    column, rows = _before(g, spread, "Expand"), g.size(g.inputs[1], 0)
    need(g.rank(g.inputs[1]) == 2 and g.size(classes, -1) == rows)
    need(g.value(classes).ravel().tolist() == list(range(rows)) and g.dtype(column) in (np.int32, np.int64))
    need(g.shape(column) == [*g.shape(g.x)[:-1], 1] and attribute(cast, "to"))
    indices = g.reshape(_before(g, column, *RESHAPES), g.shape(column)[:-1])
    return g.Gather(g.inputs[1], indices)


def _before(g: Site, name: str, *operators: str) -> str:
    """The tensor that a chain of these operators starts from."""
    while (node := g.rewriter.producers.get(name)) and node.op_type in operators:
        name = node.input[0]
    return name


@rule("Pad")
def pad_as_concat(g: Site) -> str:
    """Concatenate the borders."""
    pads, mode, rank, result = g.setting("pads", 1), g.get("mode"), g.rank(g.x), g.x
    need(pads and not g.operand(3) and min(pads) >= 0 and mode in ("constant", "reflect", "edge"))
    for axis in (axis for axis in range(rank) if pads[axis] or pads[axis + rank]):
        counts, shape = (pads[axis], pads[axis + rank]), g.shape(result)
        if mode == "constant":
            fill = np.ravel(g.setting("value", 2, 0))[0]
            blocks = [np.full([*shape[:axis], count, *shape[axis + 1 :]], fill) for count in counts]
            sides = [[g.constant(block, g.dtype(g.x))] if block.size else [] for block in blocks]
        else:
            need(sum(counts) <= MOST_PIECES)
            sources = np.pad(np.arange(shape[axis]), counts, mode).tolist()
            borders = sources[: counts[0]], sources[counts[0] + shape[axis] :]
            sides = [[g.slice(result, axis, index, index + 1) for index in border] for border in borders]
        result = g.Concat(*sides[0], result, *sides[1], axis=axis)
    return result


@rule("DepthToSpace", "SpaceToDepth")
def blocks_as_transpose(g: Site) -> str:
    """Write it with Reshape and Transpose."""
    (n, c, h, w), b = g.shape(g.x), g.get("blocksize")
    if g.op == "SpaceToDepth":
        need(g.get("mode", "DCR") == "DCR")
        split, order = [n, c, h // b, b, w // b, b], [0, 3, 5, 1, 2, 4]
    elif g.get("mode") == "CRD":
        split, order = [n, c // b**2, b, b, h, w], [0, 1, 4, 2, 5, 3]
    else:
        split, order = [n, b, b, c // b**2, h, w], [0, 3, 4, 1, 5, 2]
    return g.reshape(g.Transpose(g.reshape(g.x, split), perm=order), g.shape(g.y))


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


@rule("Trilu")
def trilu_as_mul(g: Site) -> str:
    """Multiply by a triangular mask."""
    ones, diagonal = np.ones([g.size(g.floats(), axis) for axis in (-2, -1)]), g.setting("k", 1, 0)
    return g.Mul(g.x, (np.triu if g.get("upper") else np.tril)(ones, diagonal))


@rule("Dropout")
def dropout_as_identity(g: Site) -> str:
    """Leave it out, as it does nothing in inference."""
    need(not g.setting("training_mode", 2))
    return g.x
