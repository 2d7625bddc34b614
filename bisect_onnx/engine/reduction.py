"""One reduction, from the first run to the confirmed result."""

import math
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ..model.files import Rendered, render
from ..model.model import Model
from ..model.names import has_new_names
from ..model.scopes import node_id
from ..oracles import rknn_script
from ..oracles.reference import NoReference
from ..oracles.signature import Verdict
from ..passes.cut import Form, removal
from ..runners.job import Observation
from . import atomic
from .confirm import FRESH, RATE_RUNS, TRIES, confirm
from .dataset import with_few_samples
from .examiner import Examiner, Manner, OutOfTime
from .explain import explain
from .folder import OutputFolder
from .others import Others
from .outcome import Outcome, Peak
from .pace import repeats_for
from .progress import Listener, Progress
from .reducer import Hooks, Reducer
from .schedule import Schedule
from .start import check_blame, first_failure, judge_for, shared_pack
from .strategy import Strategy
from .suspects import suspects

OUT_OF_TIME = "--max-time was used up"
FALLBACKS = 8  # earlier models to fall back on, should the last one not fail again


class Reduction:
    def __init__(
        self,
        model: Model,
        examiner: Examiner,
        strategy: Strategy,
        folder: OutputFolder,
        listener: Listener,
        began: float,
    ) -> None:
        """Makes the first run. `began` is the time on the monotonic clock from which the run is counted."""
        self._examiner, self._strategy, self._folder, self._listener = examiner, strategy, folder, listener
        self._began, self._step = began, "first run"
        self._shared = shared_pack(model)
        self._earlier: deque[Model] = deque(maxlen=FALLBACKS)
        self._fresh: Rendered | None = None
        best, seen = self._begin(model)
        assert self._start.failure
        isolation, settings = examiner.isolation, examiner.settings
        if self._start.seen.ending == "memory":  # the report must name the limit, also where it was ours
            settings = replace(settings, memory_limit=settings.memory_limit or examiner.runner.memory_limit)
        self.outcome = Outcome(
            examiner.oracle,
            settings,
            self._start.original,
            self._start.failure,
            best,
            seen,
            isolation.protections,
            isolation.reads_crash_sites,
        )
        self.outcome.machine = examiner.runner.machine()
        self.outcome.peaks[self._start.original.digest] = Peak.of(self._start.original, self._start.seen, Verdict.SAME)
        self._others = Others(folder.path / "others", self._judge.target)
        self._publish(best)

    def _begin(self, model: Model) -> tuple[Rendered, Observation]:
        """The original, or an earlier run's best model if it still fails."""
        examiner, saved = self._examiner, self._folder.saved(model)
        if saved and examiner.settings.keep_names and has_new_names(saved.proto, model.proto):
            saved = None  # the stored observations soon lead back to it, with the names
        while True:
            self._start = first_failure(model, examiner, self._listener)
            original_ran = examiner.calls > 0
            self._judge = judge_for(self._start, examiner, model.store)
            self._listener.say(f"The model fails: {self._start.failure}")
            if not examiner.settings.repeat and Verdict.PASS in (verdicts := self._verdicts(self._start.original)):
                for _ in range(RATE_RUNS - len(verdicts)):
                    verdicts.append(self._judge.verdict(examiner.run(self._start.original, Manner(patient=True))))
                self._expect_flakiness(verdicts.count(Verdict.SAME), len(verdicts))
            if self._start.original.model.listed:
                original, seen = with_few_samples(self._start.original, examiner, self._judge, self._listener)
                self._start = replace(self._start, original=original, seen=seen)
            if saved is None:
                return self._start.original, self._start.seen
            earlier, saved = render(saved, self._shared), None
            verdicts = self._verdicts(earlier)
            try:
                for _ in range(TRIES if Verdict.PASS in verdicts else examiner.repeat):
                    if self._judge.verdict(seen := examiner.run(earlier, FRESH)) is Verdict.SAME:
                        nodes = len(earlier.model.nodes)
                        self._listener.say(f"Going on from the earlier result ({nodes} nodes), which still fails.")
                        self._fresh = earlier
                        return earlier, seen
            except NoReference:
                return self._start.original, self._start.seen
            self._listener.say("The earlier result does not fail in this way, so the run starts from the original.")
            if original_ran or Verdict.SAME not in verdicts:
                return self._start.original, self._start.seen
            examiner.store.forget()

    def _verdicts(self, rendered: Rendered) -> list[Verdict]:
        return [self._judge.verdict(seen) for seen in self._examiner.known(rendered, patient=True)]

    def _expect_flakiness(self, failed: int, runs: int) -> bool:
        """Returns whether runs are now repeated more often than they were."""
        examiner, repeat = self._examiner, repeats_for(failed, runs)
        if examiner.settings.repeat or repeat <= examiner.repeat:
            return False
        self._listener.say(f"It fails in {failed} of {runs} runs, so each candidate gets up to {repeat}.")
        examiner.repeat = repeat
        if examiner.oracle.warm:  # forks share one layout of memory, on which such failures often depend
            examiner.distrust_shortcuts()
        check_blame(self._start, examiner, self._start.original.model.store)
        return True

    def run(self) -> None:
        outcome, examiner = self.outcome, self._examiner
        deadline = self._began + (examiner.settings.max_time or math.inf)
        reducer = self._reducer(outcome.best, outcome.seen, self._publish)
        while True:
            examiner.deadline = deadline
            try:
                unresolved, stopped = self._search(reducer)
            except OutOfTime:
                unresolved, stopped = [], OUT_OF_TIME
            examiner.deadline = math.inf
            doubt = self._confirm(reducer, hurry=stopped == OUT_OF_TIME)
            failed, runs = outcome.reproduced
            if (
                failed < runs
                and stopped != OUT_OF_TIME
                and examiner.repeat == 1
                and self._expect_flakiness(failed, runs)
            ):
                continue
            break
        if failed < runs and examiner.repeat == 1:
            doubt = doubt or "the failure comes and goes, so a smaller model may have it"
        examiner.deadline = deadline
        if self._strategy.explain:
            self._announce("what matters")
            outcome.explanation = explain(reducer)
        outcome.stopped, outcome.unresolved, outcome.checks = doubt or stopped, unresolved, reducer.checks
        outcome.repeat, outcome.ran_out_of_time = examiner.repeat, stopped == OUT_OF_TIME

    def _search(self, reducer: Reducer) -> tuple[list[int], str | None]:
        """Returns the nodes without a verdict, and why the result is not minimal."""
        assert self._start.failure
        oracle, model = self._examiner.oracle, self._start.original.model
        named = suspects(
            model, self._start.failure, self._start.seen.log, oracle.preset.names_node if oracle.preset else ""
        )
        schedule = Schedule(reducer, self._strategy, self._announce, named)
        unresolved = schedule.run()
        spent: set[int] = set()
        for restart in range(self._strategy.restarts if len(reducer.best.model.nodes) > 1 else 0):
            # Another part of the model may show the same failure with fewer nodes.
            rival = self._reducer(self._start.original, self._start.seen, lambda _: None)
            spent |= set(map(node_id, reducer.best.model.nodes))
            rival.first([[removal(number, Form.NATURAL) for number in sorted(spent)]])
            shuffle = random.Random(f"{self._examiner.settings.seed} {restart}")
            Schedule(rival, self._strategy.for_nodes(), self._announce, shuffle=shuffle).run()
            spent |= set(map(node_id, rival.best.model.nodes))
            if len(rival.best.model.nodes) < len(reducer.best.model.nodes) and reducer.is_valid(rival.best):
                reducer.take(rival.best, rival.seen)
                self._publish(rival.best)
                unresolved = schedule.run()
        if oracle.command and any(seen.code and rknn_script.REJECTION.search(seen.log) for seen in schedule.refusals):
            self.outcome.better_oracle = rknn_script.preset_arguments(oracle.files)
            return unresolved, "the script's own settings fit only the original's inputs and outputs, and reject cuts"
        names = ", ".join(map(self.outcome.original_name, unresolved))
        return unresolved, f"the oracle gave no verdict on taking out {names}" if unresolved else None

    def _confirm(self, reducer: Reducer, hurry: bool) -> str | None:
        """Returns the doubt, if one is left."""
        self._announce("confirming")
        last, original = reducer.best, self._start.original
        extra_runs = None if hurry or self._judge.target.kind == "timeout" else 1 + self._strategy.explain
        models = [*reversed(self._earlier), original.model]
        confirmed = confirm(models, self._examiner, self._judge, extra_runs, self._fresh)
        if confirmed is None:
            reducer.take(original, self._start.seen, loosen=True)
            self._publish(original)
            self.outcome.seen = self._start.seen
            self.outcome.reproduced = 1, len(self._examiner.known(original, patient=True))
            return "the failure did not come again, not even with the original"
        went_back = confirmed.rendered.model is not last.model
        reducer.take(confirmed.rendered, confirmed.seen, loosen=went_back)
        self.outcome.seen, self.outcome.reproduced = confirmed.seen, (confirmed.failed, confirmed.runs)
        if went_back or confirmed.rendered.digest != last.digest:
            self._publish(confirmed.rendered)
        return "the failure comes and goes: smaller models showed it once, but not again" if went_back else None

    def _reducer(self, best: Rendered, seen: Observation, improved: Callable[[Rendered], None]) -> Reducer:
        return Reducer(best, seen, self._examiner, self._judge, self._shared, Hooks(improved, self._observed))

    def _observed(self, rendered: Rendered, seen: Observation, verdict: Verdict) -> None:
        if verdict is Verdict.OTHER and (failure := self._judge.reader.failure(seen)):
            self._others.add(rendered, failure, seen.log)
        self.outcome.peaks[rendered.digest] = Peak.of(rendered, seen, verdict)
        self._listener.update(self._progress())

    def _publish(self, best: Rendered) -> None:
        self._folder.save(best)
        with atomic.uninterrupted():
            self.outcome.best = best
            self._earlier.append(best.model)
            self.outcome.history.append(self._progress())
            self.write_result(whole=False)
        self._listener.update(self._progress())

    def _announce(self, step: str) -> None:
        self._step = step
        self._listener.update(self._progress())

    def _progress(self) -> Progress:
        best = self.outcome.best
        seconds = time.monotonic() - self._began
        return Progress(len(best.model.nodes), best.size, self._examiner.calls, seconds, self._step)

    def write_result(self, whole: bool) -> dict[str, object]:
        outcome = self.outcome
        outcome.others, outcome.oracle_calls = self._others.all(), self._examiner.calls
        outcome.seconds = time.monotonic() - self._began
        result = outcome.to_json(whole)
        atomic.write_json(self._folder.path / "result.json", result, 2 if whole else None)
        return result
