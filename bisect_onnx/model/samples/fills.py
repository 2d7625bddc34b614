"""Values that tell nothing about the user's model: zeros, ones and seeded noise.

A value is recognised as one of these by its content, so no record of where it came from can go stale.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# For each style of noise: the range of floats, and the bound of integers.
NOISE = {"bland": (-0.1, 0.1, 2), "varied": (-1.0, 1.0, 8), "wide": (-8.0, 8.0, 64), "positive": (0.5, 1.5, 3)}
STREAMS = 4  # so that two operands of one shape can differ
GLANCE = 32  # elements that are compared before all of them are


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


@dataclass(frozen=True)
class Fill:
    style: str  # "zeros", "ones", or a key of NOISE
    stream: int = 0

    def make(self, shape: Shape, dtype: np.dtype[Any], seed: int) -> Array:
        if dtype.kind == "O":
            return np.full(shape, "" if self.style == "zeros" else "1", object)
        if self.style not in NOISE:
            return np.full(shape, self.style == "ones", np.uint8).astype(dtype)
        low, high, bound = NOISE[self.style]
        unit = np.random.default_rng([seed, self.stream]).random(math.prod(shape), np.float32)
        values = low + (high - low) * unit if is_float(dtype) else np.floor(unit * (2 if dtype.kind == "b" else bound))
        with np.errstate(invalid="ignore"):  # narrow integers wrap around
            return values.astype(dtype).reshape(shape)


ZEROS, ONES = Fill("zeros"), Fill("ones")
FILLS = (ZEROS, ONES, *(Fill(style, stream) for style in NOISE for stream in range(STREAMS)))


def fill_of(array: Array, seed: int) -> Fill | None:
    """The fill that gives this array, or None if it holds values of its own."""
    start = _content(array.flat[:GLANCE])
    for fill in _beginnings(array.dtype, min(array.size, GLANCE), seed).get(start, ()):
        if array.size <= GLANCE or _content(fill.make(array.shape, array.dtype, seed)) == _content(array):
            return fill
    return None


def resized(array: Array, shape: Shape, seed: int) -> Array:
    """The same kind of values in another shape."""
    if array.ndim == len(shape) and all(new <= old for new, old in zip(shape, array.shape, strict=True)):
        result = np.array(array[tuple(slice(size) for size in shape)], array.dtype)
    else:
        result = np.resize(array.flat[: math.prod(shape)], shape)
    # The start is enough to tell: reading all of a huge tensor would cost its size in memory.
    fill = fill_of(array.flat[: GLANCE**2], seed)
    return fill.make(shape, array.dtype, seed) if fill else result


@lru_cache(maxsize=1024)
def _beginnings(dtype: np.dtype[Any], size: int, seed: int) -> dict[bytes, list[Fill]]:
    found: dict[bytes, list[Fill]] = {}
    for fill in FILLS:
        found.setdefault(_content(fill.make((size,), dtype, seed)), []).append(fill)
    return found


def _content(array: Array) -> bytes:
    return repr(array.ravel().tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
