"""`summary.md`, `junit.xml` and `index.html`."""

import html
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..engine import atomic
from ..report import charts
from ..report.markup import document, figures, row, table, tag
from ..report.text import code, count, fenced, markdown_table, printable, shortened
from .summary import FRESH, ORDER, Summary, date, headline

MOST_NAMED, MOST_ROWS, MOST_OPERATORS, MOST_NIGHTS = 5, 200, 4, 120
FAILURE_HEADS = ("Status", "Failure", "Oracle", "Models", "Since", "Repro")
UNJUDGED_HEADS = ("Model", "Oracle", "Result", "Why")
Nights = Sequence[tuple[float, int, int, int]]


def write_reports(summary: Summary, nights: Nights, folder: Path) -> None:
    atomic.write_bytes(folder / "summary.md", "\n\n".join(_markdown(summary)).encode() + b"\n")
    atomic.write_bytes(folder / "junit.xml", _junit(summary))
    atomic.write_bytes(folder / "index.html", document(f"Night of {summary['date']}", _page(summary, nights)).encode())
    atomic.write_json(folder / "summary.json", summary)


def repro_text(failure: dict[str, Any]) -> str:
    if not (minimal := failure["minimal"]):
        return failure["note"] or "none"
    operators = f" ({' + '.join(minimal['operators'])})" if 0 < minimal["nodes"] <= MOST_OPERATORS else ""
    return f"{count(minimal['nodes'], 'node')}{operators}. {failure['note']}".strip(" .")


def _named(models: Sequence[str]) -> list[str]:
    return [*models[:MOST_NAMED], *[f"and {len(models) - MOST_NAMED:,} more"] * (len(models) > MOST_NAMED)]


def _unjudged(summary: Summary) -> list[tuple[str, ...]]:
    models = [model for model in summary["models"] if model["result"] not in ("pass", "fail")]
    models.sort(key=lambda model: model["result"] == "not reached")
    rows = [(m["model"], m["oracle"], m["result"], shortened(m["detail"].replace("\n", " "), 400)) for m in models]
    return [*rows[:MOST_ROWS], *[(f"and {len(rows) - MOST_ROWS:,} more", "", "", "")] * (len(rows) > MOST_ROWS)]


def _markdown(summary: Summary) -> Iterator[str]:
    yield f"# Night of {summary['date']}"
    yield headline(summary)
    for oracle in summary["oracles"]:
        if oracle["problem"]:
            yield f"**{code(oracle['oracle'])} could not be used:**"
            yield fenced(oracle["problem"])
    rows = [
        (
            f"**{f['status']}**" if f["status"] in FRESH else f["status"],
            code(shortened(f["failure"], 300)),
            code(f["oracle"]),
            ", ".join(map(code, _named(f["models"]))),
            f["first_seen"],
            code(repro_text(f)) + (f" in [{f['repro']}]({f['repro']}/report.md)" if f["repro"] else ""),
        )
        for f in summary["failures"]
    ]
    if rows:
        yield markdown_table(FAILURE_HEADS, rows)
    if unjudged := _unjudged(summary):
        yield "## Without a verdict"
        yield markdown_table(UNJUDGED_HEADS, [[code(cell) if cell else "" for cell in cells] for cells in unjudged])
    yield "Converters: " + ", ".join(code(oracle["converter"] or oracle["oracle"]) for oracle in summary["oracles"])


def _junit(summary: Summary) -> bytes:
    """A case for each model. It is red where the exit code is: a known failure is skipped."""
    failures, root = {failure["id"]: failure for failure in summary["failures"]}, ElementTree.Element("testsuites")

    def add(suite: ElementTree.Element, name: str, seconds: float, kind: str | None, message: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=suite.attrib["name"], name=_xml(name), time=str(seconds)
        )
        if kind:
            ElementTree.SubElement(case, kind, message=_xml(shortened(message, 1000)))

    def describe(failure: dict[str, Any]) -> str:
        return f"{failure['status']}: {failure['failure']}. Repro: {failure['repro'] or repro_text(failure)}"

    for oracle in summary["oracles"]:
        suite = ElementTree.SubElement(root, "testsuite", name=_xml(oracle["oracle"]))
        models = [model for model in summary["models"] if model["oracle"] == oracle["oracle"]]
        for model in models:
            if failure := failures.get(model["failure"]):
                kind, message = "failure" if failure["status"] in FRESH else "skipped", describe(failure)
                add(suite, model["model"], model["seconds"], kind, message)
            else:
                kinds = {"pass": None, "not reached": "skipped"}
                add(suite, model["model"], model["seconds"], kinds.get(model["result"], "error"), model["detail"])
        shown = {model["failure"] for model in models}
        for name, failure in failures.items():
            if failure["oracle"] == oracle["oracle"] and failure["status"] in FRESH and name not in shown:
                add(suite, f"the repro of {name}", 0, "failure", describe(failure))
        if oracle["problem"] or not summary["judged"]:
            add(suite, "the oracle", 0, "error", oracle["problem"] or "Nothing was judged.")
    for element in (root, *root):
        for name, kind in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(len(element.findall(f".//{kind}"))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _xml(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")


def _page(summary: Summary, nights: Nights) -> Iterator[str]:
    yield tag("h1", f"Night of {summary['date']}")
    statuses = [failure["status"] for failure in summary["failures"]]
    judged = {"Judged": f"{summary['judged']:,} of {len(summary['models']):,}"}
    yield figures({status.capitalize(): str(statuses.count(status)) for status in ORDER} | judged)
    for oracle in summary["oracles"]:
        yield tag("pre", oracle["problem"], "warning") if oracle["problem"] else ""
    yield tag("h2", "Failures")
    rows = "".join(map(_failure_row, summary["failures"]))
    yield f'<table class="wide">{row("th", FAILURE_HEADS)}{rows}</table>' if rows else tag("p", headline(summary))
    yield tag("h2", "Trend")
    yield tag("p", "The distinct failures of each night. Those that were new or back are red.", "note")
    yield charts.trend([(date(when), failing, fresh) for when, _, failing, fresh in nights[-MOST_NIGHTS:]])
    if unjudged := _unjudged(summary):
        yield tag("h2", "Without a verdict")
        yield f'<div class="roomy">{table(UNJUDGED_HEADS, unjudged)}</div>'
    yield tag("p", "Converters: " + ", ".join(o["converter"] or o["oracle"] for o in summary["oracles"]), "note")


def _failure_row(failure: dict[str, Any]) -> str:
    style = {"new": "warning", "back": "warning", "fixed": "pass"}.get(failure["status"], "")
    texts = shortened(failure["failure"], 300), failure["oracle"], "\n".join(_named(failure["models"]))
    repro = tag("span", repro_text(failure))
    link = f'<a href="{html.escape(failure["repro"])}/report.html">{repro}</a>' if failure["repro"] else repro
    cells = "".join(tag("td", text) for text in (*texts, failure["first_seen"]))
    return f"<tr>{tag('td', failure['status'], style)}{cells}<td>{link}</td></tr>"
