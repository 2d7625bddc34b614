"""A Softmax whose operand is masked with very negative values, with a mask of floats that half precision can hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...model.samples.edges import largest
from ...model.tensors.fills import Array, is_float
from ..rule import rule
from ..site import Site, need
from .regions import RESHAPES, repeat, upstream
from .whole_numbers import OPERATORS, Floats, as_type

VERY_NEGATIVE = -1e9  # from here on, adding an ordinary score changes nothing in float32
PENALTY = 30000.0  # leaves half precision room to subtract a row's maximum
MOST_STEPS = 12
MOVES = (*RESHAPES, "Expand", "Slice", "Transpose", "Tile")


@dataclass(frozen=True)
class Masked:
    """A tensor that is `scores` where `kept` is 1, and very negative where it is 0. Both may need broadcasting."""

    scores: str | None  # None for zeros
    kept: str | None  # None for ones


class Masks:
    """Takes the operand of a Softmax apart into scores and a mask."""

    def __init__(self, g: Site, softmax: Site) -> None:
        need(softmax.opset >= 13 or softmax.get("axis") % g.rank(softmax.x) == g.rank(softmax.x) - 1)
        self.g, self._softmax, self._floats, self._dtype = g, softmax, Floats(g), g.dtype(softmax.floats())
        self._limit = max(VERY_NEGATIVE, -largest(self._dtype))
        self._levels: set[float] = set()  # the very negative values that were met
        self._has_mask: dict[str, bool] = {}
        need(self.has_mask(softmax.x))
        found = self._split(softmax.x)
        need(found.scores and found.kept)
        self.scores, self.kept = str(found.scores), str(found.kept)
        self._axis = softmax.get("axis") % g.rank(softmax.x) - g.rank(softmax.x)
        need(g.rank(self.kept) >= -self._axis)

    @property
    def is_infinite(self) -> bool:
        need(-np.inf not in self._levels or len(self._levels) == 1)
        return -np.inf in self._levels

    def softmax(self, evens_out: bool) -> str:
        """With `evens_out`, a row that is masked as a whole gets equal shares, as from very negative finite values."""
        g = self.g
        if g.facts.is_constant(self.kept) and g.value(self.kept).any(self._axis).all():
            evens_out = False
        scores = g.Mul(self.scores, self.kept) if evens_out else self.scores
        masked = g.Add(scores, g.Mul(g.Sub(self.kept, 1), PENALTY))
        need(g.dims(masked) == g.dims(self._softmax.x))
        return repeat(g, self._softmax, [masked])[0]

    def rows_in_use(self) -> str:
        """1 for a row that keeps an entry, and 0 for the others."""
        return self.g.along("ReduceMax", self.kept, [self._axis], keepdims=1)

    def has_mask(self, name: str, steps: int = MOST_STEPS) -> bool:
        g = self.g
        if g.facts.is_constant(name):
            return is_float(g.dtype(name)) and bool((g.value(name) <= self._limit).any())
        if name not in self._has_mask:
            old = upstream(g, name, ("Add", "Where", "Mul", *MOVES)) if steps else None
            if old and old.op == "Mul":
                self._has_mask[name] = self._penalized(old) is not None
            else:
                operands = [] if old is None else old.inputs[:1] if old.op in MOVES else old.inputs[-2:]
                self._has_mask[name] = any(self.has_mask(operand, steps - 1) for operand in operands)
        return self._has_mask[name]

    def _penalized(self, product: Site) -> tuple[str, Array] | None:
        """The factors of a product of whole numbers and one very negative value."""
        g = self.g
        flags, factor = sorted(product.inputs, key=g.facts.is_constant)
        if g.facts.is_constant(factor) and g.value(factor).size == 1 and self.has_mask(factor):
            return (flags, g.value(factor)) if self._floats.is_whole(flags) else None
        return None

    def _split(self, name: str) -> Masked:
        g = self.g
        if not self.has_mask(name):
            return Masked(None if g.facts.is_constant(name) and not g.value(name).any() else name, None)
        if g.facts.is_constant(name):
            kept = ~((value := g.value(name)) <= self._limit)
            self._levels.update(np.unique(value[~kept]).tolist())
            scores = np.where(kept, value, 0)
            return Masked(g.constant(scores, self._dtype) if scores.any() else None, g.constant(kept, self._dtype))
        old = Site(g.rewriter, g.rewriter.producers[name])
        if old.op == "Mul" and (factors := self._penalized(old)):
            self._levels.add(factors[1].item())
            return Masked(None, g.Sub(1, g.clip(as_type(g, self._floats.of(factors[0]), self._dtype), 0, 1)))
        if old.op in MOVES:
            inner = self._split(old.x)
            return Masked(self._moved(old, inner.scores), self._moved(old, inner.kept))
        a, b = map(self._split, old.inputs[-2:])
        if old.op == "Add":
            return Masked(_combined(g.Add, a.scores, b.scores), _combined(g.Mul, a.kept, b.kept))
        return self._chosen(as_type(g, self._floats.of(old.x), self._dtype), a, b)

    def _chosen(self, condition: str, a: Masked, b: Masked) -> Masked:
        g = self.g
        for side, other in ((a, b), (b, a)):
            if other.kept and g.facts.is_constant(other.kept) and not g.value(other.kept).any():
                return Masked(side.scores, _combined(g.Mul, condition if side is a else g.Sub(1, condition), side.kept))
        zero, one = g.constant(0, self._dtype), g.constant(1, self._dtype)
        scores = self._floats.choose(condition, a.scores or zero, b.scores or zero) if a.scores or b.scores else None
        return Masked(scores, self._floats.choose(condition, a.kept or one, b.kept or one))

    def _moved(self, old: Site, part: str | None) -> str | None:
        g = self.g
        if part is None or old.op in ("Expand", "Identity"):  # the Add at the end broadcasts
            return part
        if g.dims(part) != g.dims(old.x):
            part = g.Expand(part, g.constant(g.shape(old.x)))
        return repeat(g, old, [part, *old.inputs[1:]])[0]


def _combined(write: Callable[[str, str], str], a: str | None, b: str | None) -> str | None:
    return write(a, b) if a and b else a or b


@rule("Softmax", through=OPERATORS)
def softmax_with_float_mask(g: Site) -> str:
    """Compute its mask with floats, and mask with a value that half precision can hold."""
    return Masks(g, g).softmax(evens_out=True)


@rule("Where", through=(*OPERATORS, "IsNaN", "Softmax"))
def guarded_softmax_with_float_mask(g: Site) -> str:
    """Compute the Softmax's mask with floats, and tell from the mask which rows would be NaN."""
    test, softmax = upstream(g, g.x, ("IsNaN",)), upstream(g, g.inputs[2], ("Softmax",))
    need(test and softmax and test.x == softmax.y and g.dims(g.y) == g.dims(softmax.y))
    masks = Masks(g, Site(g.rewriter, g.producer(g.inputs[2], "Softmax")))
    if not masks.is_infinite:
        return masks.softmax(evens_out=True)
    return Floats(g).choose(masks.rows_in_use(), masks.softmax(evens_out=False), g.inputs[1])
