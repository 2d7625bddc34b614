"""Run a strategy's steps until none helps, and end with the sweep over single nodes that `minimal` rests on."""

import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..model.analysis import Analysis
from ..model.editing.edits import Edit
from ..model.files.render import shared_pack
from ..model.graph.scopes import node_id
from ..passes import PASSES, SINGLE_NODE_PASSES, takes_out_nodes
from ..passes.cut import Form, removal
from ..runners.job import OutOfTime
from ..search import chunks
from ..search.guided import Leads
from ..testbed.policy import USUAL, RunMode
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Same, Trial, Unknown
from .baseline import Baseline
from .cuts import Cuts
from .leap import leap
from .neighbours import learn_neighbour
from .remainder import try_remainder
from .set_search import SetSearch
from .shortlist import FEW, Rejected, Shortlist
from .shrinker import Shrinker
from .strategy import NODE_SET_SEARCHES, Step, Strategy
from .suspects import suspects
from .watchers import Unpublished, Watcher

EDIT_SEARCHES = {"each": chunks.each, "halves": chunks.halves, "together": chunks.together, "pairs": chunks.pairs}
MISSES_AFTER_A_GAIN = 2
LIKELY_FINAL = 2  # nodes: the search for sets has tried each of so few alone
NO_LEADS = Leads[int]()
Expect = Callable[[Same, bool], None]
Sweep = list[tuple[int, Trial]]  # for each way of taking out each node, the node and what came of it


@dataclass(frozen=True)
class Shrunk:
    history: Sequence[Same]  # the last few best models. The best comes last
    sweep: Sweep
    out_of_time: bool = False
    unpolished: Same | None = None  # the best model before it lost its first operand, attribute or declaration

    @property
    def best(self) -> Same:
        return self.history[-1]


def shrink(
    testbed: Testbed,
    baseline: Baseline,
    start: Same,
    strategy: Strategy,
    deadline: float,
    watcher: Watcher,
    expect: Expect | None = None,
) -> Shrunk:
    """`expect` is told of a model that will probably lose no more nodes, and of whether it is polished yet."""
    original, shrinker = baseline.original, None
    trials = Trials(testbed, replace(baseline.policy, deadline=deadline), baseline.goal)
    model, shared = original.candidate.model, shared_pack(original.candidate.model)
    named = suspects(model, baseline.failure, original.observation.log, testbed.oracle.traits.names_node)
    leads = Leads(named, baseline.known)
    try:
        shrinker = Shrinker(trials, start, shared, watcher, baseline.analysis)
        schedule = Schedule(shrinker, strategy, leads, expect=expect)
        sweep, spent = schedule.run(), set[int]()
        if any(isinstance(t, Other) and baseline.goal.failures.says_less(t.observation) for _, t in sweep):
            # The rest of the original is the model that is likeliest to pass with the errors that are harmless.
            try_remainder(Cuts(trials, original, baseline.analysis), [shrinker.best.candidate.model], watcher)
            sweep = schedule.run()
        for restart in range(strategy.restarts if shrinker.best.candidate.extent[0] > 1 else 0):
            # Another part of the model may show the same failure with fewer nodes.
            watcher.began(f"restart {restart + 1}")
            rival = Shrinker(trials, original, shared, Unpublished(watcher), baseline.analysis)
            spent |= set(map(node_id, shrinker.best.candidate.model.nodes))
            rival.first([[removal(number, Form.NATURAL) for number in sorted(spent)]])
            Schedule(rival, strategy.for_nodes(), shuffle=random.Random(f"{testbed.settings.seed} {restart}")).run()
            found = rival.best.candidate
            spent |= set(map(node_id, found.model.nodes))
            if found.extent[0] < shrinker.best.candidate.extent[0] and not shrinker.trials.rejection(found):
                watcher.improved(found)
                shrinker.take(rival.best)
                sweep = schedule.run()
    except OutOfTime:
        return Shrunk(shrinker.history if shrinker else [start], [], out_of_time=True)
    return Shrunk(shrinker.history, sweep, unpolished=shrinker.unpolished)


