"""The HTML pages, from `templates/`. Each is self-contained, and nothing from a model or a log can become markup.

They have the original's names, so they stay out of the bundle.
"""

from collections.abc import Iterable, Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...model.graph.scopes import node_id
from ...model.graph.topology import Topology
from ..bundle.report_data import ReportData
from ..results import findings
from ..text import count, printable, shortened
from . import charts, markdown, night_reports
from .diagram import diagram, svg
from .night_reports import Summary

MOST_NEIGHBOURS, MOST_NIGHTS = 3, 120
TEMPLATES = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value), keep="\n\t"),
)
TEMPLATES.filters["shortened"] = shortened
TEMPLATES.globals.update(charts=charts, markdown=markdown, night=night_reports, findings=findings)


def report_page(report: ReportData) -> str:
    outcome, graph = report.outcome, diagram(report.outcome.best.model)
    headline = {
        "Nodes": f"{outcome.original.extent[0]:,} → {outcome.best.extent[0]:,}",
        "Bytes": f"{outcome.original.size:,} → {outcome.best.size:,}",
        "Cost": f"{count(outcome.oracle_calls, 'call')}, {outcome.seconds:.0f} s",
        "Reproduced": "{} of {}".format(*outcome.reproduced),
        "Status": outcome.status,
        "Advice": outcome.advice,
    }
    return TEMPLATES.get_template("report.html").render(
        title=report.title,
        report=report,
        outcome=outcome,
        headline=headline,
        graph=graph and svg(graph),
        places=_places(report),
        others=[(f"others/{other.id}", other.nodes, shortened(other.failure, 300)) for other in outcome.others],
        left="\n".join(f"{left.kind}: {left.what}" for left in report.left),
    )


def night_page(summary: Summary, nights: Sequence[tuple[float, int, int, int]]) -> str:
    statuses = [failure["status"] for failure in summary["failures"]]
    counts = {status.capitalize(): statuses.count(status) for status in night_reports.ORDER}
    return TEMPLATES.get_template("night.html").render(
        title=f"Night of {summary['date']}",
        summary=summary,
        counts=counts | {"Judged": f"{summary['judged']:,} of {len(summary['models']):,}"},
        trend=[(night_reports.date(when), failing, fresh) for when, _, failing, fresh in nights[-MOST_NIGHTS:]],
        unjudged=night_reports.unjudged_rows(summary),
        converters=[oracle["converter"] or oracle["oracle"] for oracle in summary["oracles"]],
    )


def blockers_page(summary: Summary) -> str:
    counts = {
        "Blockers": len(summary["failures"]),
        "The rest": "passes" if summary["complete"] else "not shown to pass",
        "Cost": f"{count(summary['oracle_calls'], 'call')}, {summary['seconds']:.0f} s",
    }
    return TEMPLATES.get_template("blockers.html").render(
        title=f"Blockers of {summary['models'][0]['model']}",
        summary=summary,
        counts=counts,
        converters=[oracle["converter"] for oracle in summary["oracles"]],
    )


def _places(report: ReportData) -> Iterator[Sequence[str]]:
    outcome = report.outcome
    topology = Topology(outcome.original.model.proto)

    def listed(numbers: Iterable[int]) -> str:
        labels = [f"{topology.nodes[n].op_type} {outcome.original_name(n)}" for n in numbers]
        return "\n".join(labels[:MOST_NEIGHBOURS] + ["..."] * (len(labels) > MOST_NEIGHBOURS))

    for node in outcome.best.model.nodes[: markdown.MOST_LISTED]:
        number = node_id(node)
        dag = topology.dag(topology.scope_of[number])
        before = (other for other in dag.predecessors(number) if topology.nodes[other].op_type != "Constant")
        yield (
            str(number + 1),
            node.op_type,
            outcome.original_name(number),
            str(outcome.provenance(node)),
            listed(before),
            listed(dag.successors(number)),
        )
