"""Run a strategy's steps until none helps, and end with the sweep that `minimal` promises."""

import random
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import networkx as nx

from ..model.edits import Edit
from ..model.files import Rendered
from ..oracles.signature import Verdict
from ..passes import PASSES, SINGLE_NODE_PASSES
from ..passes.cut import NodeSets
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
            EDIT_SEARCHES[step.search](partial(self._propose, step.passes), self._succeeds)
        self._exhausted[step] = self._reducer.best if step.search in NODE_SET_SEARCHES else before

    def _propose(self, passes: Sequence[str]) -> list[list[Edit]]:
        entries: dict[Hashable, list[Edit]] = {}
        for name in passes:
            for edit in PASSES[name](self._reducer.study):
                entries.setdefault((name, edit.target) if edit.node is None else edit.node, []).append(edit)
        return list(entries.values())

    def _succeeds(self, edits: list[Edit]) -> bool:
        return self._reducer.attempt(edits) is Verdict.SAME

    def _search_node_sets(self, search: str) -> None:
        """Go through the scopes from the outside in. All sets of a scope are cut from one model, with one trace."""
        done: set[str] = set()
        while scope := next((s for s in self._reducer.study.topology.scopes.values() if s.id not in done), None):
            done.add(scope.id)
            sets = NodeSets(self._reducer.study, scope, attach=search == "guided")
            fails = partial(self._keeps_failing, sets)
            if scope.in_function or (search == "guided" and len(sets.order) < WORTH_GUIDING):
                continue
            if search == "ddmin":
                ddmin(sets.order, fails)
            elif self._shuffle:
                rank = {node: self._shuffle.random() for node in sets.order}
                guided(sets.dag, list(nx.lexicographical_topological_sort(sets.dag, rank.__getitem__)), fails)
            else:
                guided(sets.dag, sets.order, fails, [node for node in self._suspects if node in sets.dag], sets.kinds)

    def _keeps_failing(self, sets: NodeSets, kept: list[int]) -> bool:
        return self._reducer.attempt(sets.keeping(kept), base=sets.study) is Verdict.SAME

    def _sweep(self) -> list[int] | None:
        """Try each single node in each way, and again where the verdict is unknown. None if one could go."""
        self._announce("closing sweep")
        unresolved = []
        for name in filter(self._strategy.has, SINGLE_NODE_PASSES):
            for edit in list(PASSES[name](self._reducer.study)):
                verdict = self._reducer.attempt([edit])
                if verdict is Verdict.UNKNOWN:
                    verdict = self._reducer.attempt([edit], patient=True)
                if verdict is Verdict.SAME:
                    return None
                if verdict is Verdict.UNKNOWN and edit.node is not None:
                    unresolved.append(edit.node)
        return list(dict.fromkeys(unresolved))
