"""Keep the output folder and the debug log up to date while a reduction runs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import atomic
from ..errors import BadInput
from ..failures.sameness import Rules, is_same
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..reduction.baseline import Baseline
from ..reduction.goal import Retry
from ..reduction.reduced import Reduced
from ..reduction.remainder import count_instances
from ..reduction.watchers import ProgressWatcher
from ..testbed.progress import Listener, Progress
from ..testbed.verdicts import Judged, Other, Same, Trial
from .bundle import manifest
from .folder.others import Others
from .folder.repro_folder import OutputFolder
from .results.outcome import Outcome, Peak
from .text import printable

if TYPE_CHECKING:
    from ..testbed.testbed import Testbed


class Recorder(ProgressWatcher):
    """`outcome` is what the folder's `result.json` says at any moment."""

    def __init__(self, folder: OutputFolder, testbed: Testbed, listener: Listener, whole: Candidate | None) -> None:
        """`whole` is the user's model, where the reduction starts from a part of it."""
        super().__init__(testbed, listener)
        self._folder, self._whole, self._log = folder, whole, folder.state / "debug.log"
        self._log.write_bytes(b"")
        self.outcome: Outcome | None = None
        self.is_quantization_loss = False

    def restarted(self, retry: Retry) -> None:
        super().restarted(retry)
        if self.outcome and retry.start is None:  # what this run has delivered turned out not to fail
            self._folder.discard()
            self.outcome = None

    def started(self, baseline: Baseline, start: Same) -> None:
        if self.outcome is None:
            goes_on = start is not baseline.original and self._is_recorded(baseline, start)
            if not goes_on and (place := self._folder.set_aside()):
                self.listener.say(f"The earlier repro, of another oracle or failure, is kept in {place}")
            self._others = Others(self._folder.path / "others", baseline.failure.signature)
            self._peaks = {baseline.original.candidate.digest: Peak.of(baseline.original)}
            self._history: list[Progress] = []
        self._so_far = Reduced(baseline=baseline, best=start.candidate, observation=start.observation)
        super().started(baseline, start)

    def tried(self, edit: str, trial: Trial) -> None:
        if isinstance(trial, Judged):
            self._peaks[trial.candidate.digest] = Peak.of(trial)
        if isinstance(trial, Other):
            self._others.add(trial.candidate, trial.failure, trial.observation.log)
        super().tried(edit, trial)

    def found_trigger(self, trigger: Same, failure: Failure) -> None:
        self._others.add(trigger.candidate, failure, trigger.observation.log, is_trigger=True)

    def log(self, line: str) -> None:
        with self._log.open("a", encoding="utf-8") as log:
            print(f"{self.progress().seconds:.2f} s  {printable(line)}", file=log)
        super().log(line)

    def improved(self, best: Candidate) -> None:
        super().improved(best)
        if not self.outcome or best.model is not self.outcome.best.model or best.digest != self.outcome.best.digest:
            self._folder.save(best)
            with atomic.uninterrupted():
                self._so_far = replace(self._so_far, best=best)
                self._history.append(self.progress())
                self.write(self._outcome_of(self._so_far))

    def reopen(self) -> None:
        """Take back a result that was called final, with its reports. Its model stays, as the best so far."""
        with atomic.uninterrupted():
            self._folder.save(self._so_far.best)
            self.write(self._outcome_of(self._so_far))

    def cut_short(self, why: str) -> None:
        if self.outcome and not self.outcome.is_final:
            with suppress(OSError):
                self.write(self._outcome_of(replace(self._so_far, stopped=why)))

    def finished(self, reduced: Reduced) -> Outcome:
        outcome = self._outcome_of(reduced)
        return replace(outcome, instances=count_instances(outcome.original.model, reduced.best.model), is_final=True)

    def write(self, outcome: Outcome) -> Outcome:
        """Write `result.json`, with the oracle calls so far."""
        self.outcome = outcome = replace(outcome, oracle_calls=self.progress().oracle_calls)
        atomic.write_json(self._folder.path / "result.json", outcome.details, 2 if outcome.is_final else None)
        return outcome

    def _outcome_of(self, reduced: Reduced) -> Outcome:
        testbed, settings, baseline = self.testbed, self.testbed.settings, reduced.baseline
        if baseline.original.observation.ending == "memory":  # the report must name the limit, also where it was ours
            settings = replace(settings, memory_limit=testbed.memory_limit(baseline.policy))
        return Outcome(
            **vars(reduced),
            oracle=testbed.oracle,
            settings=settings,
            original=self._whole or baseline.original.candidate,
            isolation=testbed.runner.isolation,
            machine=self.outcome.machine if self.outcome else testbed.runner.machine(),
            history=tuple(self._history),
            others=tuple(self._others.all()),
            peaks=tuple(self._peaks.values()),
            seconds=self.progress().seconds,
            is_quantization_loss=self.is_quantization_loss,
        )

    def _is_recorded(self, baseline: Baseline, start: Same) -> bool:
        """Whether the folder's finished repro is of this oracle and this failure."""
        with suppress(OSError, BadInput):
            recorded = manifest.read_manifest((self._folder.state / manifest.NAME).read_bytes(), self._folder.path)
            spec, match = self.testbed.oracle.spec_for(start.candidate.model), self.testbed.settings.match
            failure = baseline.goal.failures.failure(start.observation)
            is_same_oracle = (recorded.oracle, recorded.settings.match) == (spec, match)
            return bool(is_same_oracle and failure and is_same(recorded.signature, failure, Rules(match)))
        return False
