"""`summary.md`, `junit.xml` and `index.html`, of a night or of one model's blockers."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from ... import atomic
from ..text import code, count, fenced, markdown_table, printable, shortened

MOST_NAMED, MOST_ROWS, MOST_OPERATORS = 5, 200, 4
FAILURE_HEADS = ("Status", "Failure", "Oracle", "Models", "Since", "Repro")
BLOCKER_HEADS = ("Failure", "Advice", "Instances", "Where", "Repro")
UNJUDGED_HEADS = ("Model", "Oracle", "Result", "Why")
FRESH = ("new", "back")
ORDER = (*FRESH, "known", "fixed")
Summary: TypeAlias = dict[str, Any]  # the content of `summary.json`


def write_reports(summary: Summary, page: str, folder: Path) -> None:
    atomic.write_bytes(folder / "summary.md", "\n\n".join(_markdown(summary)).encode() + b"\n")
    atomic.write_bytes(folder / "junit.xml", _junit(summary))
    atomic.write_bytes(folder / "index.html", page.encode())
    atomic.write_json(folder / "summary.json", summary)


def write_blocker_reports(summary: Summary, page: str, folder: Path) -> None:
    atomic.write_bytes(folder / "summary.md", "\n\n".join(_blocker_markdown(summary)).encode() + b"\n")
    atomic.write_bytes(folder / "index.html", page.encode())
    atomic.write_json(folder / "summary.json", summary)


def blocker_lines(summary: Summary, folder: Path) -> Iterator[str]:
    """What the user reads when `--all` ends."""
    cost = f"{count(summary['oracle_calls'], 'oracle call')}, {summary['seconds']:.0f} s"
    yield f"{count(len(summary['failures']), 'blocker')} ({cost})"
    for number, failure in enumerate(summary["failures"], 1):
        yield f"{number}. {shortened(failure['failure'], 300)}"
        yield f"   Advice: {failure['advice']}. Repro: {repro_text(failure)}"
        if failure["repro"]:
            yield f"   In {folder / failure['repro']}"
        if failure["places"]:
            yield f"   {count(failure['instances'], 'instance')}:"
            yield from (f"     {line}" for line in place_lines(failure))
    yield ending(summary)
    yield f"See {folder / 'index.html'}"


def ending(summary: Summary) -> str:
    if not summary["complete"]:
        return f"There may be more. It did not get further, because {shortened(summary['stopped'], 600).rstrip('.')}."
    if not summary["rest"]:
        return "Without these, no node of the model is left."
    return f"Without these, the rest of the model passes ({count(summary['rest'], 'node')})."


def place_lines(failure: dict[str, Any]) -> list[str]:
    def described(node: dict[str, Any]) -> str:
        source = f" at {node['source']}" if node["source"] else ""
        return f"{shortened(node['original_name'], 100)} ({node['op_type']}){source}"

    return first_few([" + ".join(first_few(list(map(described, place)))) for place in failure["places"]])


def date(when: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(when))


def headline(summary: Summary) -> str:
    statuses = Counter(failure["status"] for failure in summary["failures"])
    results = Counter(model["result"] for model in summary["models"])
    failures = ", ".join(f"{statuses[status]} {status}" for status in ORDER if statuses[status]) or "none"
    models = ", ".join(f"{number:,} {result}" for result, number in results.most_common())
    return f"{'' if summary['judged'] else 'Nothing was judged. '}Failures: {failures}. Models: {models}."


def repro_text(failure: dict[str, Any]) -> str:
    if not (minimal := failure["minimal"]):
        return failure["note"] or "none"
    operators = f" ({' + '.join(minimal['operators'])})" if 0 < minimal["nodes"] <= MOST_OPERATORS else ""
    return f"{count(minimal['nodes'], 'node')}{operators}. {failure['note']}".strip(" .")


def first_few(models: Sequence[str]) -> list[str]:
    return [*models[:MOST_NAMED], *[f"and {len(models) - MOST_NAMED:,} more"] * (len(models) > MOST_NAMED)]


def unjudged_rows(summary: Summary) -> list[tuple[str, ...]]:
    models = [model for model in summary["models"] if model["result"] not in ("pass", "fail")]
    models.sort(key=lambda model: model["result"] == "not reached")
    rows = [(m["model"], m["oracle"], m["result"], shortened(m["detail"].replace("\n", " "), 400)) for m in models]
    return [*rows[:MOST_ROWS], *[(f"and {len(rows) - MOST_ROWS:,} more", "", "", "")] * (len(rows) > MOST_ROWS)]


def _markdown(summary: Summary) -> Iterator[str]:
    """It is pasted into job summaries and chats, where a link into the folder would lead nowhere."""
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
            ", ".join(map(code, first_few(f["models"]))),
            f["first_seen"],
            code(repro_text(f)) + (f" in {code(f['repro'])}" if f["repro"] else ""),
        )
        for f in summary["failures"]
    ]
    if rows:
        yield markdown_table(FAILURE_HEADS, rows)
    if unjudged := unjudged_rows(summary):
        yield "## Without a verdict"
        yield markdown_table(UNJUDGED_HEADS, [[code(cell) if cell else "" for cell in cells] for cells in unjudged])
    yield "Converters: " + ", ".join(code(oracle["converter"] or oracle["oracle"]) for oracle in summary["oracles"])


def _blocker_markdown(summary: Summary) -> Iterator[str]:
    yield f"# Blockers of {code(summary['models'][0]['model'])}"
    rows = [
        (
            code(shortened(f["failure"], 300)),
            f["advice"],
            str(f["instances"] or ""),
            ", ".join(map(code, place_lines(f))),
            code(repro_text(f)) + (f" in {code(f['repro'])}" if f["repro"] else ""),
        )
        for f in summary["failures"]
    ]
    yield markdown_table(BLOCKER_HEADS, rows)
    yield ending(summary) if summary["complete"] else fenced(ending(summary))
    yield f"Converter: {code(summary['oracles'][0]['converter'])}"


def _junit(summary: Summary) -> bytes:
    """A case for each model. It is red where the exit code is: a known failure is skipped."""
    failures, root = {failure["id"]: failure for failure in summary["failures"]}, ElementTree.Element("testsuites")

    def add(suite: ElementTree.Element, name: str, seconds: float, kind: str | None, message: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=suite.attrib["name"], name=_xml(name), time=f"{seconds:.3f}"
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
    del root.attrib["skipped"]  # the schema of Jenkins' xUnit plugin allows it only on a suite
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _xml(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")
