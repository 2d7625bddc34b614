"""By how much each element of a result may be off, given what rounding was seen to do to it."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..tensors.fills import Array

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# A difference is clearly beyond rounding at MARGIN times what that does. A part of the margin goes into the errors
# that are tried, so that values near a threshold, such as a Relu's, are seen to cross it.
MARGIN, EXAGGERATION = 8, 4
PART = 16  # the fewest elements that have a scale of their own
LONGEST_RECORD = 128  # of a flat list of records, such as a box and its scores
MASKS_FROM, MASK_GAP = 2.0**13, 2.0**10


def allowance(expected: Array, others: Sequence[Array], epsilon: float = 0.0) -> Array:
    """`others` are the same result with exaggerated rounding. `epsilon` is the runtime's, if that is not the type's."""
    sizes = finite_sizes(expected)
    moved = sizes * (max(epsilon, EPSILON[name]) if (name := expected.dtype.name) in EPSILON else 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = [
            expected.astype(np.float64) - other.astype(np.float64) for other in others if other.shape == sizes.shape
        ]
        moved = moved + (np.max(list(map(finite_sizes, gaps)), 0) / EXAGGERATION if gaps else 0.0)
        is_mask = _masks(sizes)
        return np.asarray(MARGIN * np.where(is_mask, moved, _on_own_scale(np.where(is_mask, 0.0, moved))))


def finite_sizes(array: Array) -> Array:
    """Absolute values, with 0 for NaN and infinity."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(np.abs(array.astype(np.float64)), nan=0.0, posinf=0.0))


def _masks(sizes: Array) -> Array:
    """The values that stand for infinity: large, and far from all others. They say nothing about their neighbours."""
    top = sizes[sizes < MASKS_FROM].max(initial=0)
    for size in np.exp2(np.unique(np.floor(np.log2(sizes[sizes >= MASKS_FROM])))):
        if top and size > MASK_GAP * top:
            return np.asarray(sizes >= size)
        top = size
    return np.zeros(sizes.shape, bool)


def _on_own_scale(errors: Array) -> Array:
    """For each element, the largest error in the best-behaved part that holds it.

    A part is what lies at some positions along one axis, such as the scores that follow a detector's boxes.
    """
    result = np.full(errors.shape, errors.max(initial=0))
    for axis, length in enumerate(errors.shape if errors.size else ()):
        others = tuple(other for other in range(errors.ndim) if other != axis)
        for largest in _largest_in_parts(errors.max(others), -(-PART * length // errors.size)):
            result = np.minimum(result, np.expand_dims(largest, others))
    return result


def _largest_in_parts(values: Array, count: int) -> Iterator[Array]:
    """A part has at least `count` positions. They are next to each other, or at the same place in each record."""
    if count < len(values):
        stretches = _sliding(np.maximum, values, count)
        yield _sliding(np.minimum, np.pad(stretches, count - 1, constant_values=np.inf), count)
    for record in range(2, min(LONGEST_RECORD, len(values) // count) + 1) if count > 1 else ():
        if len(values) % record == 0:
            yield np.resize(values.reshape(-1, record).max(0), len(values))


def _sliding(combine: np.ufunc, values: Array, width: int) -> Array:
    result = values[: len(values) - width + 1]
    for shift in range(1, width):
        result = combine(result, values[shift : shift + len(result)])
    return result
