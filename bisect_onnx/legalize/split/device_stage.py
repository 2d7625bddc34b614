"""Get one stage through the converter, as a model of its own, on the values that really reach it."""

import time
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from ...model.tensors.weights import Inapplicable
from ...runners.job import OutOfTime
from ...runners.worker import Died
from ...testbed.progress import Listener
from ..knowledge import Knowledge
from ..probes import Probes
from ..replacer import NeedsReduction, Replacer
from ..reviser import Reviser
from ..revisions import Revision
from ..stages import Blocked, Stages
from ..standing import Standing
from ..undo import replayed

SHARE_OF_TIME = 0.5  # of what is left, after which the cut is moved if it can be, and no cure is waited for


class Effort(Enum):
    """How hard a stage's cure is looked for. Each includes those before it."""

    KNOWN_CURES = auto()  # those that the whole model got
    KINDS = auto()  # normal forms, and rewrites of the nodes that fail alone
    REDUCTIONS = auto()


class DeviceStage:
    def __init__(self, reviser: Reviser, stages: Stages, knowledge: Knowledge, listener: Listener) -> None:
        self._reviser, self._stages, self._knowledge, self._listener = reviser, stages, knowledge, listener
        self.probes = Probes(reviser, stages, knowledge, listener)

    def first_failure(self) -> Blocked | None:
        """None if the stage passes every check as it is. Raises `NoVerdict`."""
        return self._stages.check(self._reviser.original) or self._stages.confirm(self._reviser.original)

    def cure(self, first: Blocked, whole: Revision, effort: Effort) -> Standing:
        """Raises `OutOfTime`."""
        replacer = Replacer(self._reviser, self._stages, self._knowledge, first, self._listener)
        standing, now, end = replacer.standing, time.monotonic(), self._stages.policy.deadline

        def give_way() -> None:
            is_late = time.monotonic() > now + SHARE_OF_TIME * (end - now)
            if is_late and not standing.unconfirmed and (effort is Effort.KINDS or standing.resisting()):
                raise OutOfTime

        replacer.may_reduce = effort is Effort.REDUCTIONS
        try:
            if (likely := self._with_cures_of(whole)) and replacer.accepts(likely):
                return standing
            if effort is not Effort.KNOWN_CURES:
                self._stages.before_run = give_way
                with suppress(NeedsReduction):
                    replacer.run()
        except OutOfTime:
            if time.monotonic() >= end and not standing.result.is_cured:
                raise
        finally:
            self._stages.before_run = None
        return standing

    def suspects(self, revision: Revision) -> set[int]:
        """The stage's nodes that were rewritten, or whose kind is known to fail."""
        kinds = self._reviser.kinds(revision.model).items()
        found = (n for n, kind in kinds if revision.has_our_nodes([n]) or self._knowledge.is_legal(kind) is False)
        return {revision.origins[number] for number in found}

    def _with_cures_of(self, whole: Revision) -> Revision | None:
        with suppress(Inapplicable, Died):
            if (changed := replayed(whole, (), self._reviser, self._reviser.original)).parent:
                return self._reviser.verified(replace(changed, aside=frozenset(), gains=0))
        return None
