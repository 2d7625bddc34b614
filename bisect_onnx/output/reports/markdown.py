"""`report.md`: the text to paste into an issue."""

import re
from collections.abc import Iterator

from ...model.running.validity import CHECKS
from ..bundle.report_data import ReportData
from ..results import findings
from ..results.outcome import Outcome
from ..text import code, count, fenced, markdown_table, printable, shortened
from .diagram import diagram, mermaid

LOG_LINES, LONGEST_LOG_LINE = 25, 600
MOST_LISTED = 50
MOST_PEAKS = 20
PEAK_HEADS = ("Nodes", "Bytes", "Peak memory", "Out of memory")
MEMORY_NOTE = "Memory can add up over nodes, so no single node is to blame. Other parts of the model may need as much."
NO_SITE_NOTE = (
    "The crash site could not be read, so crashes were told apart by signal and message alone: "
    "this may be another crash than the original's."
)
MOVING_SITE_NOTE = (
    "The crash site moves when tensors are only renamed, as it does when memory is corrupted. So it is no evidence: "
    "this may be another crash than the original's."
)
MOVING_CALLERS_NOTE = "The callers of the crash site vary between runs, so only its innermost frame was compared."
CHECK_LABELS = dict(
    zip(CHECKS, ("onnx.checker", "onnx.checker with full_check", "onnxruntime: load", "onnxruntime: run"), strict=True)
)


def markdown(report: ReportData) -> str:
    return "\n\n".join(_sections(report)) + "\n"


def _sections(report: ReportData) -> Iterator[str]:
    outcome, signature = report.outcome, report.failure.signature
    model, (failed, runs) = outcome.best.model, outcome.reproduced
    yield f"# {_plain(report.title)}"
    if not outcome.whole_model and (lead := findings.lead(outcome.explanation)):
        yield _plain(lead)
    yield (
        f"A model of {count(len(model.nodes), 'node')} and {count(outcome.best.size, 'byte')} makes the converter "
        f"fail. It failed in this way in {failed} of {count(runs, 'run')}."
        + (" No single node can be taken out." if outcome.status == "minimal" else " It may not be minimal.")
    )
    cause = [shortened(line, 900) for line in report.failure.cause or [report.failure.line] if line]
    yield fenced("\n".join([signature.headline() + _limit(report), *cause]))
    if whole := outcome.whole_model:
        passing = f" With {whole.passes_with}, they pass." if whole.passes_with else ""
        yield f"The nodes do not matter: ordinary one-layer models with {whole.has} fail like this too.{passing}"
    if signature.site_moves:
        yield MOVING_SITE_NOTE
    elif signature.callers_move:
        yield MOVING_CALLERS_NOTE
    elif signature.kind == "signal" and not signature.site:
        yield NO_SITE_NOTE
    if outcome.remainder and outcome.remainder.is_explained is False:
        yield "The larger model that this one came from also fails like this without these nodes."
    if outcome.oracle.traits.by_architecture:
        yield f"This holds for {code(outcome.architecture)}. Other processors run other code."
    yield from _steps(report)
    yield "## The model"
    yield fenced(report.model_text)
    if inputs := findings.trigger_inputs(outcome.explanation, model):
        yield "The values of its inputs are part of the trigger:"
        yield fenced("\n".join(inputs))
    if graph := diagram(model):
        yield fenced(mermaid(graph), "mermaid")
    verdicts = {label: "accepts it" if check in outcome.checks else "does not" for check, label in CHECK_LABELS.items()}
    yield markdown_table(("Check (onnxruntime without optimizations)", "Result"), list(verdicts.items()))
    if signature.kind == "memory":
        yield "## Peak memory against size"
        yield MEMORY_NOTE
        yield markdown_table(PEAK_HEADS, peak_rows(outcome))
    yield from _what_matters(report)
    if report.log:
        yield "## The end of the log"
        yield fenced("\n".join(shortened(line, LONGEST_LOG_LINE) for line in log_end(report.log)))
    if signature.kind == "signal":
        yield "## Backtrace"
        yield fenced("\n".join(report.backtrace)) if report.backtrace else "None could be read on this machine."
    yield "## Environment"
    yield markdown_table(("", ""), [(key, code(value)) for key, value in report.environment.items()])
    yield "## What is left of the original model"
    if report.left:
        lines = [f"- {leftover.kind}: {code(leftover.what)}" for leftover in report.left[:MOST_LISTED]]
        yield "\n".join(lines + [f"- and {len(report.left) - MOST_LISTED} more"] * (len(report.left) > MOST_LISTED))
    else:
        yield "Only operators, attributes and shapes. Weights and sample inputs are plain numbers or noise."


