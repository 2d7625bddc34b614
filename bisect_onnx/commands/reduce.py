"""`reduce`: load the model, reduce it into the output folder, and write the reports and the bundle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..model.files.load import load
from ..model.files.render import Candidate, identity, render
from ..model.graph.names import has_new_names
from ..model.model import Model
from ..output.bundle.privacy import Source
from ..output.bundle.report_data import ReportData, gather
from ..output.folder.repro_folder import OutputFolder, claim
from ..output.recorder import Recorder
from ..output.repro_files import write_reports
from ..output.results.outcome import Outcome
from ..presets.resolve import OracleRequest
from ..reduction.baseline import Baseline
from ..reduction.goal import Retry
from ..reduction.reduce import reduce_model
from ..reduction.strategy import load_strategy, strategy_for
from ..runners.background import in_background
from ..runners.scratch import scratch_folder
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Same
from .backtrace import backtrace
from .second_opinion import EarlyRun, second_opinion, start_early
from .setup import Setup, outside_errors, set_up
from .unquantized import agrees_unquantized


@contextmanager
def opened(
    path: Path, oracle: OracleRequest | Setup, output: Path, settings: Settings, listener: Listener
) -> Iterator[tuple[Model, OutputFolder, Testbed]]:
    """Load the model, lock the output folder, and open a testbed that stores its runs there."""
    with outside_errors(), scratch_folder() as scratch:
        model, say = load(path, scratch, settings.seed), listener.say
        with (
            claim(output, path, identity(model)) as folder,
            nullcontext(oracle) if isinstance(oracle, Setup) else set_up(oracle, settings, scratch, say, path) as setup,
            setup.open_testbed(settings, scratch, setup.store(folder.state, settings)) as testbed,
        ):
            setup.warm_up()
            setup.describe_sandbox(say)
            yield model, folder, testbed


class Reduction:
    """After an interruption or an error, `outcome` still has what was found until then."""

    def __init__(self, settings: Settings, listener: Listener, reports: bool = True) -> None:
        load_strategy(settings.strategy)  # a mistake in it should not wait for the first run
        self._settings, self._listener, self._reports = settings, listener, reports
        self.outcome: Outcome | None = None
        self.report: ReportData | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path) -> Outcome:
        with opened(path, oracle, output, self._settings, self._listener) as (model, folder, testbed):
            return self.run_on(testbed, model, folder, Source(path))

    def run_on(
        self,
        testbed: Testbed,
        given: Model | Candidate,
        folder: OutputFolder,
        source: Source,
        whole: Candidate | None = None,
        first: Retry | None = None,
    ) -> Outcome:
        """`given` and `first` are as for `reduce_model`. If `given` is a part of `whole`, the results speak of that."""
        recorder = _EagerRecorder(folder, testbed, self._listener, whole, source if self._reports else None)
        saved = self._saved(folder, given if isinstance(given, Model) else given.model)
        if saved and first:  # an earlier run got further than `first`
            first = Retry(first.policy)
        try:
            try:
                reduced = reduce_model(testbed, given, recorder, first, saved)
                outcome = replace(recorder.finish(reduced), backtrace=recorder.backtrace())
            except BaseException as error:
                recorder.cut_short("it was interrupted" if isinstance(error, KeyboardInterrupt) else "of an error")
                raise
            if self._reports:
                outcome = recorder.write(self._write_bundle(outcome, source, folder.path, testbed, recorder.early))
            return outcome
        finally:
            self.outcome = recorder.outcome

    def _saved(self, folder: OutputFolder, model: Model) -> Model | None:
        """The best model of an earlier run, if this run can go on from it."""
        saved = folder.saved(model)
        if saved is None or not set(saved.ids) <= set(model.ids):
            return None  # there is none, or it is of another part of the model
        if self._settings.keep_names and has_new_names(saved.proto, model.proto):
            return None  # the stored observations soon lead back to it, with the names
        return saved

    def _write_bundle(
        self, outcome: Outcome, source: Source, output: Path, testbed: Testbed, early: EarlyRun | None
    ) -> Outcome:
        report, bundle = gather(outcome, source, testbed.store.files), output / "repro.zip"
        expected = testbed.expected(outcome.best, outcome.baseline.policy) if outcome.observation.difference else {}
        traces = write_reports(report, output, expected)
        opinion = None if outcome.stopped else second_opinion(report, bundle, testbed, early)
        self.report = replace(report, left=[*report.left, *traces])
        return replace(outcome, traces=traces, second_opinion=opinion, bundle_bytes=bundle.stat().st_size)


class _EagerRecorder(Recorder):
    """Starts the slow parts of the bundle beside the last steps of the reduction. Without a `source` there is none."""

    def __init__(
        self, folder: OutputFolder, testbed: Testbed, listener: Listener, whole: Candidate | None, source: Source | None
    ) -> None:
        super().__init__(folder, testbed, listener, whole)
        self._source = source
        self.early: EarlyRun | None = None
        self.backtrace: Callable[[], list[str]] = list

    def restarted(self, retry: Retry) -> None:
        if self.early:
            self.early.cancel.set()
            self.early = None
        super().restarted(retry)

    def started(self, baseline: Baseline, start: Same) -> None:
        if self.outcome is None and agrees_unquantized(self.testbed, baseline):
            self.is_quantization_loss = True
            self.listener.say(
                "Without quantization the outputs agree. If you are after accuracy, and not after a bug "
                "in the quantizer, stop this run and use: onnx-bisect precision"
            )
        super().started(baseline, start)

    def confirming(self, baseline: Baseline, last: Same) -> None:
        if self._source and self.outcome:
            best = render(last.candidate.model)
            likely = replace(self.outcome, baseline=baseline, best=best, observation=last.observation)
            self.early = start_early(likely, self._source, self.testbed)

    def confirmed(self, baseline: Baseline, best: Same) -> None:
        super().confirmed(baseline, best)
        if self._source:
            self.backtrace = partial(
                backtrace, baseline, best, self.testbed, strategy_for(self.testbed.settings).explain
            )
            if baseline.policy.jobs > 1 and self.testbed.runner.isolation.reads_crash_sites:  # gdb only reads files
                self.backtrace = in_background(self.backtrace).result
