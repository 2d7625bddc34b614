"""Rid a model of the kinds of node that the converter refuses: learn, plan, convert, and again with what that shows."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..failures.signature import Failure
from ..model.editing.side_by_side import side_by_side
from ..model.graph.scopes import node_id
from ..model.model import Model
from ..model.tensors.weights import Inapplicable
from ..rewrites import RULES, STAND_INS, Trade
from ..rewrites.caveats import Doubt
from ..rewrites.kinds import Kind
from ..rewrites.places import Place
from ..rewrites.plans import MOST_STEPS, Plan, Route
from ..rewrites.rewriter import opset_of
from ..rewrites.whole import BRANCHES_AS_WHERE, NEWER_OPSETS, UNROLL, WholeChange, opset_change
from ..runners.worker import Died
from ..testbed.progress import Listener
from .converted_places import ConvertedPlaces
from .hints import named_nodes
from .planner import SECOND_CHOICE, Finding, Penalties, Planner
from .probes import Probes
from .reviser import Reviser, Unequal
from .revisions import Change, Revision
from .stages import Attempt, Blocked, NoVerdict, Stages
from .standing import Standing

MOST_ROUNDS = 80


class Lowering:
    def __init__(
        self,
        reviser: Reviser,
        stages: Stages,
        probes: Probes,
        converted: ConvertedPlaces,
        standing: Standing,
        listener: Listener,
    ) -> None:
        self._reviser, self._stages, self._probes, self._converted = reviser, stages, probes, converted
        self._listener, self._standing, self._penalties = listener, standing, Penalties()
        self._made: list[Revision] = []  # by the present planner

    def run(self, start: Blocked) -> Attempt:
        """The result passes, or has only nodes that pass alone or have no cure. It is never worse than `start`."""
        best = self._from(Attempt(start.revision, start), start)
        for change in _preparations(start.revision.model):
            if not (best.blocked and (left := self._illegal(best.revision))):
                break
            with suppress(Inapplicable, Died):
                prepared = self._reviser.revise(best.revision, change, best.blocked.failure)
                planned = self._planned(self._planner(prepared), prepared, best.blocked.failure)
                if left - self._operators(planned) and (attempt := self._attempt(prepared)):
                    attempt = self._from(attempt, start)
                    is_as_far = self._stages.reached(attempt.blocked) >= best.blocked.stage
                    if not attempt.blocked or (is_as_far and self._illegal(attempt.revision) < left):
                        best = Attempt.of(replace(attempt.revision, gains=attempt.revision.gains + 1), attempt.blocked)
        return best

    def cure(self, start: Blocked) -> Revision | None:
        """A revision that passes. It gives up at the first kind of node that has no cure."""
        attempt = self._from(Attempt(start.revision, start), start, is_all_or_nothing=True)
        return None if attempt.blocked else attempt.revision

    def _from(self, first: Attempt, start: Blocked, is_all_or_nothing: bool = False) -> Attempt:
        """Each round makes the cheapest plan for what is known, and learns from the revision that it gives."""
        base, best, passing = first.revision, first, list[Attempt]()
        planner, has_retried = self._planner(base), False
        is_thorough = False  # each kind is tried alone before the whole model is converted
        for _ in range(MOST_ROUNDS if first.blocked else 0):
            revision = self._planned(planner, base, start.failure)
            left = self._illegal_nodes(revision)
            self._standing.planned(revision, {n: self._probes.refusals.get(kind) for n, kind in left.items()})
            if left and is_all_or_nothing:
                break
            if is_thorough and self._probes.learn(revision, is_one_enough=is_all_or_nothing):
                continue
            if not (attempt := best if revision is best.revision else self._attempt(revision)):
                continue
            if not (blocked := attempt.blocked):
                with self._standing.checking(attempt.revision):
                    passing.append(Attempt(checked := self._converted.checked(attempt.revision), None))
                if self._penalize_converted(attempt.revision, checked):
                    continue
                break
            named = named_nodes(blocked.failure, revision.model, self._reviser.kinds(revision.model))
            if self._probes.learn_named(blocked):
                if self._stages.is_past(start, blocked) and not revision.has_our_nodes(named):
                    self._standing.reached(blocked)
                continue
            is_thorough = True
            if self._probes.learn(revision, is_one_enough=is_all_or_nothing):
                continue
            is_better = best.revision is base or self._stages.is_past(best.blocked or start, blocked)
            best = attempt if is_better and blocked.stage >= start.stage else best
            # Nodes that pass alone may fail together. Before a reduction, plans that are about as cheap get one try.
            if not (has_retried or revision is base or left):
                if lesser := self._with_one_change_less(revision):
                    return lesser
                has_retried = True
                self.avoid([revision], (), SECOND_CHOICE)
                continue
            # A rule may not fit every node of a kind, and what it writes may turn out to be of another kind.
            if best.revision is base or not (planner := self._planner(base := best.revision)).plan().choices:
                break
        return min(passing, key=lambda found: found.revision.doubt, default=best)

    def avoid(self, revisions: Iterable[Revision], origins: Collection[int], cost: float = math.inf) -> bool:
        """Raise the cost of the rules that made these revisions at these nodes, or at all. Returns whether any rose."""
        made = (change for revision in revisions for change in revision.latest)
        changes = [c for c in made if not origins or any(node_id(node) in origins for node in c.nodes)]
        steps = [trade.steps[0] for change in changes for trade in change.trades]
        has_risen = self._penalties.add(((*step, None) for step in steps), cost)
        if has_risen and origins:
            self._penalties.count_dead_end(kind for _, kind in steps)
        return has_risen

    def costs(self, revision: Revision, numbers: Collection[int]) -> dict[tuple[str, int], float]:
        """What each rule that fits these nodes would write, without chains. Rules that were no good are left out."""
        kinds, known, found = self._reviser.kinds(revision.model), self._probes.knowledge, {}
        wanted: dict[Route, list[str]] = {(number, ()): list(RULES) for number in numbers if number in kinds}
        for (number, _), options in self._reviser.options(revision.model, wanted).items():
            for option in options:
                if math.isfinite(self._penalties.of(option.rule, kinds[number])):
                    costs = {kind: known.cost(kind) for kind in option.writes} | {kinds[number]: 1.0}
                    found[option.rule, number] = sum(count * costs[kind] for kind, count in option.writes.items())
        return found

    def _operators(self, revision: Revision) -> set[str]:
        return {kind.operator for kind in self._reviser.kinds(revision.model).values()}

    def _illegal_nodes(self, revision: Revision) -> dict[int, Kind]:
        kinds, aside = self._reviser.kinds(revision.model), revision.ids_aside
        known = self._probes.knowledge
        return {n: kind for n, kind in kinds.items() if n not in aside and known.is_legal(kind) is False}

    def _illegal(self, revision: Revision) -> set[str]:
        return {kind.operator for kind in self._illegal_nodes(revision).values()}

    def _planner(self, base: Revision) -> Planner:
        self._made.clear()
        return Planner(base, self._reviser, self._probes.knowledge, self._penalties, self._standing.hopeless)

    def _planned(self, planner: Planner, base: Revision, failure: Failure) -> Revision:
        """The revision for the cheapest plan whose places were seen to be equal, and no less exact than was thought."""

        def reason(trades: Sequence[Trade]) -> Failure:
            kinds = self._reviser.kinds(base.model)
            refused = (self._probes.refusals.get(kinds[n]) for trade in trades for n in trade.numbers)
            return next(filter(None, refused), failure)

        while (plan := planner.plan()).choices:
            if made := next((revision for revision in self._made if revision.rewrite == plan), None):
                return made
            try:
                revision = self._reviser.revise(base, plan, reason)
            except Unequal as error:
                self._listener.detail(f"{error.change and error.change.rewrite.name}: {error}")
                if error.change and error.place and self._penalties.add(self._blame(error.change, plan, [error.place])):
                    continue
                break
            except (Inapplicable, Died):
                break
            doubted = [change for change in revision.latest if change.doubt and change.places]
            if not self._penalties.add(step for c in doubted for step in self._blame(c, plan, c.places, c.doubt)):
                self._made.append(revision := replace(revision, gains=base.gains + len(revision.latest)))
                return revision
        return base

    def _blame(self, change: Change, plan: Plan, places: Sequence[Place], doubt: Doubt | None = None) -> list[Finding]:
        """The steps of a chain that give it this `doubt`, or that make it unequal. If none does alone, the first."""
        found = [step for place in places for step in self._inexact_steps(place, change, plan)]
        found = [step for step in found if doubt is not None or step[2] is None]
        return found or [(*trade.steps[0], doubt) for trade in change.trades]

    def _inexact_steps(self, place: Place, change: Change, plan: Plan) -> Iterator[Finding]:
        """Take the chain one level at a time, on the place alone."""
        if all(len(trade.steps) == 1 for trade in change.trades):
            return
        revision = Revision.of(side_by_side([place.before]))
        with suppress(Inapplicable, Died):
            for level in range(MOST_STEPS):
                kinds, at = self._reviser.kinds(revision.model), revision.addresses
                rules = {at[number]: plan.chains[kind] for number, kind in kinds.items() if kind in plan.chains}
                step = Plan(rules if level else {at[max(kinds)]: change.rewrite.name})
                try:
                    revision = self._reviser.revise(revision, step, change.failure)
                except Unequal as error:
                    yield from ((*trade.steps[0], None) for trade in (error.change.trades if error.change else ()))
                    return
                for done in (done for done in revision.latest if done.doubt):
                    yield from ((*trade.steps[0], done.doubt) for trade in done.trades)

    def _penalize_converted(self, revision: Revision, checked: Revision) -> bool:
        """Blame the first rule of a chain for what the converter makes of it. Returns whether that is news."""
        worse = [new for old, new in zip(revision.latest, checked.latest, strict=True) if new.doubt > old.doubt]
        return self._penalties.add((*trade.steps[0], change.doubt) for change in worse for trade in change.trades)

    def _attempt(self, revision: Revision) -> Attempt | None:
        """None if the revision is no good for a reason that says nothing of kinds. Then the next plan is another."""
        try:
            revision = self._reviser.verified(revision) if revision.parent else revision
            blocked = self._stages.check(revision)
        except (Unequal, NoVerdict) as error:
            self._listener.detail(f"{_label(revision)}: {error}")
            self.avoid([revision], self._to_blame(revision) if isinstance(error, Unequal) else ())
            return None
        self._listener.detail(f"{_label(revision)}: {blocked.failure if blocked else 'it passes'}")
        return Attempt.of(revision, blocked)

    def _to_blame(self, revision: Revision) -> set[int]:
        """The nodes of the first change that does not keep the results alone. None of them means all."""
        for change in revision.latest if len(revision.latest) > 1 else ():
            try:
                self._reviser.verified(self._reviser.again(revision, [change]))
            except (Inapplicable, Died):
                return set(map(node_id, change.nodes))
        return set()

    def _with_one_change_less(self, revision: Revision) -> Attempt | None:
        """A node that fails alone may pass in its place, where what was written for it does not."""
        doubtful = [change for change in revision.latest if not self._stages.was_asked_for(change)]
        for change in doubtful if len(revision.latest) > 1 else ():
            with suppress(Inapplicable, Died, NoVerdict):
                lesser = self._reviser.again(revision, [other for other in revision.latest if other is not change])
                if not self._stages.check(lesser):
                    return Attempt(replace(self._reviser.verified(lesser), gains=revision.gains - 1), None)
        return None


def _preparations(model: Model) -> list[WholeChange]:
    """Changes that take out what no rule does, or that give the rules the operators which they write."""
    newer = [opset_change(target, STAND_INS) for target in NEWER_OPSETS if target > opset_of(model.proto)]
    return [UNROLL, BRANCHES_AS_WHERE, *newer]


def _label(revision: Revision) -> str:
    return ", ".join(dict.fromkeys(change.rewrite.name for change in revision.latest)) or "No change"
