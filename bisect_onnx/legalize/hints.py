"""Listen to a failure for the operators, nodes and opsets that it names. A run has to confirm each hint."""

import re
from collections.abc import Mapping

from ..failures.signature import Failure
from ..model.model import Model
from ..rewrites.kinds import Kind

OLDEST_OPSET, NEWEST_OPSET = 7, 30
SHORTEST_NAME = 4  # a shorter one may stand in a message by chance


def _text(failure: Failure) -> str:
    return "" if failure.signature.kind == "mismatch" else "\n".join([failure.line, *failure.cause])


def names_operator(failure: Failure, operator: str) -> bool:
    return _is_in(_text(failure), operator)


def _is_in(text: str, operator: str) -> bool:
    """Converters spell GridSample as F.grid_sample too. A plain word, such as "not", counts only as ONNX spells it."""
    name = operator.rpartition(".")[2]
    qualified = re.findall(r"(?:\.|::)([a-z]\w*)", text, re.IGNORECASE)
    is_qualified = name.lower() in {word.replace("_", "").lower() for word in qualified}
    return is_qualified or name in re.findall(r"[A-Za-z][A-Za-z0-9]*", text)


def named_nodes(failure: Failure, model: Model, kinds: Mapping[int, Kind]) -> set[int]:
    """Those that the failure names, by their own names, their results or their operators."""
    words = {word.rstrip(".:") for word in re.findall(r"""[^\s'"`,;()\[\]]+""", _text(failure))}
    words = {word for word in words if len(word) >= SHORTEST_NAME}
    labels = {n: words.intersection([model.nodes[n].name, *model.nodes[n].output]) for n in kinds}
    operators = {kind.operator for kind in kinds.values()}
    text = _text(failure)
    for label in sorted(set[str]().union(*labels.values()) - operators, key=len, reverse=True):
        text = text.replace(label, "")  # "/Gather_7_output_0" names one node, and not every Gather
    named = {operator for operator in operators if _is_in(text, operator)}
    return {number for number, kind in kinds.items() if kind.operator in named or labels[number]}


def named_opset(failure: Failure, opset: int) -> int | None:
    """The nearest other number on a line that speaks of opsets."""
    lines = [line for line in _text(failure).split("\n") if re.search(r"op_?set", line, re.IGNORECASE)]
    numbers = {int(number) for line in lines for number in re.findall(r"(?<![\w.:])\d\d?(?![\w:]|\.\d)", line)}
    others = [number for number in numbers if OLDEST_OPSET <= number <= NEWEST_OPSET and number != opset]
    return min(others, key=lambda number: (abs(number - opset), number), default=None)
