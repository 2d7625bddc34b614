"""The default measure of error: that of the worst part of any output, as a share of the part's own range."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..model.running.compare_outputs import CERTAIN
from ..model.tensors.fills import Array, is_float
from ..model.tensors.values import Value

RUINED = CERTAIN  # the error of results that are no numbers, or that have another shape
FOR_A_RANGE, FOR_AN_ERROR = 8, 32  # the fewest values that each is taken from
MOST_BLOCKS, LONGEST_BLOCK = 16, 64  # of positions with fewer values, such as a classifier's, that count together
CONSTANT = 1e-6  # of the widest part: one that moves less is taken to stand still, as a channel that training shut does
# A probability that stays near 0, or a channel that a Relu all but shuts, has a range that nobody cares for.
OF_WIDEST_PROBABILITY, OF_USUAL_ACTIVATION = 1 / 16, 1 / 4


@dataclass(frozen=True)
class Loss:
    error: float
    where: str = ""  # the worst part, or what is wrong


@dataclass(frozen=True)
class Reference:
    """What the float model gives for one sample."""

    outputs: Sequence[Value]
    probabilities: Mapping[int, Array]  # by an output's position: which of its elements a Sigmoid or a Softmax gave


class OwnScale:
    """A part is what lies at one position along one axis, such as a channel, in all samples."""

    def __init__(self, names: Sequence[str], judged: Sequence[Reference], others: Sequence[Reference]) -> None:
        """The `others` only help to tell the ranges of parts that have few values."""
        self.names, self.expected = names, [reference.outputs for reference in judged]
        self._ranges = {
            position: dict(_ranges(position, judged, others))
            for position, value in enumerate(self.expected[0])
            if isinstance(value, np.ndarray) and is_float(value.dtype)
        }

    def loss(self, results: Sequence[Sequence[object]]) -> Loss:
        """`results` has the outputs for the first judged samples."""
        found = [Loss(0.0)]
        for position, name in enumerate(self.names):
            pairs = [(want[position], got[position]) for want, got in zip(self.expected, results, strict=False)]
            if arrays := [(want, np.asarray(got)) for want, got in pairs if isinstance(want, np.ndarray)]:
                worst = self._of_output(position, arrays)
                found.append(Loss(min(worst.error, RUINED), f"{name}{worst.where}"))
        return max(found, key=lambda loss: loss.error)

    def _of_output(self, position: int, pairs: Sequence[tuple[Array, Array]]) -> Loss:
        for want, got in pairs:
            if want.squeeze().shape != got.squeeze().shape:
                return Loss(RUINED, f", which has the shape {list(got.shape)}, not {list(want.shape)}")
        pairs = [(want, got.reshape(want.shape)) for want, got in pairs]
        if position not in self._ranges:
            wrong = sum(np.count_nonzero(want != got) for want, got in pairs)
            return Loss(wrong / max(1, sum(want.size for want, _ in pairs)), ", by the share of elements that differ")
        squares = [_squared_errors(want, got) for want, got in pairs]
        if any(np.isnan(square).any() for square in squares):
            return Loss(RUINED, ", which has NaN or infinity")
        losses = (_along(axis, squares, ranges) for axis, ranges in self._ranges[position].items())
        return max(losses, key=lambda loss: loss.error, default=Loss(0.0))


def typical_error(want: Array, got: Array) -> float:
    """For a tensor inside the model, whose parts need not all matter: their errors' root mean square, each up to 1."""
    squares = [np.nan_to_num(_squared_errors(want, got.reshape(want.shape)), nan=RUINED)]
    found = [0.0]
    for axis, ranges in _ranges(0, [Reference([want], {})], []):
        rows = _rows(squares, axis)
        found.append(float(np.sqrt(np.minimum(rows.mean(1) / ranges**2, 1).mean())))
    return max(found)


def rounded(value: float) -> str:
    """To two digits, and without an exponent where that is short."""
    return f"{float(f'{value:.2g}'):g}"


