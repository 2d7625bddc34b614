"""Get one stage through the converter, as a model of its own, on the values that really reach it."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from ...failures.signature import Failure
from ...model.samples.controls import control_candidates
from ...model.tensors.weights import Inapplicable
from ...runners.job import OutOfTime
from ...runners.worker import Died
from ...testbed.progress import Listener
from ..hints import names_operator
from ..knowledge import Knowledge
from ..probes import Probes
from ..replacer import Replacer
from ..reviser import Reviser
from ..revisions import Revision
from ..stages import Blocked, NoVerdict, Stages
from ..standing import Standing
from ..undo import replayed

SHARE_OF_TIME = 0.5  # of what is left, after which nodes that resist a cure are left to the host


class DeviceStage:
    def __init__(self, reviser: Reviser, stages: Stages, knowledge: Knowledge, listener: Listener) -> None:
        self._reviser, self.stages, self._knowledge, self._listener = reviser, stages, knowledge, listener
        self.fails_on_edge = Probes(reviser, stages, knowledge, listener).fails_on_edge

    def first_failure(self) -> Blocked | None:
        """None if the stage passes every check as it is. Raises `NoVerdict`."""
        return self.stages.check(self._reviser.original) or self.stages.confirm(self._reviser.original)

    def cure(self, first: Blocked, whole: Revision) -> Standing:
        """The changes that the `whole` model got are tried first. Raises `OutOfTime`."""
        replacer = Replacer(self._reviser, self.stages, self._knowledge, first, self._listener)
        standing, now, end = replacer.standing, time.monotonic(), self.stages.policy.deadline

        def give_way() -> None:
            is_late = time.monotonic() > now + SHARE_OF_TIME * (end - now)
            if is_late and not standing.unconfirmed and standing.resisting():
                raise OutOfTime

        likely = None
        with suppress(Inapplicable, Died):
            changed = replayed(whole, (), self._reviser, self._reviser.original)
            likely = self._reviser.verified(replace(changed, aside=frozenset(), gains=0)) if changed.parent else None
        self.stages.before_run = give_way if math.isfinite(end) else None
        try:
            replacer.run(likely)
        except OutOfTime:
            if time.monotonic() >= end and not standing.result.is_cured:
                raise
        finally:
            self.stages.before_run = None
        return standing


def failure_of_other_models(stages: Stages, blocked: Blocked) -> Failure | None:
    """How ordinary one-layer models fail, if they all do, and not for their operators.

    Then the oracle is likely to be made for the inputs and outputs of one model.
    """
    failure = None
    for control in control_candidates(blocked.revision.model):
        with suppress(NoVerdict):
            failure = stages.failure_of(control, blocked.revision, blocked.stage)
            if not failure or names_operator(failure, control.model.nodes[0].op_type):
                return None
    return failure
