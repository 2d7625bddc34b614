"""ArgMax, Hardmax, OneHot and TopK as other operators. Of equal values the first wins, as onnx defines it."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...model.tensors.fills import Array, is_float
from ..rule import rule
from ..site import Site, need
from .formulas import (
    WHOLE_FLOATS,
    as_type,
    finite,
    in_reverse_order,
    minus_one_if_negative,
    one_if_zero,
    swapped_with_last,
)

MOST_ROUNDS = 32
LONGEST_RANKED, MOST_PAIRS = 1 << 10, 1 << 24
Comparison: TypeAlias = Callable[[Site, str, str], str]  # gives -1 where the first is less and else 0, in float32


def _by_less(g: Site, first: str, second: str) -> str:
    return g.Mul(g.cast(g.Less(first, second), np.float32), -1)


def _by_floor(g: Site, first: str, second: str) -> str:
    return minus_one_if_negative(g, g.Sub(first, second))


def _single_floats(g: Site) -> str:
    """The operand in float32, where that has all its values."""
    dtype = g.dtype(g.x)
    need(dtype == np.float32 or dtype.itemsize < 4)
    return as_type(g, g.x, np.float32)


def _axis(g: Site) -> int:
    return int(g.get("axis") % g.rank(g.x))


def _positions(size: int, axis: int, rank: int) -> Array:
    """0, 1, 2 and so on, along this axis of a tensor."""
    need(size <= WHOLE_FLOATS)
    return np.arange(size).reshape([size] + [1] * (rank - 1 - axis))


def _priorities(g: Site, x: str, axis: int) -> Array:
    """They count down to 1 along the axis."""
    return g.size(x, axis) - _positions(g.size(x, axis), axis, g.rank(x))


def _is_largest(g: Site, x: str, axis: int, compare: Comparison) -> str:
    return g.Add(compare(g, x, g.along("ReduceMax", x, [axis])), 1)


def _position_of_extreme(g: Site, x: str, compare: Comparison) -> str:
    axis, keepdims = _axis(g), g.get("keepdims")
    is_largest = _is_largest(g, x if g.op == "ArgMax" else in_reverse_order(g, x), axis, compare)
    size, is_last = g.size(x, axis), g.get("select_last_index")
    scores = g.Mul(is_largest, _positions(size, axis, g.rank(x)) if is_last else _priorities(g, x, axis))
    best = g.along("ReduceMax", scores, [axis], keepdims=keepdims)
    return g.cast(best if is_last else g.Sub(size, best), np.int64)


@rule("ArgMax", "ArgMin")
def arg_extreme_by_comparing(g: Site) -> str:
    """Compare with the extreme, and take the first position that has it."""
    return _position_of_extreme(g, g.x, _by_less)


@rule("ArgMax", "ArgMin")
def arg_extreme_in_floats(g: Site) -> str:
    """Find the position of the extreme with ReduceMax and float arithmetic."""
    return _position_of_extreme(g, finite(g, _single_floats(g)), _by_floor)


@rule("ArgMin")
def argmin_as_argmax(g: Site) -> str:
    """Take the ArgMax of the negative."""
    return g.ArgMax(in_reverse_order(g, g.x), **g.attributes)


@rule("Hardmax")
def hardmax_in_floats(g: Site) -> str:
    """Mark the first maximum with ReduceMax and float arithmetic."""
    axis, x = _axis(g), finite(g, _single_floats(g))
    is_flattened = g.opset < 13 and axis < g.rank(x) - 1
    if is_flattened:
        x = g.reshape(x, [*g.shape(x)[:axis], math.prod(g.shape(x)[axis:])])
    scores = g.Mul(_is_largest(g, x, axis, _by_floor), _priorities(g, x, axis))
    marks = g.Relu(g.Sub(scores, g.Sub(g.along("ReduceMax", scores, [axis]), 1)))
    return as_type(g, g.reshape(marks, g.shape(g.x)) if is_flattened else marks, g.dtype(g.x))


def _classes(g: Site) -> tuple[str, Array]:
    """The indices of a OneHot as integers with the new axis, and the classes along that axis."""
    depth, rank = int(g.value(g.inputs[1]).item()), g.rank(g.x) + 1
    axis = g.get("axis") % rank
    indices = g.cast(g.x, np.int64) if is_float(g.dtype(g.x)) else g.x
    return g.along("Unsqueeze", indices, [axis]), _positions(depth, axis, rank)


def _off_and_on(g: Site) -> list[str]:
    return [g.slice(g.inputs[2], 0, start, start + 1) for start in (0, 1)]


@rule("OneHot")
def one_hot_by_comparing(g: Site) -> str:
    """Compare the indices with each class, and choose with Where."""
    (indices, classes), (off, on) = _classes(g), _off_and_on(g)
    indices = indices if g.dtype(indices) == np.int32 else as_type(g, indices, np.int64)
    return g.Where(g.Or(g.Equal(indices, classes), g.Equal(indices, classes - classes.size)), on, off)


@rule("OneHot")
def one_hot_in_floats(g: Site) -> str:
    """Mark the class whose distance from the index is 0, with float arithmetic."""
    (indices, classes), (off, on) = _classes(g), _off_and_on(g)
    need(g.dtype(on).kind in "fi" and 2 * classes.size <= WHOLE_FLOATS)
    indices = g.cast(indices, np.float32)
    indices = g.Sub(indices, g.Mul(minus_one_if_negative(g, indices), classes.size))
    marks = as_type(g, one_if_zero(g, g.Sub(indices, classes)), g.dtype(on))
    if g.facts.is_constant(g.inputs[2]) and g.value(g.inputs[2]).tolist() == [0, 1]:
        return marks
    return g.Add(g.Mul(marks, on), g.Mul(g.Sub(1, marks), off))


def _k(g: Site) -> int:
    need(k := int(np.ravel(g.setting("k", 1))[0]))
    return k


def _largest_first(g: Site, x: str) -> str:
    """What a TopK of the largest has to read in place of `x`. Used on its values, it gives those of the node."""
    return x if g.get("largest", 1) else in_reverse_order(g, x)


@rule("TopK")
def top_k_in_rounds(g: Site) -> list[str]:
    """Take the maximum k times, and strike it out each time, with float arithmetic."""
    axis, x = _axis(g), _largest_first(g, _single_floats(g))
    need(_k(g) <= MOST_ROUNDS)
    # What is struck out becomes the least value, since a huge constant is infinite in half precision.
    least = g.Mul(g.along("ReduceMax", g.Mul(x, -1), [axis]), -1)
    priorities, values, bests = g.constant(_priorities(g, x, axis), np.float32), [], []
    for remaining in reversed(range(_k(g))):
        values.append(g.along("ReduceMax", x, [axis]))
        scores = g.Mul(g.Add(_by_floor(g, x, values[-1]), 1), priorities)
        bests.append(g.along("ReduceMax", scores, [axis]))
        if remaining:
            kept = g.clip(g.Sub(bests[-1], scores), 0, 1)
            x, priorities = g.Add(g.Mul(x, kept), g.Mul(g.Sub(1, kept), least)), g.Mul(kept, priorities)
    top, best = (g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0] for parts in (values, bests))
    return [as_type(g, _largest_first(g, top), g.dtype(g.x)), g.cast(g.Sub(g.size(g.x, axis), best), np.int64)]


def _places(g: Site, x: str, compare: Comparison) -> tuple[str, str]:
    """Each element's place in the order, from a comparison with every other element.

    Returns `x` with a new axis after the node's, and marks that are 1 where the new axis has the element's place.
    """
    axis, size = _axis(g), g.size(x, _axis(g))
    need(size <= LONGEST_RANKED and size * math.prod(filter(None, g.dims(x))) <= MOST_PAIRS)
    rank = g.rank(x) + 1
    down, across = g.along("Unsqueeze", x, [axis + 1]), g.along("Unsqueeze", x, [axis])
    rows, columns = _positions(size, axis, rank), _positions(size, axis + 1, rank)
    # An element moves back for each later one that beats it, and forward for each earlier one that it beats.
    beaten = g.Mul(compare(g, *((down, across) if g.get("largest", 1) else (across, down))), rows < columns)
    back, forward = (g.along("ReduceSum", beaten, [summed], keepdims=0) for summed in (axis + 1, axis))
    moves = g.along("Unsqueeze", g.Sub(forward, back), [axis + 1])
    return down, one_if_zero(g, g.Add(moves, rows - _positions(_k(g), axis + 1, rank)))


def _marked(g: Site, marks: str, values: str | Array) -> str:
    return g.along("ReduceSum", g.Mul(marks, values), [_axis(g)], keepdims=0)


def _marked_indices(g: Site, marks: str) -> str:
    return g.cast(_marked(g, marks, _positions(g.size(g.x, _axis(g)), _axis(g), g.rank(marks))), np.int64)


@rule("TopK")
def top_k_by_counting(g: Site) -> list[str]:
    """Count the elements that beat each one, with float arithmetic."""
    x, marks = _places(g, _single_floats(g), _by_floor)
    return [as_type(g, _marked(g, marks, x), g.dtype(g.x)), _marked_indices(g, marks)]


@rule("TopK")
def top_k_by_comparing(g: Site) -> list[str]:
    """Count the elements that beat each one with Less, and gather the first k."""
    indices = _marked_indices(g, _places(g, g.x, _by_less)[1])
    return [g.GatherElements(g.x, indices, axis=_axis(g)), indices]


@rule("TopK")
def top_one_as_argmax(g: Site) -> list[str]:
    """Take the extreme and its position."""
    need(_k(g) == 1)
    extreme = "Max" if g.get("largest", 1) else "Min"
    return [g.along(f"Reduce{extreme}", g.x, [_axis(g)]), *g.write(f"Arg{extreme}", [g.x], axis=_axis(g))]


@rule("TopK")
def top_k_over_rows(g: Site) -> list[str]:
    """Take it over the rows of a matrix."""
    axis, shape = _axis(g), g.shape(g.x)
    need((len(shape), axis) != (2, 1))
    rows = g.reshape(swapped_with_last(g, g.x, axis), [-1, shape[axis]])
    shape[axis], shape[-1] = shape[-1], _k(g)
    results = g.again(rows, *g.inputs[1:], axis=1)
    return [name and swapped_with_last(g, g.reshape(name, shape), axis) for name in results]


def _top(g: Site, x: str, k: int, largest: int) -> list[str]:
    return g.write("TopK", [x, g.constant([k])], 2, axis=_axis(g), largest=largest)


@rule("TopK")
def top_k_from_both_ends(g: Site) -> list[str]:
    """Sort one half from the top and the other from the bottom, with a smaller k each."""
    axis, k, largest = _axis(g), _k(g), g.get("largest", 1)
    size = g.size(g.x, axis)
    half = (size + 1) // 2
    need(k > half)
    # Read backwards, equal values come in the order that is right once they are reversed again.
    backwards = g.Gather(g.x, g.constant(np.arange(size)[::-1]), axis=axis)
    wanted = g.constant(size - 1 - np.arange(half, k))
    values, indices = (g.Gather(name, wanted, axis=axis) for name in _top(g, backwards, size - half, 1 - largest))
    pairs = zip(_top(g, g.x, half, largest), (values, g.Sub(size - 1, indices)), strict=True)
    return [g.Concat(*pair, axis=axis) for pair in pairs]


@rule("TopK")
def top_k_in_two_rounds(g: Site) -> list[str]:
    """Take half of k, strike those out, and take the other half."""
    axis, k, largest = _axis(g), _k(g), g.get("largest", 1)
    need(k > 1)
    first = _top(g, g.floats(), k // 2, largest)
    worst = -math.inf if largest else math.inf
    rest = g.ScatterElements(g.x, first[1], g.write("Min" if largest else "Max", [first[0], worst])[0], axis=axis)
    return [g.Concat(*pair, axis=axis) for pair in zip(first, _top(g, rest, k - k // 2, largest), strict=True)]
