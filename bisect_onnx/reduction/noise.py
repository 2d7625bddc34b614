"""Runs that add no bug, and move what else a log tells of. The judge learns from them which words are noise."""

from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx

from ..model.graph.scopes import node_id
from ..model.structure import structure
from ..testbed.policy import PATIENT
from ..testbed.trials import Trials
from ..testbed.verdicts import Passed, Same, Trial
from .cuts import BuiltPart, Cuts
from .goal import SameFailure
from .remainder import try_part
from .twin import twin, with_side_branches
from .watchers import Watcher


@dataclass(frozen=True)
class NoiseRuns:
    trials: Trials[SameFailure]
    cuts: Cuts  # of the original
    original: Same
    watcher: Watcher

    def until(self, is_settled: Callable[[], bool], repro: Same) -> None:
        for run in (self._with_neighbours, self._renamed, self.with_side_branches):
            if not is_settled():
                run(repro)
        if not is_settled():  # last, so that a clock which has moved between any two runs has moved here too
            self.original_again()

    def with_side_branches(self, repro: Same) -> None:
        """If the branches pass alone, they add no bug. What they change in the log is then noise."""
        model, wording = repro.candidate.model, self.trials.goal.failures.wording
        both = self._try(self.cuts.rendered(with_side_branches(model)), "the repro beside unrelated nodes")
        if isinstance(both, Same) and both.observation.log != repro.observation.log:
            alone = Cuts(self.trials, both).without(list(map(node_id, model.proto.graph.node)))
            if isinstance(self._try(alone, "those nodes alone"), Passed):
                wording.learn(both.candidate.digest, structure(model), both.observation.log)

    def original_again(self) -> None:
        self.watcher.tried("the original again", self.trials.cold.run(self.original.candidate, PATIENT))

    def _with_neighbours(self, repro: Same) -> None:
        dag, kept = self.cuts.dag, set(map(self.cuts.outermost, repro.candidate.model.ids))
        part = self.cuts.only(kept.union(*(nx.all_neighbors(dag, number) for number in kept)))
        self._try(part, "the repro with its neighbours")

    def _renamed(self, repro: Same) -> None:
        self._try(self.cuts.rendered(twin(repro.candidate.model, 1)), "the repro with other names")

    def _try(self, part: BuiltPart, what: str) -> Trial:
        return try_part(self.trials, part, what, self.watcher)
