"""Make the first edit of several steps at once. Most of them keep the failure, and then one call does for all."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..model.analysis import Analysis
from ..model.editing.edits import Edit
from ..model.files.render import Candidate
from ..model.structure import is_stripped
from .shrinker import Shrinker

FirstTries = Callable[[Analysis], Iterable[Sequence[Edit]]]  # what a step tries first on a model, in order


def leap(shrinker: Shrinker, steps: Sequence[tuple[str, FirstTries]]) -> None:
    """Build the models that the steps would give if each succeeded, and take the furthest that meets the goal.

    It ends at the first step that does not succeed. That step's turn then costs no call, as its run is stored.
    """
    chain, analysis = list[tuple[str, Candidate]](), shrinker.analysis
    last, names = shrinker.best.candidate, list[str]()
    for name, tries in steps:
        if (candidate := _first_gain(shrinker, tries, analysis, last)) is None:
            continue
        # The model just before the first loss of structure must be seen to fail: see `polishing`.
        if chain and shrinker.unpolished is None and is_stripped(candidate.model, last.model):
            if not _takes_all(shrinker, chain):
                return
            chain, names = [], []
        names.append(name)
        chain.append((", ".join(names), candidate))
        last, analysis = candidate, replace(analysis, model=candidate.model)
    _takes_all(shrinker, chain)


def _first_gain(shrinker: Shrinker, tries: FirstTries, base: Analysis, last: Candidate) -> Candidate | None:
    for edits in tries(base):
        built = shrinker.build(edits, base)
        is_gain = isinstance(built, Candidate) and shrinker.trials.goal.admits(built, last)
        if isinstance(built, Candidate) and is_gain and not shrinker.trials.rejection(built):
            return built
    return None


def _takes_all(shrinker: Shrinker, chain: Sequence[tuple[str, Candidate]]) -> bool:
    return next((back for back, link in enumerate(reversed(chain)) if shrinker.offer(*link)), None) == 0