def _squared_errors(want: Array, got: Array) -> Array:
    """NaN where only one of the two is a number."""
    want, got = want.astype(np.float64), got.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0.0, (want - got) ** 2)
    return np.where(np.isfinite(squares), squares, np.nan)


def _along(axis: int | None, squares: Sequence[Array], ranges: Array) -> Loss:
    rows = _rows(squares, axis)
    if not rows.size:
        return Loss(0.0)
    step = _rows_for(FOR_AN_ERROR, rows)
    if step > 1:  # the worst of many small blocks is mostly chance
        step = max(step, min(len(rows) // MOST_BLOCKS, LONGEST_BLOCK))
    starts = _blocks(rows, step)
    ends = np.append(starts[1:], len(rows))
    errors = np.sqrt(np.add.reduceat(rows.mean(1) / ranges**2, starts) / (ends - starts))
    first, last = starts[worst := errors.argmax()], ends[worst] - 1
    part = f"position {first}" if first == last else f"positions {first} to {last}"
    scale = f"with a range of {rounded(ranges[first : last + 1].min())}, where the widest is {rounded(ranges.max())}"
    return Loss(float(errors[worst]), "" if len(starts) == 1 else f", at {part} of axis {axis} ({scale})")


def _ranges(
    position: int, judged: Sequence[Reference], others: Sequence[Reference]
) -> Iterator[tuple[int | None, Array]]:
    """For each axis that has one length in all samples, the range at each position. None is the output as a whole."""
    shapes = [np.shape(reference.outputs[position]) for reference in (*judged, *others)]
    lengths = enumerate(zip(*shapes, strict=True)) if len(set(map(len, shapes))) == 1 else ()
    axes: list[int | None] = [axis for axis, sizes in lengths if min(sizes) == max(sizes) > 1]
    for axis in axes or [None]:
        is_enough = _rows([reference.outputs[position] for reference in judged], axis).shape[1] >= FOR_AN_ERROR
        references = judged if is_enough else [*judged, *others]
        rows = _rows([reference.outputs[position] for reference in references], axis).astype(np.float64)
        if rows.size:
            marks = [reference.probabilities.get(position) for reference in references]
            is_probability = np.zeros(len(rows), bool) if marks[0] is None else _rows(marks, axis).all(1)
            yield axis, _floored(np.where(np.isfinite(rows), rows, np.nan), np.asarray(is_probability))


def _floored(rows: Array, is_probability: Array) -> Array:
    starts = _blocks(rows, _rows_for(FOR_A_RANGE, rows))
    low, high = (
        np.repeat(np.nan_to_num(end.reduceat(end.reduce(rows, 1), starts)), np.diff(starts, append=len(rows)))
        for end in (np.fmin, np.fmax)
    )
    ranges = high - low
    least = np.where(is_probability, OF_WIDEST_PROBABILITY * ranges[is_probability].max(initial=0), 0.0)
    if (is_cut := (low == 0) & (high > 0) & ~is_probability).any():
        least[is_cut] = OF_USUAL_ACTIVATION * np.median(ranges[is_cut])
    ranges = np.maximum(ranges, least)
    moves = ranges > np.where(is_probability, 0, CONSTANT * ranges.max())
    return np.where(moves, ranges, max(np.abs(high).max(), np.abs(low).max()) or 1.0)


def _rows(arrays: Sequence[Value], axis: int | None) -> Array:
    """A row for each position, with its values in all the arrays."""
    moved = [np.ravel(array)[None] if axis is None else np.moveaxis(np.asarray(array), axis, 0) for array in arrays]
    return np.concatenate([array.reshape(len(array), array.size // len(array)) for array in moved], 1)


def _rows_for(values: int, rows: Array) -> int:
    return int(-(-values // rows.shape[1]))


def _blocks(rows: Array, step: int) -> Array:
    """The first rows of blocks that have at least `step` rows each."""
    return np.arange(0, max(1, len(rows) - step + 1), step)
