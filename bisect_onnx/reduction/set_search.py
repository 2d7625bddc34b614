"""Run the searches that choose a set of nodes to keep, with the edits that the oracle takes."""

import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import networkx as nx

from ..model.editing.edits import Edit
from ..model.graph.scopes import MAIN, node_id
from ..passes.bodies import lift_bodies
from ..passes.node_sets import Keep, NodeSets
from ..search.ddmin import ddmin
from ..search.guided import Leads, guided
from ..testbed.verdicts import Other, Passed, Same
from .shortlist import FEW, Rejected, Shortlist, position
from .shrinker import Shrinker

WORTH_GUIDING = 4  # nodes: among fewer, the sweep over single nodes is as quick


class SetSearch:
    def __init__(
        self, shrinker: Shrinker, shortlist: Shortlist, leads: Leads[int], shuffle: random.Random | None, may_lift: bool
    ) -> None:
        self._may_lift = may_lift
        self._shrinker, self._shortlist, self._leads, self._shuffle = shrinker, shortlist, leads, shuffle
        self._left: set[tuple[str, int]] = set()  # by the last guided search, each node with its scope
        self._passed: list[set[int]] = []  # prefixes, which are the same model whatever stays of the inputs

    def run(self, search: str) -> None:
        self._passed = []
        if search == "ddmin":
            self._shortlist.begin(may_give_up=False)
            for sets in self._scopes(attach=False):
                ddmin(sets.order, partial(self._first_failing, sets, Keep.NOTHING, infers=False))
        elif not self._nodes() <= self._left:  # among those that it left, it would find the same again
            self._guide_in_turns()
            self._left = self._nodes()

    def _nodes(self) -> set[tuple[str, int]]:
        return {(scope.id, number) for number, scope in self._shrinker.analysis.topology.scope_of.items()}

    def _guide_in_turns(self) -> None:
        """Cuts come first. Where the oracle rejects them, keep the inputs, and if need be the outputs too."""
        interface = self._shortlist.interface
        with suppress(Rejected):
            if not any(interface.fixed):
                return self._guide(Keep.NOTHING)
        with suppress(Rejected):
            if not interface.outputs.is_fixed:
                self._guide(Keep.INPUTS)
        if interface.outputs.is_fixed:
            self._guide(Keep.BOTH)
        with suppress(Rejected):  # the rejections may have had another cause
            if len(self._nodes()) > FEW:
                self._guide(Keep.NOTHING)

    def _guide(self, keep: Keep) -> None:
        self._shortlist.begin(may_give_up=keep is not Keep.BOTH)
        for sets in self._scopes(attach=True):
            self._guide_in(sets, keep)
            # What computes a shape has only come along so far, and the failure may need just a part of it.
            analysis = self._shrinker.analysis
            if sets.has_shapes and (scope := analysis.topology.scopes.get(sets.scope.id)):
                rest = NodeSets(analysis, scope, attach=True)
                if len(rest.order) <= FEW and NodeSets(analysis, scope, attach=True, shapes=True).has_shapes:
                    self._guide_in(rest, keep)
            if sets.scope.id == MAIN and keep is Keep.NOTHING and self._lifts_a_body():
                self._passed = []
                return self._guide(keep)

    def _lifts_a_body(self) -> bool:
        """A failure in a large body seldom needs the node around it, and without that there is one graph to search."""
        analysis = self._shrinker.analysis
        main = analysis.topology.scopes[MAIN]
        owners = [node for node in main.body.node if any(main.bodies(node))]
        if not self._may_lift or len(owners) != 1 or len(analysis.model.ids) - len(main.body.node) <= FEW:
            return False
        edits = ([edit] for edit in lift_bodies(analysis) if edit.target == node_id(owners[0]))
        return position(self._shortlist.trials(edits)) is not None

    def _guide_in(self, sets: NodeSets, keep: Keep) -> None:
        first = partial(self._first_failing, sets, keep, infers=True)
        if len(sets.order) < WORTH_GUIDING:
            return
        if self._shuffle:
            rank = {node: self._shuffle.random() for node in sets.order}
            guided(sets.dag, list(nx.lexicographical_topological_sort(sets.dag, rank.__getitem__)), first)
        else:
            # Once the nodes before it are bypassed, the operands of a node that joins two branches seldom fit.
            guesses_joins, when_fed = keep is Keep.NOTHING, partial(self._fails_when_fed, sets, keep)
            if (suspect := self._sole_suspect(sets)) is not None and (first([[suspect]]) == 0 or when_fed(suspect)):
                return
            guided(sets.dag, sets.order, first, self._leads, sets.kinds, FEW, guesses_joins, when_fed)

    def _sole_suspect(self, sets: NodeSets) -> int | None:
        """One that a cut gives constants. Among several of its operator, inputs could make any look guilty."""
        nodes = sets.analysis.topology.nodes
        for suspect in (number for number in self._leads.suspects[:1] if number in sets.dag):
            is_sole = [node.op_type for node in nodes.values()].count(nodes[suspect].op_type) == 1
            return suspect if is_sole and sets.alone_with_inputs(suspect) else None
        return None

    def _fails_when_fed(self, sets: NodeSets, keep: Keep, number: int) -> bool:
        """Try a node alone again, with inputs where a cut gives it constants. It may need a shape to be computed."""
        if keep is not Keep.NOTHING or (edits := sets.alone_with_inputs(number)) is None:
            return False
        [trial], judge = self._shortlist.trials([edits], sets.analysis), self._shrinker.trials.goal.failures
        # The closing sweep would loosen the judge for this last node too, only after many more calls.
        if isinstance(trial, Other) and not self._shuffle and judge.is_same_if_loosened(trial.observation):
            judge.loosen()
            [trial] = self._shortlist.trials([edits], sets.analysis)
        return isinstance(trial, Same)

    def _scopes(self, attach: bool) -> Iterator[NodeSets]:
        """From the outside in. All sets of a scope are cut from one model, with one trace."""
        done: set[str] = set()
        while scope := next((s for s in self._shrinker.analysis.topology.scopes.values() if s.id not in done), None):
            done.add(scope.id)
            if not scope.in_function:
                yield NodeSets(self._shrinker.analysis, scope, attach, shapes=attach)

    def _first_failing(self, sets: NodeSets, keep: Keep, tries: Iterable[list[int]], infers: bool) -> int | None:
        """If it `infers`, a part of a prefix that passed is taken to pass too."""
        left = set(self._shrinker.best.candidate.model.ids).intersection(sets.order)
        asked: list[tuple[int, set[int]]] = []
        same_as_best: list[int] = []

        def edits() -> Iterator[list[Edit]]:
            for index, numbers in enumerate(tries):
                kept = sets.with_attached(numbers, keep)
                if left <= kept:  # what the nodes bring along makes up the rest
                    same_as_best.append(index)
                    return
                if not (infers and any(kept <= passed for passed in self._passed)):
                    asked.append((index, kept))
                    yield sets.keeping(kept, keep)

        trials = self._shortlist.trials(edits(), sets.analysis)
        pairs = zip(asked, trials, strict=False)
        self._passed += [kept for (_, kept), trial in pairs if isinstance(trial, Passed) and sets.is_whole(kept)]
        found = position(trials)
        return next(iter(same_as_best), None) if found is None else asked[found][0]
