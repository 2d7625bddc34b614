"""The order of the search: normal forms, then the kinds that fail alone, then a reduction for each other blocker.

A blocker with no cure is set aside, and the search goes on with the rest of the model.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ..blockers.locate import Blocker, locate
from ..blockers.loop import take_out_all
from ..errors import Error, Stopped, UnusableOracle
from ..model.graph.scopes import node_id, reads
from ..model.tensors.weights import Inapplicable
from ..rewrites.caveats import Doubt
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from .converted_places import ConvertedPlaces
from .cures import Cures, Offer, culprits, replaced_culprits
from .forms import Forms
from .hints import names_operator
from .knowledge import Knowledge
from .lowering import Lowering
from .planner import SUSPECT
from .probes import Probes
from .reviser import Reviser
from .revisions import Change, Revision
from .stages import Attempt, Blocked, NoVerdict, Stages
from .standing import Result, Standing
from .undo import without_needless

MOST_CHANGES, MOST_TRIES, MOST_DEAD_ENDS, MOST_SET_ASIDE, MOST_NAMED = 80, 4, 12, 12, 3
SHARE_OF_TIME = 0.5  # of what is left, for locating one blocker: a repro is of no use without time to cure it
SHARE_FOR_DYNAMIC = 0.3  # and for curing a model without freezing its shapes


class NeedsReduction(Exception):
    """No kind of node explains a failure."""


class Replacer:
    """Whatever ends the search, `standing` has what can be delivered."""

    def __init__(
        self, reviser: Reviser, stages: Stages, knowledge: Knowledge, first: Blocked, listener: Listener
    ) -> None:
        self._reviser, self._stages, self._listener, self._first = reviser, stages, listener, first
        self.standing = Standing(first, stages, listener)
        self._converted, self._probes = ConvertedPlaces(stages), Probes(reviser, stages, knowledge, listener)
        self._forms = Forms(reviser, stages, self._probes, listener)
        self._lowering = Lowering(reviser, stages, self._probes, self._converted, self.standing, listener)
        self._dead_ends: list[Blocker[Blocked]] = []
        self._lowered_last: list[Revision] = []  # the revisions that the latest lowering made
        self._is_put_off = False  # their rules have got dearer, so the model is to be lowered again
        self.oracle_error: UnusableOracle | None = None  # why the user's own model could not be reduced
        self.may_reduce = True

    def accepts(self, revision: Revision) -> bool:
        """Give every check to a revision that was made elsewhere. Raises `OutOfTime`."""
        with suppress(NoVerdict):
            return not self._finished(Attempt.of(revision, self._stages.check(revision)), self._first)
        return False

    def run(self) -> None:
        """Raises `OutOfTime`, and `NeedsReduction` unless it `may_reduce`."""
        attempt = self._forms.in_named_opset(self._first)
        if not attempt.blocked:  # it has had the last check
            with self.standing.checking(attempt.revision):
                self.standing.passed(self._converted.checked(attempt.revision))
        elif blocked := self._through_forms(attempt.blocked):
            for behind in self._lowered(blocked):
                if behind is None or self.standing.passing or take_out_all(self, behind):
                    return

    def _through_forms(self, blocked: Blocked) -> Blocked | None:
        """What is left for the other steps. A cure with a caveat is kept, while a better one is looked for."""
        for step in (self._forms.normalized, self._or_simplified, self._forms.in_accepted_header):
            self.standing.reached(blocked)
            behind = self._finished(step(blocked), blocked)
            if self.standing.passing and self.standing.passing.doubt is Doubt.NONE:
                return None
            blocked = behind or blocked
        if not blocked.revision.model.dynamic_dims:
            return blocked
        frozen = self._forms.frozen(blocked)
        if frozen.blocked and frozen.revision is not blocked.revision:
            frozen = self._or_simplified(frozen.blocked)
        behind = self._finished(frozen, blocked)
        if not self._stages.is_pinned and self._forms.takes_any_model_like(blocked.revision):
            cured = None
            with self._share_of_time(SHARE_FOR_DYNAMIC):
                cured = self._lowering.cure(blocked)
            if cured and not self._finished(Attempt(cured, None), blocked):
                return None
        return behind

    def _or_simplified(self, blocked: Blocked) -> Attempt:
        revision = self._forms.simplified(blocked)
        return Attempt(revision, None) if revision else Attempt(blocked.revision, blocked)

    def _finished(self, attempt: Attempt, start: Blocked) -> Blocked | None:
        """Trim a passing revision and give it the last check. Returns what stops it, or `start` if that is unknown."""
        if attempt.blocked:
            return attempt.blocked
        try:
            with self.standing.checking(attempt.revision):
                return self._confirmed(self._converted.checked(attempt.revision))
        except NoVerdict:
            return start

    def _confirmed(self, whole: Revision) -> Blocked | None:
        trimmed = whole
        with self._share_of_time(SHARE_OF_TIME, kept_back=self._stages.seconds_to_confirm):
            trimmed = without_needless(whole, self._reviser, self._stages, self._converted)
        # What was set aside may have been cured along with a later blocker.
        restored = [replace(trimmed, aside=frozenset())] if trimmed.aside else []
        for revision in dict.fromkeys([*(r for r in restored if not self._stages.check(r)), trimmed, whole]):
            if not (blocked := self._stages.confirm(revision)):
                self.standing.passed(revision)
                return None
        return blocked

    def _lowered(self, start: Blocked) -> Iterator[Blocked | None]:
        """What stops the model without its illegal kinds. If that is at nodes of ours, it is lowered in another way."""
        self.standing.reached(start)
        while True:
            attempt, hopeless = self._lowering.run(start), self.standing.hopeless
            made = [revision for revision in attempt.revision.lineage() if revision.gains > start.revision.gains]
            self._lowered_last = made
            yield self._finished(attempt, start)
            blamed = _blamed(self._dead_ends[-1]) if self._dead_ends else set()
            was_put_off, self._is_put_off = self._is_put_off, False
            if self.standing.hopeless > hopeless:
                if self._has_hopeless_rewrite(start.revision):
                    return
                self._listener.say("Their rewrites keep failing. Leaving those nodes as they are.")
                continue
            if not (was_put_off or (blamed and self._lowering.avoid(made, blamed))):
                return
            self._listener.say("That failure is at rewritten nodes. Trying other rewrites.")

    def _has_hopeless_rewrite(self, revision: Revision) -> bool:
        hopeless = self.standing.hopeless
        return revision.has_our_nodes(n for n, origin in enumerate(revision.origins) if origin in hopeless)

    @contextmanager
    def _share_of_time(self, share: float, kept_back: float = 0.0) -> Iterator[None]:
        """End a step quietly when it has used this share of the time that is left, or all but `kept_back` seconds."""
        stages, end, unconfirmed = self._stages, self._stages.policy.deadline, self.standing.unconfirmed
        if math.isfinite(end):
            stages.policy = replace(
                stages.policy, deadline=end - max(kept_back, (1 - share) * (end - time.monotonic()))
            )
        try:
            yield
        except OutOfTime:
            self.standing.unconfirmed = unconfirmed
        finally:
            stages.policy = replace(stages.policy, deadline=end)

    def offers(self, result: Result) -> Iterator[Offer]:
        """For the first blocker that remains. They have the changes that were made before it was set aside."""
        for blocker in result.blockers[:1]:
            yield from self.cures(blocker).offers()

    def cures(self, blocker: Blocker[Blocked]) -> Cures:
        costs = partial(self._lowering.costs, blocker.obstacle.revision)
        return Cures(blocker, self._reviser, self._stages, self._converted, self._listener, costs)

    def locate(self, blocked: Blocked) -> Blocker[Blocked]:
        self.standing.reached(blocked)
        if time.monotonic() >= self._stages.policy.deadline:
            raise OutOfTime
        blocker = self._lone_node(blocked) or self._reduced(blocked)
        self.standing.located(blocker, is_at_cut=self._is_at_cut(blocker))
        return blocker

    def _lone_node(self, blocked: Blocked) -> Blocker[Blocked] | None:
        """A node that fails alone just as the model does needs no reduction. Wrong values all look alike."""
        revision, probes = blocked.revision, self._probes
        kinds, aside = self._reviser.kinds(revision.model), revision.ids_aside
        examples = {kind: number for number, kind in reversed(kinds.items()) if number not in aside}
        for kind, number in sorted(examples.items(), key=lambda item: item[1]):
            is_suspect = probes.knowledge.is_legal(kind) is False and blocked.failure.signature.kind != "mismatch"
            if is_suspect and self._stages.is_same(blocked.failure, probes.refusals.get(kind, blocked.failure)):
                with suppress(Inapplicable, NoVerdict):
                    repro, failure = probes.alone(revision, number)
                    if failure and self._stages.is_same(blocked.failure, failure):
                        return Blocker(blocked, repro, failure)
        return None

    def _reduced(self, blocked: Blocked) -> Blocker[Blocked]:
        if not self.may_reduce:
            raise NeedsReduction
        self._stages.prepare(blocked.revision, blocked.stage)
        try:
            blocker = locate(replace(blocked, policy=self._stages.policy), self._listener, SHARE_OF_TIME)
        except Stopped:
            raise
        except Error as error:  # a change to the whole model may help even so
            is_users = not (blocked.revision.gains or blocked.revision.aside or blocked.stage)
            if isinstance(error, UnusableOracle) and is_users:
                self.oracle_error = error
            blocker = Blocker(blocked, None, blocked.failure, str(error).partition("\n")[0])
        if blocker.reduced and blocker.reduced.repeat > self._stages.policy.repeat:
            # One pass does not show that a flaky failure has gone.
            self._stages.policy = replace(self._stages.policy, repeat=blocker.reduced.repeat, shortcuts=False)
        return blocker

    def take_out(self, blocker: Blocker[Blocked]) -> Iterator[Blocked | None]:
        start, cures = blocker.obstacle, self.cures(blocker)
        ours = replaced_culprits(blocker)
        if ours & self.standing.hopeless:
            self._dead_ends.append(blocker)
            return
        if ours and self._lowering.avoid(self._lowered_last, ours, SUSPECT):
            self._is_put_off = True  # another way down is likelier to help than a rewrite of a rewrite
            return
        can_change = len(start.revision.changes) < MOST_CHANGES and not self._is_at_cut(blocker)
        can_change = can_change and self.standing.hopeless.isdisjoint(_blamed(blocker))
        for tries, cure in enumerate(cures.cures() if can_change else (), 1):
            change, attempt = cure.revision.latest[0], Attempt.of(cure.revision, cure.blocked)
            self._listener.say(f"Trying {_label(change)}: {change.rewrite.summary}")
            if (behind := self._finished(attempt, start)) is start:
                continue
            yield from self._lowered(behind) if behind else [None]
            if self.standing.hopeless & _blamed(blocker):
                break
            if not _may_have_caused(change, self._dead_ends[-1]):
                return  # another cure for this blocker would meet that dead end too
            if tries >= MOST_TRIES or len(self._dead_ends) >= MOST_DEAD_ENDS:
                break
            self._listener.say(f"That led to a failure with no cure. Going back to before {change.rewrite.name}.")
        if ours:  # a node of ours is never left to the user
            self._dead_ends.append(blocker)
        else:
            yield from self._set_aside(blocker, cures.instances())

    def _set_aside(self, blocker: Blocker[Blocked], numbers: set[int]) -> Iterator[Blocked | None]:
        old = blocker.obstacle.revision
        if numbers and len(self.standing.aside) < MOST_SET_ASIDE:
            nodes = frozenset(old.addresses[number] for number in numbers)
            self.standing.set_aside(blocker, nodes, is_listed=not self._is_at_cut(blocker))
            revision = replace(old, aside=old.aside | nodes)
            with suppress(NoVerdict):
                behind = self._finished(Attempt.of(revision, self._stages.check(revision)), blocker.obstacle)
                if behind is not blocker.obstacle:
                    yield from self._lowered(behind) if behind else [None]
                    return
        self._dead_ends.append(blocker)

    def _is_at_cut(self, blocker: Blocker[Blocked]) -> bool:
        """Whether the failure may be the doing of the edges that were made by setting nodes aside."""
        blocked, revision = blocker.obstacle, blocker.obstacle.revision
        if not revision.aside:
            return False
        nodes, found = revision.model.nodes, culprits(blocker)

        def tensors(numbers: Iterable[int]) -> set[str]:
            return {name for number in numbers for name in (*reads(nodes[number]), *nodes[number].output)}

        edges = tensors(revision.ids_aside) & tensors(found)
        is_named = any(names_operator(blocked.failure, nodes[number].op_type) for number in found)
        if not is_named and self._probes.failure_of_other_models(blocked):  # it may miss an input or an output
            return True
        if blocker.reduced or not blocker.repro:
            return not found or bool(edges)
        facts = self._reviser.facts(revision.model)  # the node fails alone, but it has those edges there too
        inner = [name for name in sorted(edges & facts.types.keys()) if not facts.is_constant(name)]
        return any(self._probes.fails_on_edge(blocked, facts.types[name]) for name in inner)


def _blamed(dead_end: Blocker[Blocked]) -> set[int]:
    return {dead_end.obstacle.revision.origins[number] for number in culprits(dead_end)}


def _may_have_caused(change: Change, dead_end: Blocker[Blocked]) -> bool:
    """Whether the change wrote a node of the dead end, or one of the two is about the whole model."""
    return not ((blamed := _blamed(dead_end)) and change.nodes and blamed.isdisjoint(map(node_id, change.nodes)))


def _label(change: Change) -> str:
    names = [node.name or node.op_type for node in change.nodes]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = ["..."]
    return f"{change.rewrite.name} at {', '.join(names)}" if names else change.rewrite.name
