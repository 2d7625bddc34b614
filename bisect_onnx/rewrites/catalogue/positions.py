"""The rows that an indexing operator reads or writes, when its data is seen as one matrix.

Positions are computed in float32, which more converters have than integer arithmetic. Constant indices fold.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...model.tensors.fills import Array
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_EXACT


@dataclass(frozen=True)
class Rows:
    count: int
    width: int
    positions: str  # a vector, in the order of the results or the updates


def from_front(g: Site, indices: str, sizes: int | Array) -> str:
    """The indices as floats, with negative ones counted from the front."""
    need(np.max(sizes) <= MOST_EXACT)
    if g.facts.is_constant(indices):
        return g.constant(g.value(indices).astype(np.int64) % sizes, np.float32)
    floats = g.cast(indices, np.float32)
    return g.Sub(floats, g.Mul(g.clip(floats, -1, 0), sizes))


def rows_of(g: Site) -> Rows:
    shape = g.shape(g.x)
    find = {"GatherND": _tuples, "ScatterND": _tuples, "ReverseSequence": _reversed, "TensorScatter": _appended}
    depth, positions = find.get(g.op, _elements)(g, shape)
    need(math.prod(shape[:depth]) <= MOST_EXACT)
    flat = g.reshape(positions, [math.prod(g.shape(positions))])
    return Rows(math.prod(shape[:depth]), math.prod(shape[depth:]), flat)


# Each of these returns how many of the data's axes make up the rows, and the positions.


def _elements(g: Site, shape: list[int]) -> tuple[int, str]:
    axis, sizes = g.get("axis") % len(shape), g.shape(g.inputs[1])
    need(math.prod(sizes) <= MOST_ELEMENTS)
    places = np.indices(sizes)
    places[axis] = 0
    starts = np.ravel_multi_index(tuple(places), shape).ravel()
    own = from_front(g, g.reshape(g.inputs[1], [starts.size]), shape[axis])
    if (stride := math.prod(shape[axis + 1 :])) > 1:
        own = g.Mul(own, stride)
    return len(shape), g.Add(own, starts) if starts.any() else own


def _tuples(g: Site, shape: list[int]) -> tuple[int, str]:
    (*sizes, length), shared = g.shape(g.inputs[1]), g.get("batch_dims", 0)
    indexed, count, batches = shape[shared : shared + length], math.prod(sizes), math.prod(shape[:shared])
    positions = from_front(g, g.reshape(g.inputs[1], [count, length]), np.array(indexed))
    if length > 1:
        strides = np.array([math.prod(indexed[axis + 1 :]) for axis in range(length)])
        positions = g.along("ReduceSum", g.Mul(positions, strides), [1])
    if batches > 1:
        positions = g.Add(positions, np.repeat(np.arange(batches) * math.prod(indexed), count // batches)[:, None])
    return shared + length, positions


def _reversed(g: Site, shape: list[int]) -> tuple[int, str]:
    time_axis = g.get("time_axis")
    times, own = np.indices(shape[:2])[time_axis], np.arange(shape[0] * shape[1]).reshape(shape[:2])
    lengths = g.reshape(g.cast(g.inputs[1], np.float32), [shape[0], 1] if time_axis else [1, shape[1]])
    moves = g.Mul(g.clip(g.Sub(lengths, times), 0, 1), g.Sub(lengths, 2 * times + 1))
    return 2, g.Add(moves if time_axis else g.Mul(moves, shape[1]), own)


def _appended(g: Site, shape: list[int]) -> tuple[int, str]:
    axis = g.get("axis") % len(shape)
    size, steps = shape[axis], np.arange(g.size(g.inputs[1], axis))
    starts = g.cast(g.inputs[2], np.float32) if g.operand(2) else g.constant(np.zeros(shape[0]), np.float32)
    places = g.Add(g.reshape(starts, [shape[0], 1, 1]), steps)
    if g.get("mode") == "circular":
        places = g.Sub(places, g.Mul(g.Floor(g.Div(g.Add(places, 0.5), size)), size))
    return axis + 1, g.Add(places, np.arange(math.prod(shape[:axis])).reshape(shape[0], -1, 1) * size)
