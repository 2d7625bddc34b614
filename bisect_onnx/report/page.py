"""`report.html`: one self-contained page for the user. It has the original's names, so it stays out of the bundle."""

from collections.abc import Iterable, Iterator, Sequence

from ..model.scopes import node_id
from ..model.topology import Topology
from ..oracles.signature import Verdict
from . import charts
from .diagram import diagram, svg
from .dossier import Dossier
from .markdown import EFFECTS, LOG_LINES, MEMORY_NOTE, MOST_LISTED, PEAK_HEADS, model_text, peak_rows
from .markup import details, document, figures, row, table, tag
from .text import count, shortened

MOST_NEIGHBOURS = 3


def page(dossier: Dossier) -> str:
    return document(dossier.title, _body(dossier))


def _body(dossier: Dossier) -> Iterator[str]:
    outcome = dossier.outcome
    original, model = outcome.original.model, outcome.best.model
    yield tag("h1", dossier.title)
    yield tag("p", "This page has names from your original model. Share report.md and repro.zip instead.", "note")
    headline = {
        "Nodes": f"{len(original.nodes):,} → {len(model.nodes):,}",
        "Bytes": f"{outcome.original.size:,} → {outcome.best.size:,}",
        "Cost": f"{count(outcome.oracle_calls, 'call')}, {outcome.seconds:.0f} s",
        "Reproduced": "{} of {}".format(*outcome.reproduced),
        "Status": outcome.status,
    }
    yield figures(headline)
    if outcome.stopped:
        yield tag("p", f"The result may not be minimal: {outcome.stopped}.", "warning")
    yield tag("pre", str(dossier.failure))
    yield tag("h2", "The minimal graph")
    graph = diagram(model)
    yield f'<div class="scroll">{svg(graph)}</div>' if graph else tag("p", "It is too large to draw.")
    yield details("As ONNX text", model_text(model))
    yield from _what_matters(dossier)
    yield tag("h2", "Where it sits in the original")
    yield charts.positions([node_id(node) for node in model.nodes], max(1, len(original.nodes)))
    yield table(("Position", "Operator", "Original name", "Comes after", "Goes before"), _places(dossier))
    yield tag("h2", "Size against time")
    yield charts.size_against_time(outcome.history, outcome.seconds, "nodes", lambda point: point.nodes)
    yield charts.size_against_time(outcome.history, outcome.seconds, "bytes", lambda point: point.bytes)
    if dossier.failure.signature.kind == "memory":
        yield tag("h2", "Peak memory against size")
        yield tag("p", MEMORY_NOTE)
        yield charts.memory_against_size(list(outcome.peaks.values()))
        yield table(PEAK_HEADS, peak_rows(outcome))
    yield tag("h2", "Other failures")
    rows = [(f"others/{other.id}", str(other.nodes), shortened(other.failure, 300)) for other in outcome.others]
    yield table(("Folder", "Nodes", "Failure"), rows) if rows else tag("p", "No candidate failed in another way.")
    yield tag("h2", "Details")
    yield details("The end of the log", "\n".join(dossier.log.splitlines()[-LOG_LINES:]))
    yield details("Backtrace", "\n".join(dossier.backtrace))
    yield details("Environment", "\n".join(f"{key}: {value}" for key, value in dossier.environment.items()))
    yield details("Left of the original in the bundle", "\n".join(f"{left.kind}: {left.what}" for left in dossier.left))


def _what_matters(dossier: Dossier) -> Iterator[str]:
    yield tag("h2", "What matters")
    rows = [
        f"<tr><td>{tag('code', finding.subject)}</td><td>{tag('code', finding.change)}</td>"
        + tag("td", EFFECTS[finding.verdict], "pass" if finding.verdict is Verdict.PASS else "")
        + "</tr>"
        for group in dossier.findings().values()
        for finding in group
    ]
    heads = row("th", ("The model has", "Changed to", "Then it"))
    yield f"<table>{heads}{''.join(rows)}</table>" if rows else tag("p", "No variation was run.")


def _places(dossier: Dossier) -> Iterator[Sequence[str]]:
    outcome = dossier.outcome
    topology = Topology(outcome.original.model.proto)

    def listed(numbers: Iterable[int]) -> str:
        labels = [f"{topology.nodes[n].op_type} {outcome.original_name(n)}" for n in numbers]
        return "\n".join(labels[:MOST_NEIGHBOURS] + ["..."] * (len(labels) > MOST_NEIGHBOURS))

    for node in outcome.best.model.nodes[:MOST_LISTED]:
        number = node_id(node)
        dag = topology.dag(topology.scope_of[number])
        before = (other for other in dag.predecessors(number) if topology.nodes[other].op_type != "Constant")
        yield (
            str(number + 1),
            node.op_type,
            outcome.original_name(number),
            listed(before),
            listed(dag.successors(number)),
        )
