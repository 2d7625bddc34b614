"""How `workaround` takes blockers out: it replaces their nodes, and goes back where that leads to a dead end."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ..blockers.locate import Blocker, locate
from ..blockers.loop import take_out_all
from ..errors import Error, Stopped, UnusableOracle
from ..model.graph.scopes import node_id
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from .converted_places import ConvertedPlaces
from .cures import Cures, culprits, without_early_rules
from .revisions import Change, Reviser, Revision
from .stages import Blocked, NoVerdict, Stages

MOST_CHANGES, MOST_DEAD_ENDS, MOST_NAMED = 60, 5, 3
SHARE_OF_TIME = 0.5  # of what is left, for locating one blocker: a repro is of no use without time to cure it


class Replacer:
    """After an interruption or an error, `furthest` still has the blocker of the model that got furthest."""

    def __init__(self, reviser: Reviser, stages: Stages, first: Blocked, listener: Listener) -> None:
        self._reviser, self._stages, self._listener = reviser, stages, listener
        self._converted, self._first = ConvertedPlaces(stages), first
        self.furthest = Blocker(first, None, first.failure, "the run was cut short")
        self._furthest_rank: tuple[int, ...] = (-1,)
        self._cured: Revision | None = None
        self._gains = {first.revision: 0}  # the failures that have gone on the way to each revision
        self._dead_ends: list[Blocker[Blocked]] = []
        self.oracle_error: UnusableOracle | None = None  # why the user's own model could not be reduced

    def run(self) -> Revision | None:
        """The cured model, or None if a blocker has no cure. Raises `OutOfTime`."""
        if take_out_all(self, self._first) and self._cured:
            return without_early_rules(self._cured, self._reviser, self._stages, self._converted)
        return None

    def cures(self, blocker: Blocker[Blocked]) -> Cures:
        return Cures(blocker, self._reviser, self._stages, self._converted, self._listener)

    def locate(self, blocked: Blocked) -> Blocker[Blocked]:
        opening = f"It converts, but fails in {blocked.testbed.oracle.label}" if blocked.stage else "It fails"
        self._listener.say(f"{opening}: {blocked.failure}")
        if time.monotonic() >= self._stages.policy.deadline:
            raise OutOfTime
        self._stages.prepare(blocked.revision, blocked.stage)
        try:
            blocker = locate(replace(blocked, policy=self._stages.policy), self._listener, SHARE_OF_TIME)
        except Stopped:
            raise
        except Error as error:  # a change to the whole model may help even so
            if isinstance(error, UnusableOracle) and not (blocked.revision.changes or blocked.stage):
                self.oracle_error = error
            blocker = Blocker(blocked, None, blocked.failure, str(error).partition("\n")[0])
        if blocker.reduced and blocker.reduced.repeat > self._stages.policy.repeat:
            # One pass does not show that a flaky failure has gone.
            self._stages.policy = replace(self._stages.policy, repeat=blocker.reduced.repeat, shortcuts=False)
        is_users = not any(blocked.revision.histories[number] for number in culprits(blocker))
        if (rank := (blocked.stage, is_users, self._gains[blocked.revision])) > self._furthest_rank:
            self.furthest, self._furthest_rank = blocker, rank
        return blocker

    def take_out(self, blocker: Blocker[Blocked]) -> Iterator[Blocked | None]:
        revision = blocker.obstacle.revision
        for cure in self.cures(blocker).cures() if len(revision.changes) < MOST_CHANGES else ():
            change = cure.revision.changes[-1]
            self._listener.say(f"Trying {_label(change)}: {change.rewrite.summary}")
            try:
                behind = cure.blocked or self._stages.check(cure.revision, fresh=True)
            except NoVerdict:
                continue
            self._gains[cure.revision] = self._gains[revision] + cure.is_gain
            if behind is None:
                self._cured = cure.revision
            yield behind and replace(behind, revision=cure.revision)
            if len(self._dead_ends) >= MOST_DEAD_ENDS or not _may_have_caused(change, self._dead_ends[-1]):
                return  # another cure for this blocker would meet that dead end too
            self._listener.say(f"That led to a failure with no cure. Going back to before {change.rewrite.name}.")
        self._dead_ends.append(blocker)


def _may_have_caused(change: Change, dead_end: Blocker[Blocked]) -> bool:
    """Whether the change wrote a node of the dead end, or one of the two is about the whole model."""
    blamed = {dead_end.obstacle.revision.origins[number] for number in culprits(dead_end)}
    return not (blamed and change.nodes and blamed.isdisjoint(map(node_id, change.nodes)))


def _label(change: Change) -> str:
    names = [node.name or node.op_type for node in change.nodes]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = ["..."]
    return f"{change.rewrite.name} at {', '.join(names)}" if names else change.rewrite.name
