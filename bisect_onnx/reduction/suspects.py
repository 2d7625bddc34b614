"""The nodes that a log names. They only order the work."""

import re

from ..failures.log_parser import lines_of
from ..failures.masking import TOKEN
from ..failures.signature import Failure
from ..model.graph.scopes import node_id
from ..model.model import Model

LOG_END = 10  # lines
SHORTEST_NAME = 3  # shorter ones, and numbers, turn up in logs by chance


def suspects(model: Model, failure: Failure, log: str, names_node: str) -> list[int]:
    """`names_node` is the converter's own way to name the node at hand, if it has one."""
    by_name = {name: node for node in model.nodes for name in (*node.output, node.name)}
    by_operator = {node.op_type: node for node in reversed(model.nodes)}
    lines = [failure.line, *failure.cause, *reversed(lines_of(log)[-LOG_END:])]
    words = [word for line in lines for token in TOKEN.findall(line) for word in (token, token.partition(":")[2])]
    named = [by_name[word] for word in words if word in by_name and len(word) >= SHORTEST_NAME and not word.isdigit()]
    at_hand = re.findall(names_node, log)[-1:] if names_node else []
    named += [by_name[name] for name in at_hand if name in by_name]
    kinds = [
        by_operator[word] for word in TOKEN.findall(" ".join(lines[: 1 + len(failure.cause)])) if word in by_operator
    ]
    return list(dict.fromkeys(map(node_id, named or kinds)))
