"""`reduce`: load, take the baseline, shrink, confirm, explain, write."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..model.files.load import load
from ..model.files.render import Candidate, identity, render, shared_pack
from ..model.graph.names import has_new_names
from ..model.model import Model
from ..output.bundle.privacy import Source
from ..output.bundle.report_data import ReportData, gather
from ..output.folder.repro_folder import OutputFolder, claim
from ..output.recorder import Recorder
from ..output.repro_files import write_reports
from ..output.results.outcome import Outcome
from ..presets.resolve import OracleRequest
from ..reduction.baseline import Baseline, resume, take_baseline, without_shortcuts
from ..reduction.confirm import Confirmed, confirm
from ..reduction.explain import Explanation, explain
from ..reduction.notes import without_notes
from ..reduction.remainder import Remainder, count_instances, try_remainder
from ..reduction.schedule import Shrunk, shrink
from ..reduction.shrinker import Shrinker
from ..reduction.strategy import load_strategy
from ..reduction.whole_model import whole_model
from ..runners.background import in_background
from ..runners.job import OutOfTime
from ..runners.scratch import scratch_folder
from ..testbed.policy import Policy
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Retry, Same, SameFailure
from .backtrace import backtrace
from .second_opinion import EarlyRun, second_opinion, start_early
from .setup import Setup, outside_errors, set_up


class Reduction:
    """After an interruption or an error, `outcome` still has what was found until then."""

    def __init__(self, settings: Settings, listener: Listener, reports: bool = True) -> None:
        self._settings, self._listener, self._reports = settings, listener, reports
        strategy = load_strategy(settings.strategy)
        self._strategy = strategy.without("rename") if settings.keep_names else strategy
        self._goal: SameFailure | None = None
        self._early: EarlyRun | None = None
        self.outcome: Outcome | None = None
        self.report: ReportData | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path, source: Source | None = None) -> Outcome:
        """`source` is the user's model, where the one at `path` was made from it."""
        settings, say = self._settings, self._listener.say
        with outside_errors(), scratch_folder() as scratch:
            model = load(path, scratch, settings.seed)
            with (
                claim(output, path, identity(model)) as folder,
                nullcontext(oracle)
                if isinstance(oracle, Setup)
                else set_up(oracle, settings, scratch, say, path) as setup,
                setup.open_testbed(settings, scratch, setup.store(folder.state, settings)) as testbed,
            ):
                setup.warm_up()
                setup.describe_sandbox(say)
                return self.run_on(testbed, model, folder, source or Source(path))

    def run_on(
        self, testbed: Testbed, model: Model, folder: OutputFolder, source: Source, whole: Candidate | None = None
    ) -> Outcome:
        """`model` may be a part of `whole`, the user's model. The results then speak of that."""
        recorder = Recorder(folder, testbed, self._listener, whole)
        outcome, policy = self._reduce(testbed, model, source, folder, recorder)
        if self._reports:
            self._write(outcome, source, folder.path, testbed, policy, model.store)
            recorder.amend()
        return outcome

    def _write(
        self, outcome: Outcome, source: Source, output: Path, testbed: Testbed, policy: Policy, scratch: Path
    ) -> None:
        assert self._goal
        report = gather(outcome, source, testbed.store.files)
        expected = testbed.expected(outcome.best, policy) if outcome.observation.difference else {}
        outcome.traces = write_reports(report, output, expected)
        if not outcome.stopped:
            bundle, reader = output / "repro.zip", self._goal.failures.reader
            outcome.second_opinion = second_opinion(report, bundle, testbed, policy, reader, scratch, self._early)
        self.report = replace(report, left=[*report.left, *outcome.traces])

    def _reduce(
        self, testbed: Testbed, model: Model, source: Source, folder: OutputFolder, recorder: Recorder
    ) -> tuple[Outcome, Policy]:
        """The only retry loop. It ends, because each retry gives up a shortcut, adds repeats, or is counted."""
        deadline, saved = time.monotonic() + (self._settings.max_time or math.inf), folder.saved(model)
        if saved and self._settings.keep_names and has_new_names(saved.proto, model.proto):
            saved = None  # the stored observations soon lead back to it, with the names
        if saved and not set(saved.ids) <= set(model.ids):
            saved = None  # it is of another part of the model
        result: Policy | Retry = Retry(Policy.of(self._settings, shortcuts=not testbed.store.distrusts_shortcuts))
        try:
            while isinstance(result, Retry):
                if self._early:
                    self._early.cancel.set()
                    self._early = None
                if result.reason:
                    self._listener.say(result.reason)
                if not result.policy.shortcuts:
                    testbed.store.distrust_shortcuts()
                if result.start is None:
                    recorder.discard()
                result = self._attempt(testbed, model, source, result, saved, deadline, recorder)
        except BaseException as error:
            recorder.cut_short("it was interrupted" if isinstance(error, KeyboardInterrupt) else "of an error")
            raise
        finally:
            self.outcome = recorder.outcome
        return recorder.finish(), result

    def _attempt(
        self,
        testbed: Testbed,
        model: Model,
        source: Source,
        retry: Retry,
        saved: Model | None,
        deadline: float,
        recorder: Recorder,
    ) -> Policy | Retry:
        """Returns the policy under which it got through."""
        baseline = take_baseline(testbed, model, retry.policy, self._listener)
        if isinstance(baseline, Retry):
            return baseline
        if retry.start and self._goal:  # what it has learnt about noise is part of why `start` fails in the same way
            baseline = replace(baseline, goal=self._goal)
        self._goal = baseline.goal
        resumed = resume(testbed, baseline, saved, self._listener) if saved and not retry.start else None
        if isinstance(resumed, Retry):
            return resumed
        start = retry.start or resumed or baseline.original
        outcome = recorder.begin(baseline, start, goes_on=start is not baseline.original)
        shrunk = shrink(testbed, baseline, start, self._strategy, deadline, recorder)
        recorder.began("confirming")
        shrunk = without_notes(testbed, baseline, shrunk)
        if self._reports and not (shrunk.out_of_time or resumed):
            last = shrunk.history[-1]
            likely = replace(outcome, best=render(last.candidate.model), observation=last.observation)
            self._early = start_early(likely, source, testbed, baseline.policy)
        confirmed = confirm(testbed, baseline, shrunk, 1 + self._strategy.explain, fresh=resumed)
        if isinstance(confirmed, Retry):
            return confirmed
        best = confirmed.best
        recorder.improved(best.candidate)
        outcome.observation, outcome.reproduced = best.observation, confirmed.reproduced
        outcome.failure = baseline.failure
        outcome.own_failure = baseline.goal.failures.failure(best.observation) or baseline.failure
        outcome.checks = testbed.validator.passed(best.candidate, baseline.policy.bound())
        trials = Trials(testbed, baseline.policy, baseline.goal)
        frames = self._start_backtrace(testbed, baseline, outcome)
        self._explain(replace(trials, policy=replace(baseline.policy, deadline=deadline)), baseline, best, recorder)
        outcome.backtrace = frames()
        if testbed.is_warm(baseline.policy) and outcome.explanation and outcome.explanation.has_needless_node:
            return replace(without_shortcuts(baseline.policy), start=best)
        logs = [trial.observation.log for _, trial in shrunk.sweep if isinstance(trial, Other)]
        outcome.better_oracle, outcome.unresolved = testbed.oracle.better_oracle(logs), list(confirmed.unresolved)
        outcome.stopped, outcome.ran_out_of_time = self._why_stopped(outcome, shrunk, confirmed), shrunk.out_of_time
        if not outcome.stopped:  # the advice rests on it, so it is not bound by --max-time
            reader, repro = baseline.goal.failures.reader, best.candidate.model
            outcome.whole_model = whole_model(trials, reader, repro, outcome.shown_failure, recorder.passed)
            outcome.remainder = None if outcome.whole_model else outcome.remainder
        return baseline.policy

    def _start_backtrace(self, testbed: Testbed, baseline: Baseline, outcome: Outcome) -> Callable[[], list[str]]:
        """Where gdb has only files to read, it does so beside the runs that explain the failure."""
        if not self._reports:
            return list
        so_far = replace(outcome, explanation=Explanation() if self._strategy.explain else None)
        work = partial(backtrace, so_far, baseline.goal.failures.reader, testbed, baseline.policy)
        if baseline.policy.jobs == 1 or not testbed.runner.isolation.reads_crash_sites:
            return work
        return in_background(work).result

    def _explain(self, trials: Trials, baseline: Baseline, best: Same, recorder: Recorder) -> None:
        """Each of these is left out, or cut short, once `--max-time` is used up."""
        outcome, original, repro = recorder.outcome, baseline.original.candidate.model, best.candidate.model
        assert outcome
        shared, outcome.instances = shared_pack(original), count_instances(outcome.original.model, repro)
        # Memory adds up over nodes, so no pattern is to blame for it.
        if self._settings.strategy != "quick" and baseline.failure.signature.kind != "memory":
            recorder.began("the rest of the original")
            outcome.remainder = Remainder(None, "--max-time was used up")
            with suppress(OutOfTime):
                outcome.remainder = try_remainder(Shrinker(trials, baseline.original, shared, recorder), repro)
        if self._strategy.explain:
            recorder.began("what matters")
            outcome.explanation = Explanation()
            with suppress(OutOfTime):
                outcome.explanation = explain(Shrinker(trials, best, shared, recorder), baseline.goal)

    def _why_stopped(self, outcome: Outcome, shrunk: Shrunk, confirmed: Confirmed) -> str | None:
        """Why the result is not called minimal."""
        if confirmed.doubt or shrunk.out_of_time:
            return confirmed.doubt or "--max-time was used up"
        if outcome.better_oracle:
            return "the script's own settings fit only the original's inputs and outputs, and reject cuts"
        if confirmed.unresolved:
            names, why = ", ".join(map(outcome.original_name, confirmed.unresolved)), min(confirmed.unresolved.values())
            return f"there is no verdict on taking out {names} ({why})"
        if not self._strategy.has("cut") and len(outcome.best.model.nodes) > 1:
            return "the strategy lacks the pass cut, so it did not try to take out each node"
        return None
