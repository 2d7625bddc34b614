"""The one strict order that says which of two models is smaller. Because it is strict, every loop ends."""

from collections.abc import Callable
from functools import lru_cache

from .files.render import Candidate, external_data
from .leftovers import leftovers, unsorted_scopes
from .samples.values import arrays_in


def _nodes(candidate: Candidate) -> int:
    return len(candidate.model.nodes)


@lru_cache(maxsize=2)
def _original_things(candidate: Candidate) -> int:
    model = candidate.model
    return len(leftovers(model)) + len(unsorted_scopes(model.proto)) + bool(external_data(model))


def _dynamic_dims(candidate: Candidate) -> int:
    return candidate.model.dynamic_dims


def _bytes(candidate: Candidate) -> int:
    # A sample's element counts as one byte, so a large constant that cannot shrink is better off as an input.
    return candidate.size + sum(a.size for value in candidate.model.samples.values() for a in arrays_in(value))


MEASURES: tuple[Callable[[Candidate], int], ...] = (_nodes, _original_things, _dynamic_dims, _bytes)


def is_smaller(candidate: Candidate, best: Candidate) -> bool:
    for measure in MEASURES:
        if (ours := measure(candidate)) != (theirs := measure(best)):
            return ours < theirs
    return False
