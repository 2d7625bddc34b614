"""Check that polishing has added no second bug, which would hide a cure.

Dropping an operand, an attribute or a declaration can be a trigger of its own, with the same message. Then a change
that cured the model before no longer does.
"""

from collections.abc import Sequence

from ..model.files.render import Candidate, shared_pack
from ..passes.vary_form import AS_OUTPUTS, common_cures
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Passed, Same, Trial
from .goal import SameFailure
from .shrinker import Shrinker
from .watchers import Watcher


def hides_a_cure(trials: Trials[SameFailure], unpolished: Same, polished: Same, watcher: Watcher) -> bool:
    before, after = (
        Shrinker(trials, same, shared_pack(same.candidate.model), Watcher()) for same in (unpolished, polished)
    )

    def tried(shrinker: Shrinker, cures: Sequence[str], when: str) -> Trial:
        if not (edits := [edit for cure, edit in common_cures(shrinker.analysis).items() if cure in cures]):
            return shrinker.best  # the change has nothing left to act on
        if not isinstance(built := shrinker.build(edits, shrinker.analysis), Candidate):
            return built
        watcher.tried(f"{', '.join(cures)}, {when} polishing", trial := shrinker.trials.verdict(built))
        return trial

    cures = list(common_cures(before.analysis))
    # This one cures most failures of a fusion, and "What matters" will ask for that run in any case.
    if AS_OUTPUTS in cures and isinstance(tried(after, [AS_OUTPUTS], "after"), Passed):
        cures.remove(AS_OUTPUTS)
    if isinstance(tried(before, cures, "before"), Same):  # most often, none of the others is a cure
        return False
    return any(
        isinstance(tried(before, [cure], "before"), Passed) and isinstance(tried(after, [cure], "after"), Same | Other)
        for cure in cures
    )
