"""Store what follows from constants and static shapes, where that does not blow the model up."""

from collections.abc import Collection

from onnx import NodeProto

from ..model.graph.operators import SHAPE_READERS
from ..model.graph.scopes import reads
from ..model.running.facts import Facts
from .rewriter import LARGE, Rewriter
from .site import Site, operator_of

MOST_GROWTH = 4  # of a large result over its operands, as from a Cast of bytes to float32


def fold_constants(rewriter: Rewriter) -> None:
    facts, nodes = rewriter.facts, rewriter.source.proto.graph.node
    computing = [node for node in nodes if not _is_constant(node, facts) and node.op_type not in SHAPE_READERS]
    still_read, unfolded = {name for node in computing for name in reads(node)}, set[str]()
    for node in rewriter.visit(set(rewriter.source.ids)):
        facts = rewriter.facts
        if node.op_type == "Constant" or not _is_constant(node, facts):
            continue
        results = [name for name in node.output if name]
        if _adds_too_much(node, facts, unfolded, still_read):
            unfolded.update(results)
        elif rewriter.returned.isdisjoint(results):
            for name in results:
                rewriter.add_result(node, name, facts.constant(_copied(node, facts) or name))
            rewriter.put(node, [])
        elif not _copied(node, facts):
            g = Site(rewriter, node)
            g.finish([name and g.constant(g.value(name), g.dtype(name)) for name in node.output])


def store_constants(rewriter: Rewriter) -> None:
    """Turn Constant nodes into initializers."""
    in_reach = rewriter.source.ids if rewriter.proto.ir_version >= 4 else ()  # IR 3 has none inside bodies
    for node in rewriter.visit(set(in_reach)) if in_reach else rewriter.source.proto.graph.node:
        name = node.output[0] if operator_of(node) == "Constant" else ""
        if name in rewriter.facts.stored and name not in rewriter.returned:
            rewriter.add_result(node, name, rewriter.facts.stored[name])
            rewriter.put(node, [])


def _is_constant(node: NodeProto, facts: Facts) -> bool:
    return any(node.output) and all(map(facts.is_constant, filter(None, node.output)))


def _copied(node: NodeProto, facts: Facts) -> str | None:
    """The stored tensor that the node only passes on."""
    return node.input[0] if node.op_type == "Identity" and node.input[0] in facts.stored else None


def _adds_too_much(node: NodeProto, facts: Facts, unfolded: Collection[str], still_read: Collection[str]) -> bool:
    size = sum(facts.bytes(name) for name in node.output if name)
    if size <= LARGE or _copied(node, facts):
        return False
    # Only an operand that goes with the node pays for its result. Few converters take a tied weight's Transpose.
    paying = {name for name in node.input if name and name not in unfolded}
    if node.op_type != "Transpose":
        paying.difference_update(still_read)
    return size > MOST_GROWTH * sum(map(facts.bytes, paying))
