"""The one strict order that says which of two models is smaller. Because it is strict, every loop ends."""

from collections.abc import Callable
from functools import lru_cache

from .files import Rendered, external_data
from .leftovers import leftovers, unsorted_scopes
from .values import arrays_in


def _nodes(rendered: Rendered) -> int:
    return len(rendered.model.nodes)


@lru_cache(maxsize=2)
def _original_things(rendered: Rendered) -> int:
    model = rendered.model
    return len(leftovers(model)) + len(unsorted_scopes(model.proto)) + bool(external_data(model))


def _dynamic_dims(rendered: Rendered) -> int:
    return rendered.model.dynamic_dims


def _bytes(rendered: Rendered) -> int:
    # A sample's element counts as one byte, so a large constant that cannot shrink is better off as an input.
    return rendered.size + sum(a.size for value in rendered.model.samples.values() for a in arrays_in(value))


MEASURES: tuple[Callable[[Rendered], int], ...] = (_nodes, _original_things, _dynamic_dims, _bytes)


def is_smaller(candidate: Rendered, best: Rendered) -> bool:
    for measure in MEASURES:
        if (ours := measure(candidate)) != (theirs := measure(best)):
            return ours < theirs
    return False
