"""Give the user each part of a result as soon as it holds, and start the slow parts beside the reduction."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from .. import atomic
from ..model.files.render import Candidate, render
from ..output.bundle.privacy import Source
from ..output.bundle.report_data import ReportData, gather
from ..output.folder.repro_folder import OutputFolder
from ..output.recorder import Recorder
from ..output.reports.render import prepare, terminal_lines
from ..output.repro_files import write_reports
from ..output.results.outcome import Outcome, SecondOpinion
from ..reduction.baseline import Baseline
from ..reduction.goal import Retry
from ..reduction.reduced import Reduced
from ..reduction.strategy import strategy_for
from ..runners.background import in_background
from ..scrub import is_ordinary
from ..testbed.progress import Listener
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Same
from .backtrace import backtrace
from .second_opinion import EarlyRun, second_opinion, start_early
from .unquantized import agrees_unquantized

TEMPLATES = ("phrases.txt", "parts.md", "report.md", "page.html", "page.css", "parts.html", "report.html")
SUMMARIES = ("answer.txt", "reduce.txt", "reduce_advice.txt")
NOT_RUN = SecondOpinion(None, "the run ended before that")


def _prepare_reports() -> None:
    is_ordinary("word")  # it gathers the words on first use
    prepare(*TEMPLATES, *SUMMARIES)


class Publisher(Recorder):
    """Without a `source`, there are no reports and no bundle."""

    def __init__(
        self,
        folder: OutputFolder,
        testbed: Testbed,
        listener: Listener,
        whole: Candidate | None,
        source: Source | None,
        announces: bool,
    ) -> None:
        super().__init__(folder, testbed, listener, whole)
        self._source, self._announces = source, announces
        self._early: EarlyRun | None = None
        self._named_frames: Future[list[str]] | None = None  # from gdb, beside "What matters"
        self.report: ReportData | None = None  # of the bundle that the folder has
        self._preparing = [in_background(_prepare_reports)] if source else []  # while the converter starts

    def cut_short(self, why: str) -> None:
        super().cut_short(why)
        wait(self._preparing)  # the interpreter may be about to end

    def restarted(self, retry: Retry) -> None:
        self._call_off()
        if self.outcome and self.outcome.is_final:
            say = self.listener.say if self._announces else self.listener.detail
            say("The answer is taken back: in a new process, a smaller model fails too.")
            self.report = self._named_frames = None
            self.reopen()
        super().restarted(retry)

    def started(self, baseline: Baseline, start: Same) -> None:
        if self.outcome is None and agrees_unquantized(self.testbed, baseline):
            self.is_quantization_loss = True
            self.listener.say(
                "Without quantization the outputs agree. If you are after accuracy, and not after a bug "
                "in the quantizer, stop this run and use: onnx-bisect precision"
            )
        super().started(baseline, start)

    def rehearsal(self, baseline: Baseline, last: Same, at_once: bool) -> Callable[[], bool] | None:
        if not (self._source and self.outcome):
            return None
        best, fits_beside = render(last.candidate.model), self.testbed.has_room(baseline.policy, last.observation)
        if self._early and self.testbed.key(self._early.outcome.best) != self.testbed.key(best):
            self._call_off()
        if self._early is None and (at_once or fits_beside):
            likely = replace(self.outcome, baseline=baseline, best=best, observation=last.observation)
            self._early = start_early(likely, self._source, self.testbed)
        if self._early and at_once and not fits_beside:
            wait([self._early.result])
        return self._early.fails_alike if self._early else None

    def _call_off(self) -> None:
        if self._early:
            self._early.cancel.set()
            self._early = None

    def _frames(self, reduced: Reduced, with_names: bool) -> list[str]:
        return backtrace(reduced.baseline, Same(reduced.best, reduced.observation), self.testbed, with_names)

    def answered(self, reduced: Reduced) -> None:
        if not self._source:
            return
        frames = self._frames(reduced, with_names=False)
        outcome = self._publish(replace(self.finished(reduced), backtrace=frames, is_unexplained=True), self._source)
        if self._announces and not outcome.is_quantization_loss:
            for line in terminal_lines("answer.txt", outcome=outcome, folder=self._folder.path):
                self.listener.say(line)
        if reduced.baseline.policy.jobs > 1 and self.testbed.runner.isolation.reads_crash_sites:  # gdb only reads files
            self._named_frames = in_background(partial(self._frames, reduced, with_names=True))

    def deliver(self, reduced: Reduced) -> Outcome:
        outcome = self.finished(reduced)
        if not self._source:
            return self.write(outcome)
        with_names = strategy_for(self.testbed.settings).explain
        frames = self._named_frames.result() if self._named_frames else self._frames(reduced, with_names)
        outcome = self._publish(replace(outcome, backtrace=frames), self._source)
        if self.report and outcome.second_opinion is NOT_RUN:
            self._call_off()
            opinion = second_opinion(self.report, self._folder.path / "repro.zip", self.testbed)
            outcome = self.write(replace(outcome, second_opinion=opinion))
        return outcome

    def _publish(self, outcome: Outcome, source: Source) -> Outcome:
        """Write the reports and the bundle. Whether its script fails alike is said if an early run has shown that."""
        testbed, bundle = self.testbed, self._folder.path / "repro.zip"
        report = gather(outcome, source, testbed.store.files)
        expected = testbed.expected(outcome.best, outcome.baseline.policy) if outcome.observation.difference else {}
        traces = write_reports(report, self._folder.path, expected)
        opinion = None if outcome.stopped or report.recipe.run is None else NOT_RUN
        if opinion and self._early and self._early.vouches_for(report, bundle, testbed):
            opinion = SecondOpinion(True, "")
        with atomic.uninterrupted():
            self.report = replace(report, left=[*report.left, *traces])
            size = bundle.stat().st_size
            return self.write(replace(outcome, traces=traces, second_opinion=opinion, bundle_bytes=size))
