"""`report.html`: one self-contained page for the user. It has the original's names, so it stays out of the bundle."""

import html
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from ..model.scopes import node_id
from ..model.topology import Topology
from ..oracles.signature import Verdict
from . import charts
from .diagram import diagram, svg
from .dossier import Dossier
from .markdown import EFFECTS, LOG_LINES, MOST_LISTED, model_text
from .text import count, printable, shortened

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MOST_NEIGHBOURS = 3


def page(dossier: Dossier) -> str:
    style = (resources.files(__package__) / "page.css").read_text()
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', dossier.title)}<style>{style}</style></head><body>\n"
        + "\n".join(_body(dossier))
        + "\n</body></html>\n"
    )


def _body(dossier: Dossier) -> Iterator[str]:
    outcome = dossier.outcome
    original, model = outcome.original.model, outcome.best.model
    yield _tag("h1", dossier.title)
    yield _tag("p", "This page has names from your original model. Share report.md and repro.zip instead.", "note")
    figures = {
        "Nodes": f"{len(original.nodes):,} → {len(model.nodes):,}",
        "Bytes": f"{outcome.original.size:,} → {outcome.best.size:,}",
        "Cost": f"{count(outcome.oracle_calls, 'call')}, {outcome.seconds:.0f} s",
        "Reproduced": "{} of {}".format(*outcome.reproduced),
        "Status": outcome.status,
    }
    yield (
        "<dl>" + "".join(f"<div>{_tag('dt', key)}{_tag('dd', value)}</div>" for key, value in figures.items()) + "</dl>"
    )
    if outcome.stopped:
        yield _tag("p", f"The result may not be minimal: {outcome.stopped}.", "warning")
    yield _tag("pre", str(dossier.failure))
    yield _tag("h2", "The minimal graph")
    graph = diagram(model)
    yield f'<div class="scroll">{svg(graph)}</div>' if graph else _tag("p", "It is too large to draw.")
    yield _details("As ONNX text", model_text(model))
    yield from _what_matters(dossier)
    yield _tag("h2", "Where it sits in the original")
    yield charts.positions([node_id(node) for node in model.nodes], max(1, len(original.nodes)))
    yield _table(("Position", "Operator", "Original name", "Comes after", "Goes before"), _places(dossier))
    yield _tag("h2", "Size against time")
    yield charts.size_against_time(outcome.history, outcome.seconds, "nodes", lambda point: point.nodes)
    yield charts.size_against_time(outcome.history, outcome.seconds, "bytes", lambda point: point.bytes)
    yield _tag("h2", "Other failures")
    rows = [(f"others/{other.id}", str(other.nodes), shortened(other.failure, 300)) for other in outcome.others]
    yield _table(("Folder", "Nodes", "Failure"), rows) if rows else _tag("p", "No candidate failed in another way.")
    yield _tag("h2", "Details")
    yield _details("The end of the log", "\n".join(dossier.log.splitlines()[-LOG_LINES:]))
    yield _details("Backtrace", "\n".join(dossier.backtrace))
    yield _details("Environment", "\n".join(f"{key}: {value}" for key, value in dossier.environment.items()))
    yield _details(
        "Left of the original in the bundle", "\n".join(f"{left.kind}: {left.what}" for left in dossier.left)
    )


def _what_matters(dossier: Dossier) -> Iterator[str]:
    yield _tag("h2", "What matters")
    rows = [
        f"<tr><td>{_tag('code', finding.subject)}</td><td>{_tag('code', finding.change)}</td>"
        + _tag("td", EFFECTS[finding.verdict], "pass" if finding.verdict is Verdict.PASS else "")
        + "</tr>"
        for group in dossier.findings().values()
        for finding in group
    ]
    heads = _row("th", ("The model has", "Changed to", "Then it"))
    yield f"<table>{heads}{''.join(rows)}</table>" if rows else _tag("p", "No variation was run.")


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


def _tag(name: str, text: str, css_class: str = "") -> str:
    """The only way by which text gets into the page."""
    content = html.escape(printable(text, keep="\n\t"))
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{name}{attribute}>{content.replace(chr(10), '<br>') if name == 'td' else content}</{name}>"


def _row(cell: str, texts: Iterable[str]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"<table>{_row('th', heads)}{''.join(_row('td', row) for row in rows)}</table>"


def _details(summary: str, text: str) -> str:
    return f"<details>{_tag('summary', summary)}{_tag('pre', text)}</details>" if text else ""
