"""Find the revisions that get past a blocker that was reduced to a repro, the likeliest and least first."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeAlias

from ..blockers.locate import Blocker
from ..model.files.render import render
from ..model.graph.instances import instances
from ..model.graph.scopes import node_id, nodes_within
from ..model.graph.topology import Topology
from ..model.model import Model
from ..model.tensors.weights import Inapplicable
from ..rewrites import BARRIERS, RULES, changes_for
from ..rewrites.caveats import Doubt
from ..rewrites.rule import Rule
from ..rewrites.site import operator_of
from ..rewrites.whole import WholeChange
from ..runners.worker import Died
from ..testbed.progress import Listener
from .converted_places import ConvertedPlaces
from .reviser import Reviser, Unequal, plan_for
from .revisions import Revision, Rewrite
from .stages import Blocked, NotRunnable, NoVerdict, Stages

MOST_REWRITES = 4  # of one node, and of those that were written for it
REGION_COST = 20.0  # in nodes, of a rule that takes a culprit in and ends further on
MOST_CULPRITS, MOST_SUSPECTS = 64, 12  # the nodes of a repro that is minimal, and of one that is unfinished
Way: TypeAlias = Rule | WholeChange


def culprits(blocker: Blocker[Blocked]) -> list[int]:
    """The revision's nodes that are worth rewriting. There are none if the failure is one of the whole model."""
    if not blocker.repro or (blocker.reduced and blocker.reduced.whole_model):
        return []
    nodes = blocker.repro.proto.graph.node
    found = list(map(node_id, nodes_within(nodes) if blocker.reduced else nodes))  # bodies count if they were reduced
    is_finished = blocker.reduced and not blocker.reduced.stopped
    return found if len(found) <= (MOST_CULPRITS if is_finished else MOST_SUSPECTS) else []


def replaced_culprits(blocker: Blocker[Blocked]) -> set[int]:
    """The user's nodes for which a rule wrote some of the culprits."""
    revision = blocker.obstacle.revision
    return {revision.origins[number] for number in culprits(blocker) if revision.has_our_nodes([number])}


@dataclass(frozen=True)
class Cure:
    """A revision that takes a blocker out, and gives the original's results."""

    revision: Revision
    blocked: Blocked | None  # what stops the revision
    is_gain: bool  # the failure has gone. Otherwise it has only lost one of its triggers


@dataclass(frozen=True)
class Offer:
    """A revision that takes a blocker out, but changes the outputs."""

    revision: Revision
    blocked: Blocked | None


class Effect(Enum):
    """What a rewrite does to the repro."""

    CURES = auto()  # it gets through every stage
    PASSES = auto()  # it gets through the stage that stopped it
    UNKNOWN = auto()  # the rewrite needs nodes or constants that the repro has lost
    CHANGES = auto()  # it fails in another way
    NONE = auto()


