"""The step that the summary ends with."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ...model.running.compare_outputs import ROUNDING
from ..bundle.report_data import ReportData
from ..repro_files import GITHUB_LIMIT
from ..results.outcome import Outcome
from ..text import count, shortened


def next_step(report: ReportData, folder: Path, is_newest: bool) -> Iterator[str]:
    """`is_newest` says that the user asked for the converter's latest release."""
    outcome, opinion = report.outcome, report.outcome.second_opinion
    yield from outcome.oracle.explain(outcome.shown_failure.cause)
    if opinion and opinion.fails_alike is None:
        yield f"The bundle's own script was not checked, because {shortened(opinion.why, 200)}."
    if outcome.advice != "unfinished":
        yield "To get your model converted, give the same model and oracle to: onnx-bisect workaround"
    if outcome.advice == "unfinished":
        yield from _unfinished(outcome, folder)
    elif whole := outcome.whole_model:
        way = f"Ordinary models pass with {whole.passes_with}. Export or convert yours so" if whole.passes_with else ""
        yield f"Next: no node is to blame. {way or 'Export or convert your model without that'}, and run again."
    elif outcome.advice == "unsupported":
        yield "Next: the converter says that it does not support this, so it is a limit and no bug."
        yield "Change these nodes in your model, or look for a release or a custom operator that has them."
    else:
        yield from _report(outcome, folder, is_newest)


def _unfinished(outcome: Outcome, folder: Path) -> Iterator[str]:
    if (opinion := outcome.second_opinion) and opinion.fails_alike is False:
        yield f"Next: the bundle is not ready. When its own repro.sh is run, {shortened(opinion.why, 300)}"
        yield f"See whether {folder / 'minimal.onnx'} fails by hand. If it does not, onnx-bisect caused this failure."
    elif outcome.ran_out_of_time:
        yield "Next: it is not fit to file yet. Run the same command again to go on."
    else:
        yield "Next: it is not fit to file yet. Mend what the status names, and run again."


def _report(outcome: Outcome, folder: Path, is_newest: bool) -> Iterator[str]:
    replay = f"onnx-bisect replay {shlex.quote(str(folder))}"
    if is_newest:
        yield "This is the newest release that pip offers here."
    elif outcome.oracle.traits.installable:
        latest = f"{outcome.oracle.spec.preset}@latest"
        yield f"The newest release was not tried. Maintainers will ask: {replay} --oracle {latest}"
    else:
        yield f"The newest release was not tried. Maintainers will ask: upgrade the converter, and run {replay}"
    if (difference := outcome.observation.difference) and difference.kind == ROUNDING:
        yield "Rounding alone can explain this difference. It is a failure only by your --rtol and --atol."
    if "checker" not in outcome.checks:
        yield "onnx's checker does not accept the repro, so a maintainer may blame the model."
    size = (folder / "repro.zip").stat().st_size
    if size > GITHUB_LIMIT:
        yield f"Warning: repro.zip has {size / 1e6:.0f} MB, and GitHub takes 25 MB. Link to it instead."
    attach = f"attach {folder / 'repro.zip'} ({count(size, 'byte')})"
    yield f"Next: file this. Paste {folder / 'report.md'} into an issue, and {attach}."
