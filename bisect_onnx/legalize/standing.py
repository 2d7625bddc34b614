"""How far the search has got: the model that would be delivered now, and the blockers that it has left."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..blockers.locate import Blocker
from ..rewrites.plans import Address
from ..testbed.progress import Listener, Progress
from .cures import culprits
from .revisions import Revision
from .stages import Blocked, NoVerdict, Stages


@dataclass(frozen=True)
class _SetAside:
    blocker: Blocker[Blocked]
    nodes: frozenset[Address]
    is_listed: bool  # it is known to be the model's own, and not the doing of a cut


class _Step(NamedTuple):
    rank: tuple[int, ...]
    blocker: Blocker[Blocked]
    is_listed: bool


@dataclass(frozen=True)
class Result:
    revision: Revision
    blockers: list[Blocker[Blocked]]
    is_complete: bool  # the model passes without these blockers' nodes
    is_unconfirmed: bool = False  # it has passed, but not had the last checks

    @property
    def is_cured(self) -> bool:
        return self.is_complete and not self.revision.aside


class Standing:
    def __init__(self, first: Blocked, stages: Stages, listener: Listener) -> None:
        self._stages, self._listener, self._original, self._began = stages, listener, first.revision, time.monotonic()
        self.passing: Revision | None = None  # perhaps only without the nodes that it has set aside
        self.unconfirmed: Revision | None = None  # it has passed, and its last checks are under way
        self.aside: list[_SetAside] = []
        self._steps: dict[tuple[str, int], _Step] = {}  # by each revision's digest and its number of nodes aside
        self._said = ""
        self.reached(first)

    def reached(self, blocked: Blocked) -> None:
        """A revision that gives the original's results has got this far."""
        opening = f"It converts, but fails in {blocked.testbed.oracle.label}" if blocked.stage else "It fails"
        if self._said != (
            text := f"{'The rest' + opening[2:] if blocked.revision.aside else opening}: {blocked.failure}"
        ):
            self._listener.say(text)
        self._said = text
        self._consider(Blocker(blocked, None, blocked.failure, "the run was cut short"), not blocked.revision.aside)

    def located(self, blocker: Blocker[Blocked], is_at_cut: bool) -> None:
        self._consider(blocker, not is_at_cut, is_located=True)

    def _consider(self, blocker: Blocker[Blocked], is_listed: bool, is_located: bool = False) -> None:
        """Further is with more blockers cured, then with more set aside, then through more stages.

        A failure at nodes of ours is no progress, whatever it has taken the place of.
        """
        blocked, revision = blocker.obstacle, blocker.obstacle.revision
        is_users = not revision.has_our_nodes(culprits(blocker))
        rank = is_users, revision.gains, len(revision.aside), blocked.stage, is_located
        if is_located or (revision.candidate.digest, len(revision.aside)) not in self._steps:
            self._steps[revision.candidate.digest, len(revision.aside)] = _Step(rank, blocker, is_listed)

    def set_aside(self, blocker: Blocker[Blocked], nodes: frozenset[Address], is_listed: bool) -> None:
        self.aside.append(_SetAside(blocker, nodes, is_listed))
        if is_listed:
            self._listener.say("That has no cure. Going on with the rest of the model.")

    @contextmanager
    def checking(self, revision: Revision) -> Iterator[None]:
        """Around the further checks of a revision that has passed. If they are cut short, it is delivered as it is."""
        self.unconfirmed = revision
        try:
            yield
        except NoVerdict:
            self.unconfirmed = None
            raise
        self.unconfirmed = None

    def passed(self, revision: Revision) -> None:
        """A revision has had every check."""
        if not self.passing or (len(revision.aside), revision.doubt) < (len(self.passing.aside), self.passing.doubt):
            self.passing = revision

    def show(self, revision: Revision, without_plan: int) -> None:
        """`without_plan` counts the operators that are known to fail, and that the revision still has."""
        left, seconds = without_plan + len(self._listed(revision)), time.monotonic() - self._began
        step = f"blockers: {revision.gains} replaced, {left} known to be left"
        self._listener.update(Progress(*revision.candidate.extent, self._stages.calls, seconds, step))

    def nodes_of(self, blocker: Blocker[Blocked]) -> set[int]:
        """The blocker's culprits, and the nodes like them that were set aside."""
        aside = frozenset[Address]().union(*(entry.nodes for entry in self.aside if entry.blocker is blocker))
        return {n for n, at in blocker.obstacle.revision.addresses.items() if at in aside}.union(culprits(blocker))

    def _listed(self, revision: Revision) -> list[Blocker[Blocked]]:
        return [entry.blocker for entry in self.aside if entry.is_listed and entry.nodes <= revision.aside]

    @property
    def result(self) -> Result:
        if self.unconfirmed and not self.unconfirmed.aside and (not self.passing or self.passing.aside):
            return Result(self.unconfirmed, [], is_complete=False, is_unconfirmed=True)
        if revision := self.passing:
            is_complete = all(entry.is_listed for entry in self.aside if entry.nodes <= revision.aside)
            return Result(revision, self._listed(revision), is_complete)
        _, blocker, is_listed = max(self._steps.values(), key=lambda step: step.rank)
        revision = blocker.obstacle.revision
        blockers = self._listed(revision) + [blocker] * is_listed
        return Result(revision if revision.gains else self._original, blockers, is_complete=False)
