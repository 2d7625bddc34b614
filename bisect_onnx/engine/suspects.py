"""The nodes that a log names. They only order the work."""

from ..model.model import Model
from ..model.scopes import node_id
from ..oracles.signature import Failure
from ..oracles.telling import TOKEN, lines_of

LOG_END = 10  # lines
SHORTEST_NAME = 3  # shorter ones, and numbers, turn up in logs by chance


def suspects(model: Model, failure: Failure, log: str) -> list[int]:
    by_name = {name: node for node in model.nodes for name in (*node.output, node.name)}
    by_operator = {node.op_type: node for node in reversed(model.nodes)}
    lines = [failure.line, *reversed(lines_of(log)[-LOG_END:])]
    words = [word for line in lines for token in TOKEN.findall(line) for word in (token, token.partition(":")[2])]
    named = [by_name[word] for word in words if word in by_name and len(word) >= SHORTEST_NAME and not word.isdigit()]
    kinds = [by_operator[word] for word in TOKEN.findall(failure.line) if word in by_operator]
    return list(dict.fromkeys(map(node_id, named or kinds)))
