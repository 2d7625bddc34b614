"""Tell which old node each node stands for, in a graph that a library has rewritten."""

from onnx import GraphProto, NodeProto

from ..model.graph.scopes import node_id, nodes_within, reads, subgraphs
from ..model.tensors.weights import Inapplicable
from .rewriter import tag


def inherit_ids(new: GraphProto, old: GraphProto, owner: NodeProto | None = None) -> None:
    """Give each node the id and notes of the old node that made the same tensor, or else those of its nearest reader.

    A node that was moved out of a body gets the id of the node that had the body.
    """
    makers = {name: node for node in old.node for name in node.output if name}
    named = {node.name: node for node in old.node if node.name}
    inner = {name: found for found in nodes_within(old.node) for name in found.output if name}
    owners = {name: node for node in old.node for found in nodes_within([node]) for name in found.output if name}
    readers: dict[str, NodeProto] = {}
    last = owner or (old.node[-1] if old.node else None)
    for node in reversed(new.node):
        found = (known[name] for known in (makers, owners, readers) for name in node.output if name in known)
        origin = next(found, named.get(node.name, last))
        if origin is None:
            raise Inapplicable
        tag(node, node_id(origin), next((inner[n] for n in node.output if n in inner and n not in makers), origin))
        readers |= dict.fromkeys(reads(node), origin)
        old_bodies = dict(subgraphs(origin)) if origin.op_type == node.op_type else {}
        for label, body in subgraphs(node):
            inherit_ids(body, old_bodies.get(label, GraphProto()), origin)
