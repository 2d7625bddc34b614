"""Steps along one axis that many rules share. None has a tensor of a rank above 4 that its operand lacks."""

import math
from collections.abc import Sequence

import numpy as np

from ...model.tensors.fills import Array
from ..site import Site, need

MOST_PIECES = 64  # of one Concat
MOST_ELEMENTS = 1 << 22  # of a matrix, a table of positions or a one-hot encoding
MOST_EXACT = 1 << 24  # float32 holds every integer up to this one


def runs(indices: Sequence[int]) -> list[range]:
    """The indices as ascending ranges. Two indices alone make no range with a step."""
    found, start = [], 0
    while start < len(indices):
        end = start + 1
        step = indices[end] - indices[start] if end < len(indices) else 1
        while step > 0 and end < len(indices) and indices[end] - indices[end - 1] == step:
            end += 1
        if (step != 1 and end - start < min(3, len(indices))) or step < 1:
            end, step = start + 1, 1
        found.append(range(indices[start], indices[end - 1] + 1, step))
        start = end
    return found


def sliced(g: Site, x: str, axis: int, run: range) -> str:
    if run.step == 1:
        is_whole = run.start == 0 and (dims := g.facts.dims(x)) is not None and dims[axis] == run.stop
        return x if is_whole else g.slice(x, axis, run.start, run.stop)
    if g.opset < 10:
        return joined(g, [g.slice(x, axis, index, index + 1) for index in run], axis)
    return g.Slice(x, *(g.constant([number]) for number in (run.start, run.stop, axis, run.step)))


def joined(g: Site, parts: Sequence[str], axis: int) -> str:
    return g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def pieces(g: Site, x: str, axis: int, indices: Sequence[int]) -> list[str]:
    """The Slices that together hold these positions."""
    found = runs(indices)
    need(len(found) <= MOST_PIECES)
    written = {run: sliced(g, x, axis, run) for run in dict.fromkeys(found)}
    return [written[run] for run in found]


def take(g: Site, x: str, axis: int, indices: Sequence[int] | Array) -> str:
    """These positions of an axis: by one Slice where that does it, or else by a Gather."""
    found = runs(np.asarray(indices).tolist())
    if len(found) == 1 and (found[0].step == 1 or g.opset >= 10):
        return sliced(g, x, axis, found[0])
    return g.Gather(x, g.constant(indices), axis=axis)


def permuted(g: Site, x: str, order: Sequence[int]) -> str:
    """A Transpose, or a Reshape where only axes of size 1 move."""
    shape = g.shape(x)
    if (moved := [axis for axis in order if shape[axis] > 1]) == sorted(moved):
        return g.reshape(x, [shape[axis] for axis in order])
    return g.Transpose(x, perm=list(order))


def around(shape: Sequence[int], axis: int) -> list[int]:
    """The count of elements before an axis, its size, and the count after it."""
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def times_matrix(g: Site, x: str, axis: int, matrix: str | Array) -> str:
    """Multiply along an axis. The matrix is on the right, where converters take a constant for a weight."""
    shape = g.shape(x)
    if not 2 <= len(shape) <= 4:
        product = times_matrix(g, g.reshape(x, around(shape, axis)), 1, matrix)
        return g.reshape(product, [*shape[:axis], g.size(product, 1), *shape[axis + 1 :]])
    order = list(range(len(shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return permuted(g, g.MatMul(permuted(g, x, order), matrix), order)


def padded(g: Site, x: str, axis: int, before: int, after: int) -> str:
    """Add zeros at the ends of an axis. A negative count cuts elements off."""
    if min(before, after) < 0:
        start, end = max(0, -before), g.size(x, axis) + min(0, after)
        need(start < end)
        x = g.slice(x, axis, start, end)
    pads = [0] * 2 * g.rank(x)
    pads[axis], pads[axis + g.rank(x)] = max(0, before), max(0, after)
    return g.pad(x, pads) if any(pads) else x


def one_hot(g: Site, positions: str, classes: Array) -> str:
    """1 where a whole number in floats meets its class, and 0 elsewhere. The two are broadcast."""
    need(math.prod(np.broadcast_shapes(g.shape(positions), classes.shape)) <= MOST_ELEMENTS)
    distance = g.Sub(positions, classes)
    return g.Relu(g.Sub(1, g.Mul(distance, distance)))


def as_indices(g: Site, positions: str) -> str:
    """Whole numbers in floats as a Gather takes them. Computed ones are int32, which more devices have."""
    return g.cast(positions, np.int64 if g.facts.is_constant(positions) else np.int32)
