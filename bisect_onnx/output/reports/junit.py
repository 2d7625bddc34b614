"""`junit.xml`, from which a CI server shows a night."""

from xml.etree import ElementTree

from ..results.night import FRESH, FailureRow, Summary
from ..text import printable, shortened


def junit(summary: Summary) -> bytes:
    """A case for each model. It is red where the exit code is: a known failure is skipped."""
    failures, root = {failure.id: failure for failure in summary.failures}, ElementTree.Element("testsuites")

    def add(suite: ElementTree.Element, name: str, seconds: float, kind: str | None, message: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=suite.attrib["name"], name=_xml(name), time=f"{seconds:.3f}"
        )
        if kind:
            ElementTree.SubElement(case, kind, message=_xml(shortened(message, 1000)))

    def describe(failure: FailureRow) -> str:
        return f"{failure.status}: {failure.failure}. Repro: {failure.repro or failure.note or 'none'}"

    for oracle in summary.oracles:
        suite = ElementTree.SubElement(root, "testsuite", name=_xml(oracle.oracle))
        models = [model for model in summary.models if model.oracle == oracle.oracle]
        for model in models:
            if failure := failures.get(model.failure or ""):
                kind, message = "failure" if failure.status in FRESH else "skipped", describe(failure)
                add(suite, model.model, model.seconds, kind, message)
            else:
                kinds = {"pass": None, "not reached": "skipped"}
                add(suite, model.model, model.seconds, kinds.get(model.result, "error"), model.detail)
        shown = {model.failure for model in models}
        for name, failure in failures.items():
            if failure.oracle == oracle.oracle and failure.status in FRESH and name not in shown:
                add(suite, f"the repro of {name}", 0, "failure", describe(failure))
        if oracle.problem or not summary.judged:
            add(suite, "the oracle", 0, "error", oracle.problem or "Nothing was judged.")
    for element in (root, *root):
        for name, kind in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(len(element.findall(f".//{kind}"))))
    del root.attrib["skipped"]  # the schema of Jenkins' xUnit plugin allows it only on a suite
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _xml(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")
