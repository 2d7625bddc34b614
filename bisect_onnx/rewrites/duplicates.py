"""Merge nodes that compute the same."""

from collections.abc import Collection, Hashable

from onnx import NodeProto

from ..model.graph.operators import is_standard, may_be_random
from ..model.graph.scopes import Scope, node_id, remove_where, scopes, subgraphs
from ..model.model import Model
from ..model.running.facts import Facts
from ..model.tensors import weights
from .rewriter import Rewriter


def merge_duplicates(target: Rewriter | Model, among: Collection[int] | None = None) -> Model:
    """Keep the first of equal nodes in each graph, among those with these ids or else among all.

    A rewriter is finished first. Ids need not be unique, and each node that stays keeps its own.
    """
    rewriter = Rewriter(target.finish() if isinstance(target, Rewriter) else target, Facts())
    merge_equal_nodes(rewriter, among)
    return rewriter.finish()


def merge_equal_nodes(rewriter: Rewriter, among: Collection[int] | None = None) -> None:
    """No id counts as replaced: each reader gets the very same values as before."""
    ids = None if among is None else set(among)
    pending = [scope for scope in scopes(rewriter.proto) if scope.parent is None and scope.graph]
    constants = {pending[0]: dict[str, Hashable]()}
    for scope in pending:
        known = _constants(scope, constants[scope], rewriter.proto.ir_version)
        _merge(rewriter, scope, known, ids)
        for body in (body for node in scope.body.node for body in scope.bodies(node)):
            constants[body] = known
            pending.append(body)
    rewriter.adopt(rewriter.proto, ())


def _constants(scope: Scope, outer: dict[str, Hashable], ir_version: int) -> dict[str, Hashable]:
    """A key for the values of each initializer that the scope sees. A default for an input has none."""
    found = {name: key for name, key in outer.items() if name not in scope.defined}
    defaults = set(scope.inputs) if ir_version >= 4 else set()
    for tensor in scope.graph.initializer if scope.graph else ():
        if tensor.name not in defaults:
            held = weights.reference(tensor)
            values = held.digest if held else weights.serialized_values(tensor)
            found[tensor.name] = tensor.data_type, tuple(tensor.dims), values
    return found


def _merge(rewriter: Rewriter, scope: Scope, constants: dict[str, Hashable], ids: set[int] | None) -> None:
    first, twins, returned = dict[Hashable, NodeProto](), dict[str, str](), set(scope.outputs)
    for node in scope.body.node:
        is_known = is_standard(node) or node.domain == "com.microsoft"  # any other operator may be random
        if (ids is not None and node_id(node) not in ids) or not is_known or may_be_random(node) or subgraphs(node):
            continue
        operands = tuple(constants.get(name, twins.get(name, name)) for name in node.input)
        attributes = frozenset(found.SerializeToString() for found in node.attribute)
        key = node.domain, node.op_type, operands, attributes, tuple(map(bool, node.output))
        if key in first and returned.isdisjoint(node.output):
            twins |= {name: kept for name, kept in zip(node.output, first[key].output, strict=True) if name}
        first.setdefault(key, node)
    remove_where(scope.body.node, lambda node: any(name in twins for name in node.output))
    rewriter.rewire(scope, twins)
