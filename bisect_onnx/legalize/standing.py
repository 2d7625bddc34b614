"""How far the search has got: the model that would be delivered now, and the blockers that it has left."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..blockers.locate import Blocker
from ..failures.signature import Failure
from ..model.graph.scopes import node_id
from ..rewrites.plans import Address
from ..testbed.progress import Listener, Progress
from .cures import culprits, replaced_culprits
from .revisions import Revision
from .stages import Blocked, NoVerdict, Stages

MOST_REDUCTIONS = 3  # of failures at the nodes that were written for one node of the user's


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


class Resisting(NamedTuple):
    reason: str
    choices: list[set[int]]  # of the user's nodes. The failure goes with any one of these sets


def _last_of_long_repro(blocker: Blocker[Blocked]) -> list[int]:
    """A script that takes only the user's inputs leaves all nodes before the culprit in the repro."""
    if blocker.problem or not (blocker.repro and blocker.reduced):
        return []
    return list(map(node_id, blocker.repro.proto.graph.node[-1:]))


class Standing:
    def __init__(self, first: Blocked, stages: Stages, listener: Listener) -> None:
        self._stages, self._listener, self._original, self._began = stages, listener, first.revision, time.monotonic()
        self.passing: Revision | None = None  # perhaps only without the nodes that it has set aside
        self.unconfirmed: Revision | None = None  # it has passed, and its last checks are under way
        self.aside: list[_SetAside] = []
        self._steps: dict[tuple[str, int], _Step] = {}  # by each revision's digest and its number of nodes aside
        self._said, self.first = "", first
        self._reductions = Counter[int]()  # for each of the user's nodes, those that ended at nodes written for it
        self.hopeless = frozenset[int]()  # the nodes whose rewrites have failed so often that no further one is tried
        self._failures_of_ours: dict[int, Failure] = {}  # the first that a reduction located there
        self._without_plan: dict[int, Failure | None] = {}  # the user's nodes that the latest plan has no cure for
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
        for origin in replaced_culprits(blocker) if blocker.reduced else ():
            self._reductions[origin] += 1
            # With nodes set aside, the model is split anyway, and the host can have this node too.
            if self._reductions[origin] >= MOST_REDUCTIONS or blocker.obstacle.revision.aside:
                self.hopeless |= {origin}
            self._failures_of_ours.setdefault(origin, blocker.obstacle.failure)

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

    def planned(self, revision: Revision, without_plan: Mapping[int, Failure | None]) -> None:
        """`without_plan` has the nodes that are known to fail, and that the revision still has."""
        self._without_plan = {revision.origins[number]: failure for number, failure in without_plan.items()}
        operators = {revision.model.nodes[number].op_type for number in without_plan}
        left, seconds = len(operators) + len(self._listed(revision)), time.monotonic() - self._began
        step = f"blockers: {revision.gains} replaced, {left} known to be left"
        self._listener.update(Progress(*revision.candidate.extent, self._stages.calls, seconds, step))

    def nodes_of(self, blocker: Blocker[Blocked]) -> set[int]:
        """The blocker's culprits, and the nodes like them that were set aside."""
        aside = frozenset[Address]().union(*(entry.nodes for entry in self.aside if entry.blocker is blocker))
        return {n for n, at in blocker.obstacle.revision.addresses.items() if at in aside}.union(culprits(blocker))

    def resisting(self) -> list[Resisting]:
        """What has had no cure so far. If no blocker is known to be the model's own, those at cuts count."""
        blockers = self.result.blockers or [entry.blocker for entry in self.aside]
        found = [entry for entry in map(self._resisting, blockers) if entry.choices]
        if self.passing:
            return found
        found += [Resisting(f"its rewrites fail: {why}", [{origin}]) for origin, why in self._failures_of_ours.items()]
        return found or [
            Resisting(str(why or "the converter refuses it alone"), [{n}]) for n, why in self._without_plan.items()
        ]

    def _resisting(self, blocker: Blocker[Blocked]) -> Resisting:
        revision, why = blocker.obstacle.revision, str(blocker.obstacle.failure)
        if ours := replaced_culprits(blocker):
            return Resisting(f"its rewrites fail: {why}", [ours])
        by_operator: dict[str, set[int]] = {}
        for number in sorted(self.nodes_of(blocker) or _last_of_long_repro(blocker)):
            by_operator.setdefault(revision.model.nodes[number].op_type, set()).add(revision.origins[number])
        return Resisting(why, list(by_operator.values()))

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
