"""Operators that pick values by indices, as a plain Gather, as Slices or as a product."""

import math

import numpy as np

from ...model.graph.scopes import attribute
from ...model.tensors.fills import is_float
from ..kinds import TABLE_ROWS
from ..rule import rule
from ..site import Site, need
from .axes import around, as_indices, joined, one_hot, pieces, times_matrix
from .formulas import as_type
from .movement import RESHAPES
from .positions import from_front, rows_of


@rule("GatherElements", "GatherND", "ReverseSequence")
def as_flat_gather(g: Site) -> str:
    """Work out the position of each row that it reads, and take the rows with a plain Gather."""
    rows = rows_of(g)
    picked = g.Gather(g.reshape(g.x, [rows.count, rows.width]), as_indices(g, rows.positions), axis=0)
    return g.reshape(picked, g.shape(g.y))


@rule("Gather")
def gather_as_slices(g: Site) -> str:
    """Take constant indices with Slice."""
    indices, axis = g.value(g.inputs[1]), g.get("axis") % g.rank(g.x)
    need(indices.size)
    starts = [index if index >= 0 else index + g.size(g.x, axis) for index in indices.ravel().tolist()]
    result = joined(g, pieces(g, g.x, axis, starts), axis)
    if indices.ndim == 0:
        return g.along("Squeeze", result, [axis])
    return result if indices.ndim == 1 else g.reshape(result, g.shape(g.y))


@rule("Gather")
def gather_as_matmul(g: Site) -> str:
    """Multiply by a one-hot encoding of the indices, made with float arithmetic."""
    dtype, shape, axis = g.dtype(g.x), g.shape(g.x), g.get("axis") % g.rank(g.x)
    need(is_float(dtype) or (dtype.kind in "biu" and dtype.itemsize <= 2))
    table, count = g.x if is_float(dtype) else g.cast(g.x, np.float32), math.prod(g.shape(g.inputs[1]))
    (outer, size, inner), positions = around(shape, axis), from_front(g, g.inputs[1], shape[axis])
    if outer == 1 and not g.facts.is_constant(positions):
        chosen = as_type(g, one_hot(g, g.reshape(positions, [count, 1]), np.arange(size)), g.dtype(table))
        result = g.MatMul(chosen, g.reshape(table, [size, inner]))
    else:
        chosen = as_type(g, one_hot(g, g.reshape(positions, [1, count]), np.arange(size)[:, None]), g.dtype(table))
        result = times_matrix(g, table, axis, chosen)
    return as_type(g, g.reshape(result, g.shape(g.y)), dtype)


@rule("Gather")
def gather_by_flat_indices(g: Site) -> str:
    """Give it its indices as a vector, and reshape the result."""
    need(g.rank(g.inputs[1]) != 1)
    [flat] = g.again(g.x, g.reshape(g.inputs[1], [math.prod(g.shape(g.inputs[1]))]))
    return g.reshape(flat, g.shape(g.y))


@rule("Gather", "GatherElements")
def gather_from_the_front(g: Site) -> list[str]:
    """Count negative indices from the front."""
    indices = g.inputs[1]
    need(not g.facts.is_constant(indices) or (g.value(indices) < 0).any())
    return g.again(g.x, g.cast(from_front(g, indices, g.size(g.x, g.get("axis"))), g.dtype(indices)))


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
