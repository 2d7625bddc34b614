"""What the user reads when a reduction ends."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import NodeProto

from ...model.graph.scopes import node_id
from ...reduction.remainder import Remainder
from ..bundle.report_data import ReportData
from ..folder.others import Other
from ..results import findings
from ..results.outcome import Outcome
from ..text import count, shortened
from .advice import next_step
from .markdown import MEMORY_NOTE, MOVING_CALLERS_NOTE, MOVING_SITE_NOTE, NO_SITE_NOTE

MOST_NODES, MOST_LEFT, MOST_CAUSES = 20, 12, 4
NEAR_MISSES = (
    (Other.has_message_of, "the same message at another site", "--match message"),
    (Other.has_site_of, "another message at the same site", "--expect '^'"),
    (Other.is_wrong_like, "outputs that are wrong in another way", "--match signal"),
)
KINDS = {
    "weight": "weights",
    "input": "input values",
    "attribute": "attribute values",
    "name": "names",
    "file": "your files",
}


def summary(outcome: Outcome, source: Path, folder: Path, report: ReportData | None, is_newest: bool) -> Iterator[str]:
    """Without a report, the run was cut short and has no reports."""
    original, model = outcome.original, outcome.best.model
    yield (
        f"{count(len(original.model.nodes), 'node')}, {count(original.size, 'byte')} -> "
        f"{count(len(model.nodes), 'node')}, {count(outcome.best.size, 'byte')} "
        f"({count(outcome.oracle_calls, 'oracle call')}, {outcome.seconds:.0f} s)"
    )
    yield f"Failure: {shortened(outcome.in_original_names(str(outcome.shown_failure)), 400)}"
    yield f"Status: stopped, because {shortened(outcome.stopped, 400)}" if outcome.stopped else "Status: minimal"
    if outcome.better_oracle:
        yield f"The preset fits them to each candidate: onnx-bisect {shlex.quote(str(source))} {outcome.better_oracle}"
    if outcome.repeat > 1:
        yield "It fails in {} of {} runs.".format(*outcome.reproduced)
    if outcome.failure.signature.kind == "memory":
        yield MEMORY_NOTE
    if outcome.failure.signature.site_moves:
        yield MOVING_SITE_NOTE
    elif outcome.failure.signature.callers_move:
        yield MOVING_CALLERS_NOTE
    elif outcome.failure.signature.kind == "signal" and not outcome.failure.signature.site:
        yield NO_SITE_NOTE
    if outcome.oracle.traits.by_architecture:
        yield f"This holds for {outcome.architecture}."
    yield from _where(outcome)
    if outcome.others:
        yield f"Met on the way: {count(len(outcome.others), 'other failure')}, kept in {folder / 'others'}"
    for is_alike, likeness, option in NEAR_MISSES:
        if other := outcome.smaller_other(is_alike):
            yield f"  One has {likeness}, with {count(other.nodes, 'node')}. {option} would take it."
    if report is None:
        yield f"{folder / 'minimal.onnx'} is the best so far. Run the same command again to go on."
        return
    yield from map(outcome.in_original_names, () if outcome.whole_model else _causes(report))
    yield from _left(report)
    if report.recipe.own_files:
        yield f"The bundle is not standalone. It also needs: {', '.join(report.recipe.own_files[:MOST_NODES])}"
        if outcome.oracle.spec.command and not outcome.settings.include_script:
            yield "  --include-script puts your script into it, with made-up calibration data."
    yield f"For yourself: {folder / 'report.html'}"
    yield from next_step(report, folder, is_newest)


def _where(outcome: Outcome) -> Iterator[str]:
    nodes = outcome.best.model.nodes
    if outcome.whole_model:
        yield f"Ordinary one-layer models with {outcome.whole_model.has} fail like this too."
        return
    if len(nodes) > MOST_NODES:
        yield f"Operators left: {_operators(nodes)}. result.json has the nodes' original names."
    else:
        yield "Nodes left, by their original names:"
        for node in nodes:
            yield f"  {outcome.original_name(node_id(node))} ({node.op_type})"
            if came_from := str(outcome.provenance(node)):
                yield f"    from {came_from.removeprefix('in ').removeprefix('at ')}"
    if outcome.instances:
        yield f"The original has this pattern in {count(outcome.instances, 'place')}."
    if outcome.remainder:
        yield _remainder(outcome.remainder)


def _operators(nodes: Iterable[NodeProto]) -> str:
    """The commonest first. Constants say nothing about a failure, so they come last."""
    counts = sorted(Counter(node.op_type for node in nodes).most_common(), key=lambda pair: pair[0] == "Constant")
    return ", ".join(f"{number} {operator}" for operator, number in counts)


def _remainder(remainder: Remainder) -> str:
    if remainder.is_explained is None:
        return f"It is unknown whether the repro explains the original's failure: {shortened(remainder.why, 200)}."
    if remainder.is_explained:
        return f"The repro explains the original. Without the pattern, {shortened(remainder.why, 300).rstrip('.')}."
    return (
        "Warning: the repro does not explain the original. Without the pattern, that still fails in the same way. "
        "It has another trigger, or this is another bug that looks alike."
    )


def _causes(report: ReportData) -> Iterator[str]:
    explanation = report.outcome.explanation
    yield from filter(None, [findings.lead(explanation)])
    yield from (f"  {line}" for line in findings.trigger_inputs(explanation, report.outcome.best.model))
    causes = [f"  {subject} -> {', or '.join(changes)}" for subject, changes in findings.workarounds(explanation)]
    if causes:
        yield "It passes after any one of these changes:"
        yield from causes[:MOST_CAUSES]


def _left(report: ReportData) -> Iterator[str]:
    if not report.left:
        yield "The bundle holds none of the original's weights, input values, names or metadata."
        return
    yield "The bundle still holds this of the original. Check it before you share it:"
    grouped = defaultdict(list)
    for leftover in report.left:
        grouped[KINDS.get(leftover.kind, leftover.kind)].append(leftover.what)
    for kind, items in grouped.items():
        more = f", and {len(items) - MOST_LEFT} more (see result.json)" if len(items) > MOST_LEFT else ""
        yield f"  {kind}: {', '.join(items[:MOST_LEFT])}{more}"
