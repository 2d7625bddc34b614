"""Find the places in a model that look like its repro."""

from collections.abc import Sequence

import networkx as nx
from onnx import AttributeProto, NodeProto

from .scopes import node_id
from .topology import Topology


def instances(original: Topology, repro: Sequence[NodeProto]) -> dict[int, set[int]]:
    """For each node of the repro, the nodes of the original that could play its part, itself among them.

    They have its operator, and the modes that it has kept. Where it is joined to another, they are joined alike.
    """
    parts = {
        node_id(node): {number for number, other in original.nodes.items() if _is_like(other, node)} | {node_id(node)}
        for node in repro
    }
    edges = [(a, b) for a in parts for b in original.dag(original.scope_of[a]).successors(a) if b in parts]
    before = None
    while before != (before := sum(map(len, parts.values()))):
        for first, second in edges:
            joined = [(a, b) for a in parts[first] for b in original.dag(original.scope_of[a]).successors(a)]
            joined = [(a, b) for a, b in joined if b in parts[second]]
            parts[first], parts[second] = {a for a, _ in joined}, {b for _, b in joined}
    return parts


def places(original: Topology, repro: Sequence[NodeProto]) -> list[set[int]] | None:
    """The nodes of each instance. None if the original does not join the repro's nodes."""
    parts = instances(original, repro)
    pattern: nx.Graph[int] = nx.Graph()
    found: nx.Graph[int] = nx.Graph()
    pattern.add_nodes_from(parts)
    found.add_nodes_from(number for part in parts.values() for number in part)
    for first in parts:
        dag = original.dag(original.scope_of[first])
        for second in parts.keys() & set(dag.successors(first)):
            pattern.add_edge(first, second)
            for a in parts[first]:
                found.add_edges_from((a, b) for b in original.dag(original.scope_of[a])[a] if b in parts[second])
    return sorted(nx.connected_components(found), key=min) if parts and nx.is_connected(pattern) else None


def _is_like(node: NodeProto, model: NodeProto) -> bool:
    if (node.domain, node.op_type) != (model.domain, model.op_type):
        return False
    return all(mode in node.attribute for mode in model.attribute if mode.type == AttributeProto.STRING)
