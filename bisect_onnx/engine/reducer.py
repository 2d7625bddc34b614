"""The best model so far, and the test that a candidate must pass to take its place."""

import gc
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from ..model import validity
from ..model.edits import Edit, candidate
from ..model.files import Pack, Rendered, render
from ..model.size import is_smaller
from ..model.study import Study
from ..model.weights import Inapplicable, TooLarge
from ..oracles.reference import NoReference
from ..oracles.signature import Judge, Verdict
from ..runners.job import Observation
from .examiner import Call, Examiner, Manner, OutOfTime

CLEAR_OF_NOISE = 10.0  # tolerances
LEAST_CHECK_SECONDS, CHECK_SLOWDOWN = 20.0, 10
MOST_GROWTH = 1 << 20


@dataclass(frozen=True)
class Hooks:
    improved: Callable[[Rendered], None]
    observed: Callable[[Rendered, Observation, Verdict], None]


@dataclass(frozen=True)
class Result:
    """Without a verdict, the candidate was invalid or no smaller."""

    verdict: Verdict | None
    rendered: Rendered | None = None
    seen: Observation | None = None


Trial: TypeAlias = Result | tuple[Rendered, Call | None]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A draft holds an object for each node. They make Python's collector walk the whole heap, again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Reducer:
    def __init__(
        self, best: Rendered, seen: Observation, examiner: Examiner, judge: Judge, shared: Pack | None, hooks: Hooks
    ) -> None:
        self.examiner, self.judge, self._shared, self._hooks = examiner, judge, shared, hooks
        self.checks: set[str] = set()
        self._invalid: set[tuple[str, str]] = set()
        self._crashing: set[str] = set()
        self._margin = 1.0
        self._check_seconds = validity.SECONDS
        start = time.monotonic()
        self.take(best, seen)
        spent = time.monotonic() - start + examiner.pace.validation
        self._check_seconds = max(LEAST_CHECK_SECONDS, CHECK_SLOWDOWN * spent)

    def take(self, best: Rendered, seen: Observation, loosen: bool = False) -> None:
        """Validity only tightens: from now on, candidates must pass whatever this model passes."""
        self.best, self.seen, self.study = best, seen, Study(best.model, self._crashing)
        self.examiner.pace.best = seen.seconds
        if loosen:  # going back to an earlier model
            self.checks = set()
        self.checks |= self._passed(set(validity.CHECKS) - self.checks, best)
        if seen.difference:
            # A difference must not drift down to the tolerance, where rounding alone would keep it alive.
            self._margin = min(CLEAR_OF_NOISE, max(self._margin, seen.difference.excess / 2))

    def first(self, tries: Iterable[Iterable[Edit]], base: Study | None = None) -> int | None:
        """Keep the first candidate that fails in the same way, and return its position."""
        return next((i for i, r in enumerate(self.attempts(tries, base)) if r.verdict is Verdict.SAME), None)

    def attempts(
        self, tries: Iterable[Iterable[Edit]], base: Study | None = None, patient: bool = False
    ) -> list[Result]:
        """The results up to the first candidate that fails in the same way, which is kept.

        The edits are made to `base`, which is by default the best model.
        """
        results = []
        with closing(self.tests((self._smaller(edits, base) for edits in tries), patient)) as tested:
            for result in tested:
                if result.verdict is Verdict.SAME:
                    break
                results.append(Result(result.verdict, seen=result.seen))
            else:
                return results
        assert result.rendered and result.seen
        self.take(result.rendered, result.seen)
        self._hooks.improved(result.rendered)
        return [*results, result]

    def _smaller(self, edits: Iterable[Edit], base: Study | None) -> Rendered | Result:
        if time.monotonic() > self.examiner.deadline:
            raise OutOfTime
        try:
            rendered = self.build(edits, base)
        except TooLarge:
            return Result(Verdict.UNKNOWN)
        except Inapplicable:
            return Result(None)
        # Where memory is the failure, the constants that stand for cut nodes must not become its cause.
        is_bloated = self.judge.target.kind == "memory" and rendered.size > self.best.size + MOST_GROWTH
        return rendered if is_smaller(rendered, self.best) and not is_bloated else Result(None)

    def build(self, edits: Iterable[Edit], base: Study | None = None) -> Rendered:
        preset = self.examiner.oracle.preset
        with _collector_paused():
            return render(candidate(base or self.study, edits, bool(preset and preset.single_input)), self._shared)

    def tests(self, candidates: Iterable[Rendered | Result], patient: bool = False) -> Generator[Result]:
        """A result for each, in order. Later ones run ahead, and closing the generator calls them off.

        With `patient`, an unknown verdict gets a second, longer run.
        """
        window: deque[Trial] = deque()
        try:
            for item in candidates:
                window.append(item if isinstance(item, Result) else self._begin(item, patient, window))
                while window and self._must_wait(window):
                    yield self._end(window.popleft(), patient)
            while window:
                yield self._end(window.popleft(), patient)
        finally:
            for trial in window:
                if not isinstance(trial, Result) and trial[1]:
                    self.examiner.drop(trial[1])

    def _must_wait(self, window: deque[Trial]) -> bool:
        trials = [trial for trial in window if not isinstance(trial, Result)]
        running = sum(call is not None for _, call in trials)
        if isinstance(window[0], Result) or window[0][1] is None or running >= self.examiner.jobs:
            return True
        return len(trials) > 2 * self.examiner.jobs or not self.examiner.can_overlap(trials[-1][0])

    def _begin(self, rendered: Rendered, patient: bool, window: Iterable[Trial]) -> Trial:
        examiner, seen = self.examiner, self._settled(rendered, patient)
        if seen and self.verdict(seen) is not Verdict.SAME:
            self._hooks.observed(rendered, seen, self.verdict(seen))
            return Result(self.verdict(seen), rendered, seen)
        if not self.is_valid(rendered):
            return Result(None)
        ahead = {examiner.key(trial[0]) for trial in window if not isinstance(trial, Result)}
        if seen or examiner.key(rendered) in ahead or not examiner.can_overlap(rendered) or patient:
            return rendered, None
        try:
            return rendered, examiner.start(rendered)
        except NoReference:
            return Result(None)

    def _end(self, trial: Trial, patient: bool) -> Result:
        if isinstance(trial, Result):
            return trial
        rendered, call = trial
        last = self.examiner.finish(call) if call else None
        try:
            while not (seen := last if last and last.ending == "lost" else self._settled(rendered, patient, last)):
                last = self.examiner.run(rendered, Manner(patient=patient, cold=patient))
        except NoReference:
            return Result(None)
        self._hooks.observed(rendered, seen, self.verdict(seen))
        return Result(self.verdict(seen), rendered, seen)

    def _settled(self, rendered: Rendered, patient: bool, fresh: Observation | None = None) -> Observation | None:
        """The observation that decides, or None if it takes another run."""
        repeat, known = self.examiner.repeat, self.examiner.known(rendered, patient)
        if fresh and (repeat == 1 or self.verdict(fresh) is Verdict.UNKNOWN or not known):
            return fresh
        if repeat > 1 and (failing := [seen for seen in known if self.verdict(seen) is Verdict.SAME]):
            return failing[-1]
        if known and self.verdict(known[-1]) is Verdict.UNKNOWN:
            return None if patient and len(known) == 1 else known[-1]
        return known[-1] if len(known) >= repeat else None

    def verdict(self, seen: Observation) -> Verdict:
        verdict = self.judge.verdict(seen)
        faint = verdict is Verdict.SAME and seen.difference and seen.difference.excess < self._margin
        return Verdict.OTHER if faint else verdict

    def is_valid(self, rendered: Rendered) -> bool:
        key = rendered.digest, rendered.inputs_digest
        if key not in self._invalid and self._passed(self.checks, rendered) != self.checks:
            self._invalid.add(key)
        return key not in self._invalid

    def _passed(self, checks: set[str], rendered: Rendered) -> set[str]:
        known = self.examiner.checks_passed[rendered.digest, rendered.inputs_digest]
        if missing := checks - known:
            path = self.examiner.stage.put(rendered)
            known |= validity.passed(missing, path, rendered.model.samples, self._check_seconds)
        return known & checks
