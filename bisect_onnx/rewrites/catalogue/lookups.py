"""Lookups with computed indices, for a converter that can neither compute with integers nor cast them."""

import math

import numpy as np

from ...model.tensors.fills import is_float
from ..rule import rule
from ..site import Site, need, operator_of
from .regions import RESHAPES, upstream
from .whole_numbers import OPERATORS, Floats, as_type

MOST_ONE_HOT_ELEMENTS, MOST_ROWS = 1 << 22, 1 << 20


class Lookups(Floats):
    """Indices are floats too, so a lookup is a product with their one-hot encoding."""

    def rewrite(self, old: Site) -> list[str]:
        g = self.g
        if old.op not in ("Gather", "GatherElements") or g.facts.is_constant(old.inputs[1]):
            return super().rewrite(old)
        shape, axis, wanted = g.shape(old.x), old.get("axis") % g.rank(old.x), g.shape(old.y)
        if g.facts.is_constant(old.x) and np.ptp(value := g.value(old.x).astype(float)) == 0:
            return [g.constant(np.full(wanted, value.flat[0]), np.float32)]
        rows, count = shape[axis], math.prod(g.shape(old.inputs[1]))
        need(math.prod(shape[:axis]) == 1 and (old.op == "Gather" or math.prod(shape) == rows))
        need(rows * count <= MOST_ONE_HOT_ELEMENTS)
        indices = g.reshape(self.of(old.inputs[1]), [1, count, 1])
        indices = g.Add(indices, g.Mul(g.clip(indices, -1, 0), -rows))  # a negative one counts from the end
        one_hot = g.Relu(g.Sub(1, g.Abs(g.Sub(indices, np.arange(rows).reshape(1, 1, rows)))))
        table = g.reshape(self.of(old.x), [rows, math.prod(shape) // rows])
        return [g.reshape(g.MatMul(one_hot, table), wanted)]


@rule("Gather", "GatherElements", through=OPERATORS)
def lookup_by_float_indices(g: Site) -> str:
    """Compute its indices with floats from the start, and multiply by their one-hot encoding."""
    lookups = Lookups(g)
    need(g.dtype(g.x) in (np.float16, np.float32) and upstream(g, _before_reshapes(g, g.inputs[1]), OPERATORS))
    return as_type(g, lookups.rewrite(g)[0], g.dtype(g.y))


def _before_reshapes(g: Site, name: str) -> str:
    while old := upstream(g, name, RESHAPES):
        name = old.x
    return name


@rule("Cast", caveat="The indices that the Cast reads must not be negative.", through=RESHAPES)
def cast_indices_as_lookup(g: Site) -> str:
    """Look the integers up in a table of floats, as long as another table that they are indices of."""
    need(g.dtype(g.x) in (np.int32, np.int64) and is_float(g.dtype(g.y)))
    indices = _before_reshapes(g, g.x)
    gathers = (Site(g.rewriter, node) for node in g.rewriter.producers.values() if operator_of(node) == "Gather")
    sizes = [g.size(old.x, old.get("axis")) for old in gathers if _before_reshapes(g, old.inputs[1]) == indices]
    need(sizes and min(sizes) <= MOST_ROWS)
    table = g.constant(np.arange(min(sizes))[:, None], g.dtype(g.y))
    return g.reshape(g.Gather(table, indices), g.shape(g.y))
