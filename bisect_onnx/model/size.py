"""The one strict order that says which of two models is smaller. Because it is strict, every loop ends."""

from collections.abc import Callable
from functools import lru_cache

from .files.render import Candidate, external_data
from .leftovers import bulky_samples, leftovers, unsorted_scopes
from .running.flaws import flaws
from .tensors.values import arrays_in


@lru_cache(maxsize=2)
def _original_things(candidate: Candidate) -> int:
    model = candidate.model
    return len(leftovers(model)) + len(unsorted_scopes(model.proto)) + bool(external_data(model))


def _bytes(candidate: Candidate) -> int:
    # A sample's element counts as one byte, so a large constant that cannot shrink is better off as an input.
    return candidate.size + sum(a.size for value in candidate.model.samples.values() for a in arrays_in(value))


MEASURES: tuple[Callable[[Candidate], int], ...] = (
    _original_things,
    lambda candidate: candidate.model.dynamic_dims,
    _bytes,
    lambda candidate: len(bulky_samples(candidate.model)),
)


def is_smaller(candidate: Candidate, best: Candidate) -> bool:
    """Fewer nodes, then fewer flaws, then each of `MEASURES`."""
    if len(candidate.model.nodes) != len(best.model.nodes):
        return len(candidate.model.nodes) < len(best.model.nodes)
    # Once flaws can be counted, a model whose flaws cannot is no gain. So this step is skipped only at the start.
    if (known := flaws(best.model)) is not None and (found := flaws(candidate.model)) != known:
        return found is not None and found < known
    for measure in MEASURES:
        if (ours := measure(candidate)) != (theirs := measure(best)):
            return ours < theirs
    return False
