"""Einsum as Transpose, Reshape, ReduceSum and MatMul."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..rule import rule
from ..site import Site, need
from .formulas import transposed

MOST_BATCH_DIMS = 2  # more are merged, which keeps the rank at 4


@dataclass(frozen=True)
class _Term:
    tensor: str
    labels: list[str]  # one for each dimension


def _labels(term: str, rank: int) -> list[str]:
    """The dimensions of an ellipsis are named from its end, as they broadcast: ".2", ".1"."""
    before, dots, after = term.partition("...")
    count = rank - len(before + after)
    need(count >= 0 if dots else count == 0)
    return [*before, *(f".{number}" for number in range(count, 0, -1)), *after]


def _parse(g: Site) -> tuple[list[_Term], list[str]]:
    """The operands, and the labels of the result."""
    operands, arrow, result = g.get("equation").replace(" ", "").partition("->")
    need(len(operands.split(",")) == len(g.inputs))
    terms = [_Term(x, _labels(term, g.rank(x))) for x, term in zip(g.inputs, operands.split(","), strict=True)]
    labels = [label for term in terms for label in term.labels]
    if not arrow:
        result = "..." + "".join(sorted(label for label in labels if label.isalpha() and labels.count(label) == 1))
    dotted = {label for label in labels if not label.isalpha()} if "..." in result else set()
    return terms, _labels(result, len(result.replace("...", "")) + len(dotted))


class _Contraction:
    """Writes the steps. A dynamic size is None, and is taken not to broadcast."""

    def __init__(self, g: Site, terms: Sequence[_Term]) -> None:
        self._g, self._sizes = g, dict[str, int | None]()
        for term in terms:
            for label, size in zip(term.labels, g.dims(term.tensor), strict=True):
                need(size != 0)
                if self._sizes.get(label, 1) == 1 or (size or 1) > 1:
                    self._sizes[label] = size

    def _reshaped(self, x: str, groups: Sequence[Sequence[str]]) -> str:
        """`x` with one dimension for each group of labels."""
        sizes = [[self._sizes[label] for label in group] for group in groups]
        shape = [-1 if None in group else math.prod(filter(None, group)) for group in sizes]
        need(shape.count(-1) <= 1)
        return self._g.reshape(x, shape)

    def arranged(self, term: _Term, groups: Sequence[Sequence[str]]) -> str:
        x = transposed(self._g, term.tensor, [term.labels.index(label) for group in groups for label in group])
        return x if all(len(group) == 1 for group in groups) else self._reshaped(x, groups)

    def without_broadcast(self, term: _Term) -> _Term:
        """Leave out the dimensions of 1 that are longer in another operand."""
        dims = self._g.dims(term.tensor)
        axes = [axis for axis, label in enumerate(term.labels) if dims[axis] == 1 and self._sizes[label] != 1]
        labels = [label for axis, label in enumerate(term.labels) if axis not in axes]
        return _Term(self._g.along("Squeeze", term.tensor, axes), labels) if axes else term

    def diagonal(self, term: _Term) -> _Term:
        """Take the diagonal of each label that occurs more than once."""
        g, labels = self._g, term.labels
        if (label := next((label for label in labels if labels.count(label) > 1), None)) is None:
            return term
        others, count = [other for other in labels if other != label], labels.count(label)
        size = g.size(term.tensor, labels.index(label))
        x = transposed(g, term.tensor, sorted(range(len(labels)), key=lambda axis: labels[axis] == label))
        flat = self._reshaped(x, [*([other] for other in others), [label] * count])
        positions = np.arange(size) * sum(size**power for power in range(count))
        return self.diagonal(_Term(g.Gather(flat, g.constant(positions), axis=len(others)), [*others, label]))

    def summed(self, term: _Term, needed: Collection[str]) -> _Term:
        if not (axes := [axis for axis, label in enumerate(term.labels) if label not in needed]):
            return term
        total = self._g.along("ReduceSum", term.tensor, axes, keepdims=0)
        return _Term(total, [label for label in term.labels if label in needed])

    def product(self, left: _Term, right: _Term, needed: Collection[str]) -> _Term:
        left, right = self.summed(left, {*needed, *right.labels}), self.summed(right, {*needed, *left.labels})
        shared = [label for label in left.labels if label in right.labels]
        batch, inner = ([label for label in shared if (label in needed) == kept] for kept in (True, False))
        rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
        batches = [[label] for label in batch] if len(batch) <= MOST_BATCH_DIMS else [batch]
        sides = self.arranged(left, [*batches, rows, inner]), self.arranged(right, [*batches, inner, columns])
        result, labels = self._g.MatMul(*sides) if inner else self._g.Mul(*sides), batch + rows + columns
        if any(len(group) != 1 for group in (*batches, rows, columns)):
            result = self._reshaped(result, [[label] for label in labels])
        return _Term(result, labels)


@rule("Einsum")
def einsum_as_matmul(g: Site) -> str:
    """Write it with Transpose, Reshape, ReduceSum and MatMul."""
    terms, labels = _parse(g)
    steps = _Contraction(g, terms)
    result, *waiting = (steps.diagonal(steps.without_broadcast(term)) for term in terms)
    while waiting:
        # An operand that shares labels comes first, since an outer product is large.
        waiting.sort(key=lambda term: set(term.labels).isdisjoint(result.labels))
        right = waiting.pop(0)
        result = steps.product(result, right, {*labels, *(label for term in waiting for label in term.labels)})
    result = steps.summed(result, labels)
    need(sorted(result.labels) == sorted(labels))
    return steps.arranged(result, [[label] for label in labels])
