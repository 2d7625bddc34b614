"""`report.md`: the text to paste into an issue."""

import math
import re
from collections.abc import Iterator

import onnx

from ..engine.outcome import Outcome
from ..model.files import without_ids
from ..model.model import Model
from ..model.scopes import all_tensors
from ..model.validity import CHECKS
from ..oracles.signature import Verdict
from ..runners import worker
from .diagram import diagram, mermaid
from .dossier import Dossier
from .text import code, count, fenced, markdown_table, printable, shortened

LOG_LINES, LONGEST_LOG_LINE = 25, 600
MOST_TEXT, MOST_PRINTED_ELEMENTS, MOST_LISTED = 20_000, 64, 50
PRINT_SECONDS = 30
EFFECTS = {Verdict.PASS: "passes", Verdict.SAME: "fails in the same way", Verdict.OTHER: "fails in another way"}
MOST_PEAKS = 20
PEAK_HEADS = ("Nodes", "Bytes", "Peak memory", "Out of memory")
MEMORY_NOTE = "Memory can add up over nodes, so no single node is to blame. Other parts of the model may need as much."
CHECK_LABELS = dict(
    zip(CHECKS, ("onnx.checker", "onnx.checker with full_check", "onnxruntime: load", "onnxruntime: run"), strict=True)
)


def markdown(dossier: Dossier) -> str:
    return "\n\n".join(_sections(dossier)) + "\n"


def _sections(dossier: Dossier) -> Iterator[str]:
    outcome, signature = dossier.outcome, dossier.failure.signature
    model, (failed, runs) = outcome.best.model, outcome.reproduced
    yield f"# {_plain(dossier.title)}"
    yield (
        f"A model of {count(len(model.nodes), 'node')} and {count(outcome.best.size, 'byte')} makes the converter "
        f"fail. It failed in this way in {failed} of {count(runs, 'run')}."
        + (" No single node can be taken out." if outcome.status == "minimal" else " It may not be minimal.")
    )
    yield fenced(
        "\n".join(filter(None, [signature.headline() + _limit(dossier), shortened(dossier.failure.line, 900)]))
    )
    if outcome.oracle.preset and outcome.oracle.preset.by_architecture:
        yield f"This holds for {code(outcome.architecture)}. Other processors run other code."
    yield from _steps(dossier)
    yield "## The model"
    yield fenced(model_text(model))
    if graph := diagram(model):
        yield fenced(mermaid(graph), "mermaid")
    verdicts = {label: "accepts it" if check in outcome.checks else "does not" for check, label in CHECK_LABELS.items()}
    yield markdown_table(("Check (onnxruntime without optimizations)", "Result"), list(verdicts.items()))
    if signature.kind == "memory":
        yield "## Peak memory against size"
        yield MEMORY_NOTE
        yield markdown_table(PEAK_HEADS, peak_rows(outcome))
    yield from _what_matters(dossier)
    if dossier.log:
        yield "## The end of the log"
        yield fenced("\n".join(shortened(line, LONGEST_LOG_LINE) for line in dossier.log.splitlines()[-LOG_LINES:]))
    if signature.kind == "signal":
        yield "## Backtrace"
        yield fenced("\n".join(dossier.backtrace)) if dossier.backtrace else "None could be read on this machine."
    yield "## Environment"
    yield markdown_table(("", ""), [(key, code(value)) for key, value in dossier.environment.items()])
    yield "## What is left of the original model"
    if dossier.left:
        lines = [f"- {leftover.kind}: {code(leftover.what)}" for leftover in dossier.left[:MOST_LISTED]]
        yield "\n".join(lines + [f"- and {len(dossier.left) - MOST_LISTED} more"] * (len(dossier.left) > MOST_LISTED))
    else:
        yield "Only operators, attributes and shapes. Weights and sample inputs are ones, zeros or noise."


def peak_rows(outcome: Outcome) -> list[tuple[str, ...]]:
    """The highest peak for each number of nodes, among the runs that ran out and among those that did not."""
    highest = {(p.nodes, p.fails): p for p in sorted(outcome.peaks.values(), key=lambda peak: peak.memory)}
    peaks = [highest[key] for key in sorted(highest)]
    return [
        (f"{p.nodes:,}", f"{p.bytes:,}", f"{'over ' * p.fails}{p.memory / 2**20:,.0f} MB", "yes" if p.fails else "no")
        for p in peaks[:: -(-len(peaks) // MOST_PEAKS)]
    ]


def _limit(dossier: Dossier) -> str:
    settings = dossier.outcome.settings
    limits = {
        "timeout": f" after {settings.timeout or 0:g} s",
        "memory": f": over {settings.memory_limit >> 20} MB" if settings.memory_limit else "",
    }
    return limits.get(dossier.failure.signature.kind, "")


def _steps(dossier: Dossier) -> Iterator[str]:
    recipe = dossier.recipe
    yield "## To reproduce"
    if "repro.sh" in recipe.files:
        yield f"With the converter installed{f' ({code(recipe.install)})' if recipe.install else ''}, and `repro.zip`:"
        yield fenced("unzip repro.zip -d repro && bash repro/repro.sh", "sh")
    if dossier.outcome.repeat > 1:
        yield f"It does not fail every time. Run it up to {dossier.outcome.repeat} times."
    if recipe.command and dossier.outcome.oracle.in_place_of:
        yield "It runs this command in a copy of the current folder, with `minimal.onnx` at `$MODEL_PATH`:"
        yield fenced(recipe.command, "sh")
    elif recipe.command:
        yield "It runs this command, where `{model}` is `minimal.onnx`:"
        yield fenced(recipe.command, "sh")
    if not recipe.standalone:
        yield "**The bundle is not standalone.** The oracle also needs these files, which are not in it:"
        yield "\n".join(f"- {code(name)}" for name in recipe.own_files)


def _what_matters(dossier: Dossier) -> Iterator[str]:
    explanation = dossier.outcome.explanation
    if explanation and explanation.findings:
        yield "## What matters"
        yield "Each row changes one thing, and was run."
        rows = [(code(f.subject), code(f.change), EFFECTS[f.verdict]) for g in dossier.findings().values() for f in g]
        yield markdown_table(("The model has", "Changed to", "Then it"), rows)
        if explanation.passing:
            finding = explanation.passing[0]
            yield f"`passing.onnx` is the nearest model that passes: {code(finding.subject)} → {code(finding.change)}."


def model_text(model: Model) -> str:
    proto = without_ids(model)
    for tensor in all_tensors(proto):
        if tensor.external_data or math.prod(tensor.dims) > MOST_PRINTED_ELEMENTS:
            elided = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            elided.data_location = onnx.TensorProto.EXTERNAL
            elided.external_data.add(key="values", value="see minimal.onnx")
            tensor.CopyFrom(elided)
    try:
        text = worker.call(PRINT_SECONDS, _printed, proto)  # the printer is native code, and the model may be broken
    except worker.Died:
        text = None
    text = text or "\n".join(f"{', '.join(n.output)} = {n.op_type} ({', '.join(n.input)})" for n in model.nodes)
    return text if len(text) <= MOST_TEXT else text[:MOST_TEXT] + "\n... (the rest is in minimal.onnx)"


def _printed(proto: onnx.ModelProto) -> str | None:
    try:
        return onnx.printer.to_text(proto)
    except Exception:
        return None


def _plain(text: str) -> str:
    """Text outside code: operator names come from the model too."""
    return re.sub(r"[\\`*_\[\]<>&#@!|~$]", lambda found: f"&#{ord(found[0])};", printable(text))
