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
    # Most often, none is a cure. But an output needs no value_info, so that one would undo another.
    together = [cure for cure in cures if cure != AS_OUTPUTS]
    if isinstance(tried(before, together, "before"), Same):
        cures = [cure for cure in cures if cure not in together]
    return any(
        isinstance(tried(before, [cure], "before"), Passed) and isinstance(tried(after, [cure], "after"), Same | Other)
        for cure in cures
    )
