"""Operators that write values at indices, as Gathers and products."""

import math

import numpy as np

from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_EXACT, MOST_PIECES, as_indices, one_hot, take
from .formulas import as_type
from .positions import Rows, rows_of

SCATTERS = ("Scatter", "ScatterElements", "ScatterND", "TensorScatter")
# For each reduction: the operator for two values, the one for many, and the value that changes nothing.
REDUCTIONS = {
    "add": ("Add", "ReduceSum", 0),
    "mul": ("Mul", "ReduceProd", 1),
    "max": ("Max", "ReduceMax", None),
    "min": ("Min", "ReduceMin", None),
}


def _matrices(g: Site) -> tuple[Rows, str, str]:
    """The rows that are written, and the data and the updates as matrices."""
    rows, updates = rows_of(g), g.inputs[1 if g.op == "TensorScatter" else 2]
    updates = g.reshape(updates, [g.size(rows.positions, 0), rows.width])
    return rows, g.reshape(g.x, [rows.count, rows.width]), updates


@rule(*SCATTERS)
def scatter_as_gather(g: Site) -> str:
    """Gather each element from the data or from the updates, for constant indices."""
    rows, result, updates = _matrices(g)
    positions, reduction = g.value(rows.positions).astype(np.int64), g.get("reduction", "none")
    need(rows.count <= MOST_ELEMENTS and 0 <= positions.min() <= positions.max() < rows.count)
    if reduction == "none":
        sources = np.arange(rows.count)
        np.maximum.at(sources, positions, rows.count + np.arange(len(positions)))  # the last update stays
        return g.reshape(take(g, g.Concat(result, updates, axis=0), 0, sources), g.shape(g.x))
    need(reduction in REDUCTIONS and np.bincount(positions).max() <= MOST_PIECES)
    (op, _, neutral), waiting = REDUCTIONS[reduction], np.arange(len(positions))
    idle = result if neutral is None else g.constant(np.full([1, rows.width], neutral), g.dtype(g.x))
    table, offset = g.Concat(idle, updates, axis=0), g.size(idle, 0)
    while waiting.size:  # each round applies one update to each row that has any left
        written, first = np.unique(positions[waiting], return_index=True)
        sources = np.arange(rows.count) % offset
        sources[written] = offset + waiting[first]
        [result], waiting = g.write(op, [result, take(g, table, 0, sources)]), np.delete(waiting, first)
    return g.reshape(result, g.shape(g.x))


@rule(*SCATTERS)
def scatter_by_one_hot(g: Site) -> str:
    """Find each element's updates by a one-hot encoding of the indices, and gather them."""
    rows, data, updates = _matrices(g)
    count, own, reduction = g.size(updates, 0), np.arange(rows.count)[:, None], g.get("reduction", "none")
    need(not g.facts.is_constant(rows.positions) and rows.count + count <= MOST_EXACT)
    hits, later = one_hot(g, rows.positions, own), rows.count + np.arange(count)
    if reduction == "none":
        # The updates come after the data, so the greatest position is the last update, if there is one.
        sources = g.along("ReduceMax", g.Add(g.Mul(hits, later - own), own), [1], keepdims=0)
        return g.reshape(g.Gather(g.Concat(data, updates, axis=0), as_indices(g, sources), axis=0), g.shape(g.x))
    need(reduction in REDUCTIONS and rows.count * count * rows.width <= 4 * MOST_ELEMENTS)
    op, reduce, neutral = REDUCTIONS[reduction]
    idle = data if neutral is None else g.constant(np.full([rows.count, rows.width], neutral), g.dtype(g.x))
    sources = as_indices(g, g.Add(g.Mul(hits, later - own), own))
    combined = g.along(reduce, g.Gather(g.Concat(idle, updates, axis=0), sources, axis=0), [1], keepdims=0)
    return g.reshape(g.write(op, [data, combined])[0], g.shape(g.x))


@rule("ScatterElements", "ScatterND")
def scatter_add_as_matmul(g: Site) -> str:
    """Add the product of the updates and a one-hot encoding of the indices."""
    need(g.get("reduction") == "add" and is_float(g.dtype(g.x)))
    rows, data, updates = _matrices(g)
    hits = as_type(g, one_hot(g, rows.positions, np.arange(rows.count)[:, None]), g.dtype(g.x))
    return g.reshape(g.Add(data, g.MatMul(hits, updates)), g.shape(g.x))


@rule(*SCATTERS)
def as_flat_scatter(g: Site) -> str:
    """Work out the position of each row that it writes, and use a ScatterND on a matrix."""
    need(g.op != "ScatterND" or g.rank(g.x) != 2 or g.dims(g.inputs[1])[1:] != [1])
    rows, data, updates = _matrices(g)
    indices = g.cast(g.reshape(rows.positions, [g.size(updates, 0), 1]), np.int64)
    return g.reshape(g.ScatterND(data, indices, updates, reduction=g.attributes.get("reduction")), g.shape(g.x))


@rule("MaxUnpool")
def max_unpool_as_scatter(g: Site) -> str:
    """Scatter the values into zeros."""
    shape, count = g.value(g.inputs[2]).tolist() if g.operand(2) else g.shape(g.y), math.prod(g.shape(g.x))
    need(math.prod(shape) <= MOST_ELEMENTS)
    zeros = g.constant(np.zeros(math.prod(shape)), g.dtype(g.x))
    write = g.ScatterElements if g.opset >= 11 else g.Scatter
    return g.reshape(write(zeros, g.reshape(g.inputs[1], [count]), g.reshape(g.x, [count]), axis=0), shape)
