"""One reduction, from the first run to the confirmed result."""

import math
import random
import time
from collections import deque
from collections.abc import Callable

from ..model.files import Rendered, render
from ..model.model import Model
from ..model.names import has_new_names
from ..model.scopes import node_id
from ..oracles.reference import NoReference
from ..oracles.signature import Verdict
from ..passes.cut import Form, removal
from ..runners.job import Observation
from . import atomic
from .examiner import Examiner, OutOfTime
from .explain import explain
from .folder import OutputFolder
from .others import Others
from .outcome import Outcome
from .progress import Listener, Progress
from .reducer import Hooks, Reducer
from .schedule import Schedule
from .start import first_run, judge_for, shared_pack
from .strategy import Strategy
from .suspects import suspects

CONFIRMATIONS = 3  # runs: how many tell how often a failure reproduces, and how many a doubtful model gets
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
        self._confirmed: Rendered | None = None
        best, seen = self._begin(model)
        assert self._start.failure
        isolation = examiner.isolation
        self.outcome = Outcome(
            examiner.oracle,
            examiner.settings,
            self._start.original,
            self._start.failure,
            best,
            seen,
            isolation.protections,
            isolation.reads_crash_sites,
        )
        self._others = Others(folder.path / "others", self._judge.target)
        self._publish(best)

    def _begin(self, model: Model) -> tuple[Rendered, Observation]:
        """The original, or an earlier run's best model if it still fails."""
        examiner, saved = self._examiner, self._folder.saved(model)
        if saved and examiner.settings.keep_names and has_new_names(saved.proto, model.proto):
            saved = None  # the stored observations soon lead back to it, with the names
        while True:
            self._start = first_run(model, examiner, self._listener)
            original_ran = examiner.calls > 0
            self._judge = judge_for(self._start, examiner, model.store)
            self._listener.say(f"The model fails: {self._start.failure}")
            if saved is None:
                return self._start.original, self._start.seen
            earlier, saved = render(saved, self._shared), None
            failed_before = any(self._judge.verdict(seen) is Verdict.SAME for seen in examiner.known(earlier))
            try:
                seen = examiner.run(earlier, audit=True)
            except NoReference:
                return self._start.original, self._start.seen
            if self._judge.verdict(seen) is Verdict.SAME:
                self._listener.say(
                    f"Going on from the earlier result ({len(earlier.model.nodes)} nodes), which still fails."
                )
                self._confirmed = earlier
                return earlier, seen
            self._listener.say("The earlier result does not fail in this way, so the run starts from the original.")
            if original_ran or not failed_before:
                return self._start.original, self._start.seen
            examiner.store.forget()

    def run(self) -> None:
        outcome, examiner = self.outcome, self._examiner
        examiner.deadline = self._began + (examiner.settings.max_time or math.inf)
        reducer = self._reducer(outcome.best, outcome.seen, self._publish)
        stopped = None
        try:
            unresolved = self._search(reducer)
        except OutOfTime:
            stopped, unresolved = "--max-time was used up", []
        if unresolved:
            stopped = "the oracle gave no verdict on taking out " + ", ".join(map(outcome.original_name, unresolved))
        deadline, examiner.deadline = examiner.deadline, math.inf
        doubt = self._confirm(reducer, runs=CONFIRMATIONS if self._strategy.explain and not stopped else 1)
        examiner.deadline = deadline
        if self._strategy.explain:
            self._announce("what matters")
            outcome.explanation = explain(reducer)
        outcome.stopped, outcome.unresolved, outcome.checks = doubt or stopped, unresolved, reducer.checks

    def _search(self, reducer: Reducer) -> list[int]:
        assert self._start.failure
        named = suspects(self._start.original.model, self._start.failure, self._start.seen.log)
        schedule = Schedule(reducer, self._strategy, self._announce, named)
        unresolved = schedule.run()
        spent: set[int] = set()
        for restart in range(self._strategy.restarts if len(reducer.best.model.nodes) > 1 else 0):
            # Another part of the model may show the same failure with fewer nodes.
            rival = self._reducer(self._start.original, self._start.seen, lambda _: None)
            spent |= set(map(node_id, reducer.best.model.nodes))
            rival.attempt([removal(number, Form.NATURAL) for number in sorted(spent)])
            shuffle = random.Random(f"{self._examiner.settings.seed} {restart}")
            Schedule(rival, self._strategy.for_nodes(), self._announce, shuffle=shuffle).run()
            spent |= set(map(node_id, rival.best.model.nodes))
            if len(rival.best.model.nodes) < len(reducer.best.model.nodes) and reducer.is_valid(rival.best):
                reducer.take(rival.best, rival.seen)
                self._publish(rival.best)
                unresolved = schedule.run()
        return unresolved

    def _confirm(self, reducer: Reducer, runs: int) -> str | None:
        """See the very file that is delivered fail in a fresh run. Returns the doubt, if one is left."""
        self._announce("confirming")
        last, original = reducer.best, self._start.original
        for model in [*reversed(self._earlier), original.model]:
            # Rendered alone, it has no weights beside it but its own.
            alone = render(model)
            if not self._fails_again(alone):
                continue
            while len(self._examiner.known(alone)) < runs:
                self._examiner.run(alone)
            known = self._examiner.known(alone)
            failing = [seen for seen in known if self._judge.verdict(seen) is Verdict.SAME]
            self.outcome.reproduced = len(failing), len(known)
            reducer.take(alone, failing[-1], loosen=model is not last.model)
            self.outcome.seen = failing[-1]
            if alone.digest != last.digest or model is not last.model:
                self._publish(alone)
            if model is not last.model:
                return "the failure comes and goes: smaller models showed it once, but not again"
            return None if len(failing) == len(known) else "the failure comes and goes, so a smaller model may have it"
        reducer.take(original, self._start.seen, loosen=True)
        self._publish(original)
        self.outcome.seen, self.outcome.reproduced = self._start.seen, (1, len(self._examiner.known(original)))
        return "the failure did not come again, not even with the original"

    def _fails_again(self, rendered: Rendered) -> bool:
        if self._confirmed and self._confirmed.digest == rendered.digest:
            return True
        runs = (self._examiner.run(rendered, audit=True, patient=True) for _ in range(CONFIRMATIONS))
        return any(self._judge.verdict(seen) is Verdict.SAME for seen in runs)

    def _reducer(self, best: Rendered, seen: Observation, improved: Callable[[Rendered], None]) -> Reducer:
        return Reducer(best, seen, self._examiner, self._judge, self._shared, Hooks(improved, self._observed))

    def _observed(self, rendered: Rendered, seen: Observation, verdict: Verdict) -> None:
        if verdict is Verdict.OTHER and (failure := self._judge.reader.failure(seen)):
            self._others.add(rendered, failure, seen.log)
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
        atomic.write_json(self._folder.path / "result.json", result)
        return result
