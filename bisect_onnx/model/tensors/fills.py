"""Values that tell nothing about the user's model: plain numbers and seeded noise.

A value is recognised as one of these by its content, so no record of where it came from can go stale.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# Bundles hold these, so a style keeps its values for good.
PLAIN = {"zeros": 0, "ones": 1, "minus ones": -1, "hundreds": 100, "minus hundreds": -100, "huge": 100_000}
# For each style of noise: the range of floats, and the bound of integers.
NOISE = {
    "bland": (-0.1, 0.1, 2),
    "varied": (-1.0, 1.0, 8),
    "wide": (-8.0, 8.0, 64),
    "positive": (0.5, 1.5, 3),
    "negative": (-1.5, -0.5, 3),
    "large": (100.0, 1000.0, 64),
    "large negative": (-1000.0, -100.0, 64),
}
STREAMS = 64  # so that each tensor can have noise of its own
# With many streams, a few bits of the user's own would often match one by chance, and pass for noise.
FEW_STREAMS, FEW_BITS = 4, 32
GLANCE = 32  # elements that are compared before all of them are
COMPARED_AT_ONCE = 1 << 20
PERIOD = 251  # of noise that repeats. A prime, so that rows and channels still differ


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


@dataclass(frozen=True)
class Fill:
    style: str  # a key of PLAIN or NOISE
    stream: int = 0
    repeats: bool = False  # then it takes next to no room in a zip

    def make(self, shape: Shape, dtype: np.dtype[Any], seed: int) -> Array:
        if dtype.kind == "O":
            return np.full(shape, "" if self.style == "zeros" else "1", object)
        if self.style in PLAIN:
            return np.full(shape, _held(PLAIN[self.style], dtype), dtype)
        size, floats, (low, high, bound) = math.prod(shape), is_float(dtype), NOISE[self.style]
        stream = self.stream % _streams(size, dtype)
        unit = np.resize(_start(seed, stream), size) if self.repeats or size <= PERIOD else _unit(seed, stream, size)
        values = low + (high - low) * unit if floats else np.floor(unit * (2 if dtype.kind == "b" else bound))
        with np.errstate(invalid="ignore", over="ignore"):  # narrow integers wrap around
            return values.astype(dtype).reshape(shape)


ZEROS, ONES = Fill("zeros"), Fill("ones")


def _held(number: int, dtype: np.dtype[Any]) -> Array:
    """The number in that type, or 1 if the type has nothing near it."""
    with np.errstate(invalid="ignore", over="ignore"):
        held = np.array(number).astype(dtype)
    is_near = number in (0, 1) or abs(held.astype(np.complex128) - number) < abs(number) / 8
    return held if is_near else np.array(1).astype(dtype)


def _streams(size: int, dtype: np.dtype[Any]) -> int:
    return STREAMS if size * (8 * dtype.itemsize if is_float(dtype) else 1) >= FEW_BITS else FEW_STREAMS


def _unit(seed: int, stream: int, size: int) -> Array:
    return np.random.default_rng([seed, stream]).random(size, np.float32)


@lru_cache(maxsize=4 * STREAMS)
def _start(seed: int, stream: int) -> Array:
    return _unit(seed, stream, PERIOD)


def fill_of(array: Array, seed: int) -> Fill | None:
    """The fill that gives this array, or None if it holds values of its own."""
    start = _content(array.flat[:GLANCE])
    for found in _beginnings(array.dtype, min(array.size, GLANCE), seed).get(start, ()):
        for fill in (found, replace(found, repeats=True)) if found.style in NOISE else (found,):
            if array.size <= GLANCE or _gives(fill, array, seed):
                return fill
    return None


def _gives(fill: Fill, array: Array, seed: int) -> bool:
    """A plain fill is compared in parts, since weights of any size may be all zeros."""
    parts = [array]
    if fill.style in PLAIN and array.size > COMPARED_AT_ONCE:
        parts = np.array_split(array.ravel(), array.size // COMPARED_AT_ONCE)
    return all(_content(fill.make(part.shape, part.dtype, seed)) == _content(part) for part in parts)


def fill_at_start(array: Array, seed: int) -> Fill | None:
    """The start is enough to tell: reading all of a huge tensor would cost its size in memory."""
    return fill_of(array.flat[: GLANCE**2], seed)


def unused_streams(arrays: Iterable[Array], seed: int) -> Iterator[int]:
    """Without end, the streams whose noise none of the arrays holds. All styles of a stream vary alike."""
    used = {fill.stream for array in arrays if (fill := fill_at_start(array, seed)) and fill.style in NOISE}
    return itertools.cycle(sorted(set(range(STREAMS)) - used) or range(STREAMS))


def resized(array: Array, shape: Shape, seed: int) -> Array:
    """The same kind of values in another shape."""
    if array.ndim == len(shape) and all(new <= old for new, old in zip(shape, array.shape, strict=True)):
        result = np.array(array[tuple(slice(size) for size in shape)], array.dtype)
    else:
        result = np.resize(array.flat[: math.prod(shape)], shape)
    fill = fill_at_start(array, seed) if array.size else ONES
    return fill.make(shape, array.dtype, seed) if fill else result


@lru_cache(maxsize=1024)
def _beginnings(dtype: np.dtype[Any], size: int, seed: int) -> dict[bytes, list[Fill]]:
    found: dict[bytes, list[Fill]] = {}
    noise = (Fill(style, stream) for style in NOISE for stream in range(_streams(size, dtype)))
    for fill in (*map(Fill, PLAIN), *noise):
        found.setdefault(_content(fill.make((size,), dtype, seed)), []).append(fill)
    return found


def _content(array: Array) -> bytes:
    return repr(array.ravel().tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
