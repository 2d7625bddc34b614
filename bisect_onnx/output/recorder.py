"""Keep the output folder, the debug log and the display up to date while a reduction runs."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import atomic
from ..errors import BadInput
from ..failures.sameness import Rules, is_same
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.samples.properties import Properties
from ..reduction.baseline import Baseline
from ..testbed.progress import Listener, Progress, Watcher
from ..testbed.verdicts import Judged, Other, Passed, Same, Trial
from .bundle import manifest
from .folder.others import Others
from .folder.repro_folder import OutputFolder
from .results.outcome import Outcome, Peak
from .text import count, printable

if TYPE_CHECKING:
    from ..testbed.testbed import Testbed


class Recorder(Watcher):
    def __init__(self, folder: OutputFolder, testbed: Testbed, listener: Listener, whole: Candidate | None) -> None:
        """`whole` is the user's model, where the reduction starts from a part of it."""
        self._folder, self._testbed, self._listener, self._whole = folder, testbed, listener, whole
        self._began, self._step = time.monotonic(), "first run"
        self._log = folder.state / "debug.log"
        self._log.write_bytes(b"")
        self.outcome: Outcome | None = None
        self.passed: set[Properties] = set()  # of the candidates that did

    def begin(self, baseline: Baseline, start: Same, goes_on: bool) -> Outcome:
        """Unless it `goes_on` from what the folder has, a finished repro there is set aside."""
        testbed, settings, original = self._testbed, self._testbed.settings, baseline.original
        if self.outcome is None:
            is_same_run = goes_on and self._is_recorded(baseline.goal.failures.failure(start.observation), start)
            if not is_same_run and (place := self._folder.set_aside()):
                self._listener.say(f"The earlier repro, of another oracle or failure, is kept in {place}")
            if original.observation.ending == "memory":  # the report must name the limit, also where it was ours
                settings = replace(settings, memory_limit=testbed.memory_limit(baseline.policy))
            self._others = Others(self._folder.path / "others", baseline.failure.signature)
            facts = self._whole or original.candidate, baseline.failure, start.candidate, start.observation
            outcome = Outcome(testbed.oracle, settings, *facts, testbed.runner.isolation, testbed.runner.machine())
            outcome.peaks[original.candidate.digest] = Peak.of(original)
            self._publish(outcome, start.candidate)
        assert self.outcome
        self.outcome.repeat = baseline.policy.repeat
        self.improved(start.candidate)
        return self.outcome

    def began(self, step: str) -> None:
        self._step = step
        self._show()

    def tried(self, edit: str, trial: Trial) -> None:
        assert self.outcome
        size = ""
        if isinstance(trial, Judged):
            self.outcome.peaks[trial.candidate.digest] = Peak.of(trial)
            size = f" ({count(trial.candidate.extent[0], 'node')}, {count(trial.candidate.size, 'byte')})"
        if isinstance(trial, Passed):
            self.passed.add(Properties.of(trial.candidate.model.proto))
        if isinstance(trial, Other):
            self._others.add(trial.candidate, trial.failure, trial.observation.log)
        line = printable(f"{self._step} {edit}{size}: {trial.why}")
        with self._log.open("a", encoding="utf-8") as log:
            print(f"{time.monotonic() - self._began:.2f} s  {line}", file=log)
        self._listener.detail(line)
        self._show()

    def improved(self, best: Candidate) -> None:
        assert self.outcome
        if best.model is not self.outcome.best.model or best.digest != self.outcome.best.digest:
            self._publish(self.outcome, best)

    def discard(self) -> None:
        """Take out what this run has delivered, since it turned out not to fail."""
        if self.outcome:
            self._folder.discard()
            self.outcome = None

    def cut_short(self, why: str) -> None:
        if self.outcome:
            self.outcome.stopped = why
            with suppress(OSError):
                self._write_result(self.outcome, whole=False)

    def finish(self) -> Outcome:
        assert self.outcome
        self._write_result(self.outcome, whole=True)
        return self.outcome

    def amend(self) -> None:
        """Add what writing and checking the bundle found."""
        assert self.outcome
        self.outcome.oracle_calls = self._testbed.calls
        self.outcome.details = self.outcome.to_json(whole=True)
        atomic.write_json(self._folder.path / "result.json", self.outcome.details)

    def _is_recorded(self, failure: Failure | None, start: Same) -> bool:
        """Whether the folder's finished repro is of this oracle and this failure."""
        with suppress(OSError, BadInput):
            recorded = manifest.read_manifest((self._folder.state / manifest.NAME).read_bytes(), self._folder.path)
            spec, match = self._testbed.oracle.spec_for(start.candidate.model), self._testbed.settings.match
            is_same_oracle = (recorded.oracle, recorded.settings.match) == (spec, match)
            return bool(is_same_oracle and failure and is_same(recorded.signature, failure, Rules(match)))
        return False

    def _publish(self, outcome: Outcome, best: Candidate) -> None:
        self._folder.save(best)
        with atomic.uninterrupted():
            self.outcome, outcome.best = outcome, best
            outcome.history.append(self._show())
            self._write_result(outcome, whole=False)

    def _show(self) -> Progress:
        assert self.outcome
        seconds, most = time.monotonic() - self._began, self._testbed.settings.max_time
        left = most - seconds if most else None
        progress = Progress(*self.outcome.best.extent, self._testbed.calls, seconds, self._step, left)
        self._listener.update(progress)
        return progress

    def _write_result(self, outcome: Outcome, whole: bool) -> None:
        outcome.others, outcome.oracle_calls = self._others.all(), self._testbed.calls
        outcome.seconds = time.monotonic() - self._began
        outcome.details = outcome.to_json(whole)
        atomic.write_json(self._folder.path / "result.json", outcome.details, 2 if whole else None)