class Schedule:
    def __init__(
        self,
        shrinker: Shrinker,
        strategy: Strategy,
        leads: Leads[int] = NO_LEADS,
        shuffle: random.Random | None = None,
        expect: Expect | None = None,
    ) -> None:
        """With `shuffle`, the guided search makes no guesses and takes the nodes in another order."""
        self._shrinker, self._strategy, self._shuffle, self._expect = shrinker, strategy, shuffle, expect
        self._shortlist = Shortlist(shrinker)
        self._sets = SetSearch(shrinker, self._shortlist, leads, shuffle, strategy.has("lift-bodies"))
        self._exhausted: dict[Step, Same] = {}  # the model on which each step has nothing more to find
        self._begun: list[Sequence[Step]] = []  # the stages that have had their leap

    def run(self) -> Sweep:
        while True:
            # Earlier stages are the cheaper and the greater gains, so any gain starts them again.
            while stage := next((stage for stage in self._strategy.stages if any(map(self._pending, stage))), None):
                self._run_stage(stage)
            if (sweep := self._sweep()) is not None and not self._rejudge_removals(sweep):
                return sweep

    def _rejudge_removals(self, sweep: Sweep) -> bool:
        """Whether a node can go after all, by what the sweep has taught the goal, or once that is loosened."""
        goal = self._shrinker.trials.goal
        others = [trial for _, trial in sweep if isinstance(trial, Other)]

        def one_can_go() -> bool:
            return any(isinstance(goal.judge(other.candidate, other.observation), Same) for other in others)

        if others and not (one_can_go() or self._shuffle):
            goal.failures.loosen()
            for other in others:
                if not one_can_go():
                    learn_neighbour(self._shrinker, other)
        return one_can_go()

    def _run_stage(self, stage: Sequence[Step]) -> None:
        if len(stage) > 1 and stage not in self._begun and all(map(_polishes, stage)):
            self._begun.append(stage)
            self._shrinker.watcher.began("polishing")
            self._look_ahead(is_polished=False)
            leap(self._shrinker, [(str(step), partial(_first_tries, step)) for step in filter(self._pending, stage)])
        elif all(step.search == "each" and step.passes[0] in SINGLE_NODE_PASSES for step in stage):
            self._look_ahead(is_polished=True)
        while any(map(self._pending, stage)):
            for step in filter(self._pending, stage):
                self._run_step(step)
            if len(stage) == 1:  # no other step could build on its gain
                return

    def _look_ahead(self, is_polished: bool) -> None:
        if self._expect and self._shrinker.best.candidate.extent[0] <= LIKELY_FINAL:
            self._expect(self._shrinker.best, is_polished)

    def _pending(self, step: Step) -> bool:
        best = self._shrinker.best
        return best.candidate.extent[0] > step.above and self._exhausted.get(step) is not best

    def _run_step(self, step: Step) -> None:
        self._shrinker.watcher.began(str(step))
        before = self._shrinker.best
        if step.search in NODE_SET_SEARCHES:
            self._sets.run(step.search)
        else:
            # The closing sweep makes up for the cuts of single nodes that are given up.
            self._shortlist.begin(may_give_up=step.passes == ("cut",))
            with suppress(Rejected):
                EDIT_SEARCHES[step.search](partial(self._propose, step.passes), partial(self._first, step, before))
        self._exhausted[step] = self._shrinker.best if step.search in NODE_SET_SEARCHES else before

    def _first(self, step: Step, before: Same, tries: Iterable[list[Edit]]) -> int | None:
        best = self._shrinker.best
        if step.search == "pairs":
            return self._shrinker.first(tries)
        # Among few nodes, earlier stages may change the model again after a gain, and the misses would be for nothing.
        if step.search == "each" and step.passes[0] in SINGLE_NODE_PASSES and best is not before:
            tries = itertools.islice(tries, MISSES_AFTER_A_GAIN if best.candidate.extent[0] <= FEW else None)
        return self._shortlist.first("+".join(step.passes), tries)

    def _propose(self, passes: Sequence[str]) -> list[list[Edit]]:
        return _entries(passes, self._shrinker.analysis)

    def _sweep(self) -> Sweep | None:
        """Try each single node in each way, and again with more time where that was unknown. None if one could go."""
        shrinker, best, settled = self._shrinker, self._shrinker.best, Sweep()
        shrinker.watcher.began("closing sweep")
        edits = [e for name in SINGLE_NODE_PASSES if self._strategy.has(name) for e in PASSES[name](shrinker.analysis)]
        for mode in (USUAL, RunMode(patient=True, cold=True)):
            trials = list(shrinker.attempts(([edit] for edit in edits), mode=mode))
            if shrinker.best is not best:
                return None
            tried = list(zip(edits, trials, strict=True))
            edits = [edit for edit, trial in tried if isinstance(trial, Unknown) and not mode.patient]
            settled += [(e.node or 0, trial) for e, trial in tried if mode.patient or not isinstance(trial, Unknown)]
        return settled


def _entries(passes: Sequence[str], analysis: Analysis) -> list[list[Edit]]:
    """The passes' edits. Each entry lists alternatives."""
    entries: dict[Hashable, list[Edit]] = {}
    for name in passes:
        for edit in PASSES[name](analysis):
            entries.setdefault((name, edit.target) if edit.node is None else edit.node, []).append(edit)
    return list(entries.values())


def _polishes(step: Step) -> bool:
    return step.search != "pairs" and not any(map(takes_out_nodes, step.passes))


def _first_tries(step: Step, analysis: Analysis) -> Iterator[list[Edit]]:
    entries = _entries(step.passes, analysis)
    return chunks.all_at_once(entries[:1] if step.search == "each" else entries)
