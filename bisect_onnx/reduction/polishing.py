"""Check that polishing has added no second bug, which would hide a cure.

Dropping an operand, an attribute or a declaration can be a trigger of its own, with the same message. Then a change
that cured the model before no longer does.
"""

from ..model.files.render import Candidate, shared_pack
from ..passes.vary_form import common_cures
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Passed, Same, Trial
from .goal import SameFailure
from .shrinker import Shrinker
from .watchers import Watcher


def hides_a_cure(trials: Trials[SameFailure], unpolished: Same, polished: Same, watcher: Watcher) -> bool:
    before, after = (
        Shrinker(trials, same, shared_pack(same.candidate.model), Watcher()) for same in (unpolished, polished)
    )

    def tried(shrinker: Shrinker, cure: str, when: str) -> Trial:
        if (edit := common_cures(shrinker.analysis).get(cure)) is None:
            return shrinker.best  # the change has nothing left to act on
        if not isinstance(built := shrinker.build([edit], shrinker.analysis), Candidate):
            return built
        watcher.tried(f"{cure}, {when} polishing", trial := shrinker.trials.verdict(built))
        return trial

    return any(
        isinstance(tried(before, cure, "before"), Passed) and isinstance(tried(after, cure, "after"), Same | Other)
        for cure in common_cures(before.analysis)
    )
