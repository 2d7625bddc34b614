"""Run a strategy's steps until none helps, and end with the sweep that `minimal` promises."""

import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import networkx as nx

from ..model.edits import Edit
from ..model.files import Rendered
from ..oracles.signature import Verdict
from ..passes import PASSES, SINGLE_NODE_PASSES
from ..passes.cut import NodeSets
from ..runners.job import Observation
from ..search import chunks
from ..search.ddmin import ddmin
from ..search.guided import guided
from .reducer import Reducer
from .strategy import NODE_SET_SEARCHES, Step, Strategy

EDIT_SEARCHES = {"each": chunks.each, "halves": chunks.halves, "together": chunks.together, "pairs": chunks.pairs}
WORTH_GUIDING = 4  # nodes: among fewer, the sweep over single nodes is as quick


class Schedule:
    def __init__(
        self,
        reducer: Reducer,
        strategy: Strategy,
        announce: Callable[[str], None],
        suspects: Sequence[int] = (),
        shuffle: random.Random | None = None,
    ) -> None:
        """With `shuffle`, the guided search makes no guesses and takes the nodes in another order."""
        self._reducer, self._strategy, self._announce = reducer, strategy, announce
        self._suspects, self._shuffle = suspects, shuffle
        self._exhausted: dict[Step, Rendered] = {}  # the model on which each step has nothing more to find
        self.refusals: list[Observation] = []  # the other failures that the closing sweep met

    def run(self) -> list[int]:
        """Returns the nodes about which the closing sweep could not get a verdict."""
        while True:
            # Earlier stages are the cheaper and the greater gains, so any gain starts them again.
            while stage := next(filter(self._pending, self._strategy.stages), None):
                while self._pending(stage):
                    for step in stage:
                        self._run_step(step)
            if (unresolved := self._sweep()) is not None:
                return unresolved

    def _pending(self, stage: Sequence[Step]) -> bool:
        return any(self._exhausted.get(step) is not self._reducer.best for step in stage)

    def _run_step(self, step: Step) -> None:
        if not self._pending([step]):
            return
        self._announce(str(step))
        before = self._reducer.best
        if step.search in NODE_SET_SEARCHES:
            self._search_node_sets(step.search)
        else:
            EDIT_SEARCHES[step.search](partial(self._propose, step.passes), self._reducer.first)
        self._exhausted[step] = self._reducer.best if step.search in NODE_SET_SEARCHES else before

    def _propose(self, passes: Sequence[str]) -> list[list[Edit]]:
        entries: dict[Hashable, list[Edit]] = {}
        for name in passes:
            for edit in PASSES[name](self._reducer.study):
                entries.setdefault((name, edit.target) if edit.node is None else edit.node, []).append(edit)
        return list(entries.values())

    def _search_node_sets(self, search: str) -> None:
        """Go through the scopes from the outside in. All sets of a scope are cut from one model, with one trace."""
        done: set[str] = set()
        while scope := next((s for s in self._reducer.study.topology.scopes.values() if s.id not in done), None):
            done.add(scope.id)
            sets = NodeSets(self._reducer.study, scope, attach=search == "guided")
            first = partial(self._first_failing, sets)
            if scope.in_function or (search == "guided" and len(sets.order) < WORTH_GUIDING):
                continue
            if search == "ddmin":
                ddmin(sets.order, first)
            elif self._shuffle:
                rank = {node: self._shuffle.random() for node in sets.order}
                guided(sets.dag, list(nx.lexicographical_topological_sort(sets.dag, rank.__getitem__)), first)
            else:
                guided(sets.dag, sets.order, first, [node for node in self._suspects if node in sets.dag], sets.kinds)

    def _first_failing(self, sets: NodeSets, tries: Iterable[list[int]]) -> int | None:
        return self._reducer.first(map(sets.keeping, tries), sets.study)

    def _sweep(self) -> list[int] | None:
        """Try each single node in each way, and again where the verdict is unknown. None if one could go."""
        self._announce("closing sweep")
        reducer, self.refusals = self._reducer, []
        edits = [
            edit for name in SINGLE_NODE_PASSES if self._strategy.has(name) for edit in PASSES[name](reducer.study)
        ]
        for patient in (False, True):
            results = reducer.attempts(([edit] for edit in edits), patient=patient)
            if results and results[-1].verdict is Verdict.SAME:
                return None
            self.refusals += [result.seen for result in results if result.seen and result.verdict is Verdict.OTHER]
            edits = [edit for edit, result in zip(edits, results, strict=True) if result.verdict is Verdict.UNKNOWN]
        return list(dict.fromkeys(edit.node for edit in edits if edit.node is not None))
