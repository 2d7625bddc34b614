"""Values that find the edges of a few nodes, where the samples of a whole model never get."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from ..tensors.fills import Array, is_float

Kind: TypeAlias = Literal["ordinary", "whole", "zero", "tiny", "negative", "large", "infinite", "NaN"]
Operands: TypeAlias = Mapping[str, Array]
ORDINARY = 8.0  # the size up to which a value is
MOST_WHOLE = 255
FEW, ENOUGH = 16, 256  # values. Smaller operands are drawn several times
MOST_DRAWS, MOST_DRAWS_OF_WHOLES = 4, 64
# The share of an operand that gets edge values, and their signs. One outlier in a row does other harm than a full row.
LAYOUTS = ((0.5, (-1, 1)), (0.02, (-1, 1)), (1.0, (1,)), (1.0, (-1,)))


@dataclass(frozen=True)
class Edge:
    kind: Kind
    size: float = 0.0  # of large values

    def fits(self, dtype: np.dtype[Any]) -> bool:
        if dtype.kind in "iu":
            return self.kind in ("zero", "large") or (self.kind, dtype.kind) == ("negative", "i")
        return dtype.kind != "c" and is_float(dtype) and self.kind != "negative"


def largest(dtype: np.dtype[Any]) -> float:
    """An int64 is taken to hold sizes and indices, as no runtime for a device has all its bits."""
    return float(min(np.iinfo(dtype).max, 2**31 - 1) if dtype.kind in "iu" else _float_info(dtype).max)


def smallest(dtype: np.dtype[Any]) -> float:
    """The least float that has all its digits."""
    return float(_float_info(dtype).smallest_normal)


def _float_info(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


class Probes:
    """Seeded operands, of the types and shapes of `like`. Its integers are the ordinary ones, as few others may do."""

    def __init__(self, like: Operands, constants: Sequence[Array] = ()) -> None:
        self._like, self._constants, self._random = like, constants, np.random.default_rng(0)
        self.fixed: set[str] = set()  # the operands that get no edge values
        self._fewest = max(1, min((array.size for array in like.values()), default=ENOUGH))
        self._usual = {name: self._ordinary(array) for name, array in like.items()}

    def at(self, edge: Edge) -> Iterator[Operands]:
        """The first has edge values in half of each operand."""
        if edge.kind == "ordinary":
            yield from self._ordinary_draws()
        elif edge.kind == "whole":
            yield from (self._wholes() for _ in range(min(MOST_DRAWS_OF_WHOLES, -(-4 * ENOUGH // self._fewest))))
        elif names := [name for name, array in self._like.items() if edge.fits(array.dtype) and name not in self.fixed]:
            groups = [names, *([name] for name in names if len(names) > 1)]
            draws = range(min(MOST_DRAWS, -(-FEW // self._fewest)))
            for draw, group, layout in itertools.product(draws, groups, LAYOUTS):
                usual = {name: self._ordinary(array) for name, array in self._like.items()} if draw else self._usual
                yield usual | {name: self._with_edges(usual[name], edge, *layout) for name in group}

    def _ordinary_draws(self) -> Iterator[Operands]:
        yield self._usual
        yield {name: np.asarray(np.abs(a)) if is_float(a.dtype) else a for name, a in self._usual.items()}
        if truths := [name for name, array in self._like.items() if array.dtype == bool]:
            for chosen in itertools.islice(itertools.product((False, True), repeat=len(truths)), ENOUGH):
                yield self._usual | {n: np.full_like(self._like[n], v) for n, v in zip(truths, chosen, strict=True)}

    def _ordinary(self, like: Array) -> Array:
        if like.dtype == bool:
            return np.asarray(self._random.random(like.shape) < 0.5)
        if not Edge("ordinary").fits(like.dtype):
            return like
        return np.asarray(self._random.standard_normal(like.shape, np.float32) * (ORDINARY / 4)).astype(like.dtype)

    def _with_edges(self, usual: Array, edge: Edge, share: float, signs: Sequence[int]) -> Array:
        count, dtype, result = max(1, int(usual.size * share)), usual.dtype, usual.flatten()
        count, signs = min(count, usual.size), (1,) if dtype.kind == "u" or edge.kind == "zero" else signs
        # A few values repeat, since drawing each would take longer than the nodes do.
        few = self._random.choice(signs, ENOUGH - 1) * self._sizes(edge, dtype, ENOUGH - 1)
        few = -np.abs(few) if edge.kind == "negative" else few
        places = slice(None) if share == 1 else self._random.integers(0, max(1, usual.size), count)
        result[places] = np.resize(few.astype(dtype), count)
        return result.reshape(usual.shape)

    def _sizes(self, edge: Edge, dtype: np.dtype[Any], count: int) -> Array:
        if edge.kind == "large":  # they are close together, as the entries of a mask or of an offset row are
            spread = float(self._random.choice([0.01, 0.1]))
            return min(edge.size, largest(dtype)) * (1 - spread * self._random.random(count))
        if edge.kind == "tiny":
            return np.asarray(smallest(dtype) ** self._random.uniform(0.25, 1, count))
        if edge.kind == "negative":
            return self._random.integers(1, int(ORDINARY), count)
        return np.full(count, {"zero": 0.0, "infinite": np.inf, "NaN": np.nan}[edge.kind])

    def _wholes(self) -> Operands:
        """Whole numbers, and in the first operand whole multiples of a constant or of another operand."""
        floats = [name for name, array in self._like.items() if Edge("whole").fits(array.dtype)]
        wholes = {name: self._random.integers(1, MOST_WHOLE, self._like[name].shape).astype(float) for name in floats}
        for name in floats[:1]:
            others = [*(wholes[other] for other in floats[1:]), *self._constants]
            factors = [np.ones(()), *(f for f in others if _broadcasts(f.shape, wholes[name].shape))]
            drawn = factors[-1 - self._random.integers(len(factors))]
            factor = drawn if self._fewest < ENOUGH else factors[-1]
            wholes[name] = wholes[name] * np.nan_to_num(factor.astype(float), posinf=1, neginf=1)
        with np.errstate(over="ignore"):
            return self._usual | {
                name: np.asarray(array).astype(self._like[name].dtype) for name, array in wholes.items()
            }


def _broadcasts(small: Sequence[int], large: Sequence[int]) -> bool:
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))