def log_end(log: str) -> list[str]:
    """The last lines. A passage that comes again later, as a traceback often does, is shown only there."""
    lines = log.splitlines()[-20 * LOG_LINES :]
    passages = list(zip(lines, lines[1:], lines[2:], strict=False))
    last = {passage: index for index, passage in enumerate(passages)}
    repeated = {
        index + step for index, passage in enumerate(passages) if last[passage] > index + 2 for step in range(3)
    }
    return [line for index, line in enumerate(lines) if index not in repeated][-LOG_LINES:]


def peak_rows(outcome: Outcome) -> list[tuple[str, ...]]:
    """The highest peak for each number of nodes, among the runs that ran out and among those that did not."""
    highest = {(p.nodes, p.fails): p for p in sorted(outcome.peaks.values(), key=lambda peak: peak.memory)}
    peaks = [highest[key] for key in sorted(highest)]
    return [
        (f"{p.nodes:,}", f"{p.bytes:,}", f"{'over ' * p.fails}{p.memory / 2**20:,.0f} MB", "yes" if p.fails else "no")
        for p in peaks[:: -(-len(peaks) // MOST_PEAKS)]
    ]


def _limit(report: ReportData) -> str:
    settings = report.outcome.settings
    limits = {
        "timeout": f" after {settings.timeout or 0:g} s",
        "memory": f": over {settings.memory_limit >> 20} MB" if settings.memory_limit else "",
    }
    return limits.get(report.failure.signature.kind, "")


def _steps(report: ReportData) -> Iterator[str]:
    recipe = report.recipe
    yield "## To reproduce"
    if recipe.run:
        yield f"With the converter installed{f' ({code(recipe.install)})' if recipe.install else ''}, and `repro.zip`:"
        yield fenced("unzip repro.zip -d repro && bash repro/repro.sh", "sh")
    if report.outcome.repeat > 1:
        yield f"It does not fail every time. Run it up to {report.outcome.repeat} times."
    if recipe.spec.command and report.outcome.oracle.spec.in_place_of:
        yield "It runs this command in a copy of the current folder, with `minimal.onnx` at `$MODEL_PATH`:"
        yield fenced(recipe.spec.command, "sh")
    elif recipe.spec.command:
        yield "It runs this command, where `{model}` is `minimal.onnx`:"
        yield fenced(recipe.spec.command, "sh")
    if recipe.included:
        yield "The script is in `project/`. Any images and arrays beside it are made up."
    if recipe.own_files:
        yield "**The bundle is not standalone.** The oracle also needs these files, which are not in it:"
        yield "\n".join(f"- {code(name)}" for name in recipe.own_files[:MOST_LISTED])


def _what_matters(report: ReportData) -> Iterator[str]:
    explanation = report.outcome.explanation
    if explanation and explanation.findings:
        yield "## What matters"
        yield "Each row changes one thing, and was run."
        rows = [
            (code(row.subject), code(row.change), row.effect + (f": {code(row.failure)}" if row.failure else ""))
            for row in report.rows
        ]
        yield markdown_table(findings.HEADS, rows)
        if explanation.passing:
            finding = explanation.passing[0]
            yield f"`passing.onnx` is the nearest model that passes: {code(finding.subject)} → {code(finding.change)}."


def _plain(text: str) -> str:
    """Text outside code: operator names come from the model too."""
    return re.sub(r"[\\`*_\[\]<>&#@!|~$]", lambda found: f"&#{ord(found[0])};", printable(text))