class Cures:
    def __init__(
        self,
        blocker: Blocker[Blocked],
        reviser: Reviser,
        stages: Stages,
        converted: ConvertedPlaces,
        listener: Listener,
        costs: Callable[[Collection[int]], Mapping[tuple[str, int], float]],
    ) -> None:
        """`costs` has those of the rules that are worth a try at some nodes."""
        self._costs = costs
        self._converted, self._doubts = converted, dict[tuple[str, str, tuple[int, ...]], Doubt]()
        self._blocker, self._revision, self._blocked = blocker, blocker.obstacle.revision, blocker.obstacle
        self._reviser, self._stages, self._detail = reviser, stages, listener.detail
        self._effects: dict[tuple[str, str, tuple[int, ...]], Effect] = {}
        self._seen = {self._revision.candidate.digest} if self._revision.changes else set[str]()

    def cures(self) -> Iterator[Cure]:
        """A change with a caveat comes after all those without one that are seen to help."""
        whole = [(change, ()) for change in changes_for(self._revision.model)]
        own, postponed = self._places([rule for rule in RULES.values() if not rule.alters]), list[Cure]()
        # For a node that fails alone, the planner has been through the rules that only prepare a cure.
        partial = own if self._blocker.reduced else []
        for doubt in Doubt:
            yield from (cure for cure in postponed if cure.revision.latest_doubt == doubt)
            for cure in itertools.chain(
                self._tier([(r, at) for r, at in own if not (r in BARRIERS and r.caveat)], doubt, Effect.CURES),
                self._tier(whole, doubt, Effect.CURES, Effect.PASSES),
                self._tier(own, doubt, Effect.CURES),
                self._tier(partial, doubt, Effect.PASSES),
                self._tier([*partial, *whole], doubt, Effect.UNKNOWN),
            ):
                if cure.revision.latest_doubt > doubt:  # for its other places, or for what the converter does
                    postponed.append(cure)
                else:
                    yield cure
        specific = [(rule, at) for rule, at in partial if rule.operators and not rule.caveat]
        for doubt in Doubt:
            yield from self._tier([*whole, *specific], doubt, Effect.CHANGES)

    def instances(self) -> set[int]:
        """The culprits, and the nodes that are just like them."""
        return set().union(*itertools.islice(self._widening(tuple(culprits(self._blocker))), 2))

    def offers(self) -> Iterator[Offer]:
        """Rewrites that avoid the failure but change the outputs."""
        for rule, at in self._places([rule for rule in RULES.values() if rule.alters]):
            for numbers in self._widening(at) if self._effect(rule, at) in (Effect.CURES, Effect.PASSES) else ():
                if revision := self._revised(rule, numbers):
                    with suppress(Died, NoVerdict):
                        blocked = self._stages.check(revision) or self._stages.confirm(revision)
                        if self._stages.is_past(self._blocked, blocked):
                            yield Offer(replace(revision, max_error=self._reviser.compare(revision).max_error), blocked)
                            break

    def _places(self, rules: Sequence[Rule]) -> list[tuple[Rule, tuple[int, ...]]]:
        """Each rule at each culprit that it fits, and at all of them. What writes least comes first."""
        nodes, histories = self._revision.model.nodes, self._revision.histories
        found: list[tuple[float, Rule, tuple[int, ...]]] = []
        numbers = [number for number in culprits(self._blocker) if len(histories[number]) < MOST_REWRITES]
        costs = self._costs(numbers)
        for rule in rules:
            fitting = {
                number: costs.get((rule.name, number), REGION_COST)
                for number in numbers
                if ((rule.name, number) in costs or operator_of(nodes[number]) in rule.through)
                and rule.name not in histories[number]
            }
            found += [(cost, rule, (number,)) for number, cost in fitting.items()]
            if len(fitting) > 1 and rule not in BARRIERS:
                found.append((sum(fitting.values()), rule, tuple(fitting)))
        return [(rule, at) for _, rule, at in sorted(found, key=lambda option: option[0])]

    def _tier(self, options: Sequence[tuple[Way, tuple[int, ...]]], doubt: Doubt, *wanted: Effect) -> Iterator[Cure]:
        for rewrite, at in (option for option in options if doubt is Doubt.ANY or not option[0].caveat):
            if (effect := self._effect(rewrite, at)) in wanted and self._doubt(rewrite, at) == doubt:
                is_trusted = effect in (Effect.CURES, Effect.PASSES) or bool(getattr(rewrite, "through", ()))
                if cure := self._on_whole(rewrite, at, is_trusted):
                    yield cure

    def _doubt(self, rewrite: Way, at: tuple[int, ...]) -> Doubt:
        """The caveat that the rewrite would earn at the culprits. onnxruntime shows it, with no run of the oracle."""
        if rewrite.caveat:
            return Doubt.ANY
        if (key := (rewrite.name, rewrite.summary, at)) not in self._doubts:
            self._doubts[key], old = Doubt.NONE, self._revision
            with suppress(Inapplicable, Died):
                new = self._reviser.revise(old, _applied(old.model, rewrite, at), self._blocked.failure)
                self._doubts[key] = new.latest_doubt
        return self._doubts[key]

    def _effect(self, rewrite: Way, at: tuple[int, ...]) -> Effect:
        if (key := (rewrite.name, rewrite.summary, at)) not in self._effects:
            self._effects[key] = effect = self._on_repro(rewrite, at)
            if effect is not Effect.UNKNOWN:
                self._detail(f"{self._label(rewrite, at)} on the repro: {effect.name.lower()}")
        return self._effects[key]

    def _on_repro(self, rewrite: Way, at: tuple[int, ...]) -> Effect:
        repro, stage = self._blocker.repro, self._blocked.stage
        if repro is None:
            return Effect.UNKNOWN
        if isinstance(rewrite, WholeChange) and rewrite.name == "static-shapes":
            return Effect.UNKNOWN  # cuts change which shapes are static
        try:
            part = render(self._reviser.rewritten(repro, _applied(repro, rewrite, at)).model)
            if failure := self._stages.failure_of(part, self._revision, stage):
                return Effect.NONE if self._stages.is_same(self._blocked.failure, failure) else Effect.CHANGES
            if any(self._stages.failure_of(part, self._revision, earlier) for earlier in range(stage)):
                return Effect.NONE
            later = range(stage + 1, len(self._stages.testbeds))
            fails_later = any(self._stages.failure_of(part, self._revision, number) for number in later)
            return Effect.PASSES if fails_later else Effect.CURES
        except (Inapplicable, Died, NotRunnable):
            return Effect.UNKNOWN
        except NoVerdict:
            return Effect.NONE

    def _on_whole(self, rewrite: Way, at: tuple[int, ...], is_trusted: bool) -> Cure | None:
        """Rewrite the whole model: at the culprits, and at more of their instances only while the failure stays."""
        stays: list[Cure] = []
        for numbers in self._widening(at):
            if not (cure := self._try(rewrite, numbers)):
                continue
            if cure.is_gain:
                return self._verified(self._trimmed(cure, rewrite, at, sorted(set(numbers) - set(at))))
            stays.append(cure)
        if not (stays and is_trusted and at):
            return None
        # The repro is cured but the model still fails: keep the rewrite, and look for a second cause.
        # It is kept at the nodes that are just like the culprits too, if there are any, but at no more.
        return self._verified(stays[1] if len(stays) > 1 else stays[0])

    def _widening(self, at: tuple[int, ...]) -> Iterator[Collection[int]]:
        """The culprits; then with the nodes that are just like them; then with all that could play their parts."""
        yield at
        if at and self._blocker.repro:
            model, facts = self._revision.model, self._reviser.facts(self._revision.model)
            parts = instances(Topology(model.proto), self._blocker.repro.nodes)

            def looks(number: int) -> object:
                node = model.nodes[number]
                return list(node.attribute), [(facts.dims(name), facts.is_constant(name)) for name in node.input]

            history = self._revision.histories
            every = {n for culprit in at for n in parts[culprit] if history[n] == history[culprit]}
            yield {n for culprit in at for n in parts[culprit] & every if looks(n) == looks(culprit)}.union(at)
            yield every.union(at)

    def _trimmed(self, cure: Cure, rewrite: Way, at: tuple[int, ...], more: list[int]) -> Cure:
        """Leave alone each half of the nodes in `more` that the cure can do without."""
        for half in (more[: len(more) // 2], more[len(more) // 2 :]) if len(more) > 1 else ():
            smaller = self._try(rewrite, [*at, *half])
            if (
                smaller
                and smaller.is_gain
                and self._stages.reached(smaller.blocked) >= self._stages.reached(cure.blocked)
            ):
                return self._trimmed(smaller, rewrite, at, half)
        return cure

    def _try(self, rewrite: Way, numbers: Collection[int]) -> Cure | None:
        if not (revision := self._revised(rewrite, numbers)):
            return None
        try:
            blocked = self._stages.check(revision)
        except NoVerdict as error:
            self._detail(f"{self._label(rewrite, numbers)}: {error}")
            return None
        self._detail(f"{self._label(rewrite, numbers)}: {blocked.failure if blocked else 'it passes'}")
        is_setback = self._stages.reached(blocked) < self._blocked.stage
        return None if is_setback else Cure(revision, blocked, self._stages.is_past(self._blocked, blocked))

    def _revised(self, rewrite: Way, numbers: Collection[int]) -> Revision | None:
        """None if the rewrite does not fit, or its result is invalid or has been tried."""
        old = self._revision
        if isinstance(rewrite, WholeChange) and any(c.rewrite.summary == rewrite.summary for c in old.changes[-3:]):
            return None
        try:
            new = self._reviser.revise(old, _applied(old.model, rewrite, numbers), self._blocked.failure)
            if new.candidate.digest not in self._seen:
                self._seen.add(new.candidate.digest)
                self._reviser.require_valid(new)
                return new
        except Unequal as error:
            self._detail(f"{self._label(rewrite, numbers)}: {error}")
        except (Inapplicable, Died):
            pass
        return None

    def _verified(self, cure: Cure) -> Cure | None:
        try:
            revision = self._converted.checked(self._reviser.verified(cure.revision))
        except Unequal as error:
            self._detail(f"{cure.revision.latest[0].rewrite.name}: {error}")
            return None
        return replace(cure, revision=replace(revision, gains=revision.gains + cure.is_gain))

    def _label(self, rewrite: Way, numbers: Collection[int]) -> str:
        if isinstance(rewrite, WholeChange):
            return rewrite.summary.removesuffix(".")
        first = self._revision.model.nodes[min(numbers)]
        more = f" and {len(numbers) - 1} more" if len(numbers) > 1 else ""
        return f"{rewrite.name} at {first.name or first.op_type}{more}"


def _applied(model: Model, rewrite: Way, numbers: Collection[int]) -> Rewrite:
    return plan_for(model, rewrite, _anchors(model, rewrite, numbers)) if isinstance(rewrite, Rule) else rewrite


def _anchors(model: Model, rule: Rule, numbers: Collection[int]) -> set[int]:
    """A rule that takes in the nodes before its own is applied where they end."""
    found, passed_on = set(numbers), set[str]()
    for node in model.proto.graph.node if rule.through else ():
        if node_id(node) in numbers or not passed_on.isdisjoint(node.input):
            found.add(node_id(node))
            passed_on.update(node.output if operator_of(node) in rule.through else ())
    return found
