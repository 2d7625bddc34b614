"""Changes and nodes, as `workaround.json` has them."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from onnx import NodeProto

from ...legalize.revisions import Change
from ...model.graph.scopes import node_id
from ...model.provenance import provenance
from ...rewrites import RULES, SPELLINGS
from ...rewrites.rule import Rule


def change_details(change: Change) -> dict[str, Any]:
    counts = [trade.operations for trade in change.trades]
    rules = list(dict.fromkeys(RULES[name] for trade in change.trades for name, _ in trade.steps))
    main = next((rule for rule in rules if rule not in SPELLINGS), change.rewrite)  # another spelling says little
    return {
        "rewrite": main.name,
        "description": main.summary,
        "whole_model": not isinstance(change.rewrite, Rule),
        "nodes": list(map(node_details, change.nodes)),
        "failure": str(change.failure),
        "then": [rule.name for rule in rules if rule is not main],
        "written": dict(Counter(operator for trade in change.trades for operator in trade.written)),
        "added_operations": None if None in counts or not counts else sum(filter(None, counts)),
        "added_bytes": sum(trade.bytes for trade in change.trades) if change.trades else change.added_bytes,
    }


def node_details(node: NodeProto) -> dict[str, Any]:
    return {"name": node.name or f"#{node_id(node)}", "op_type": node.op_type, **asdict(provenance(node))}
