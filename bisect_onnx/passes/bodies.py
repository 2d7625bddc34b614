"""Put the body of an If, Loop or Scan in the place of its node."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from onnx import GraphProto, ModelProto, helper

from ..model.analysis import Analysis
from ..model.editing.edits import Draft, Edit
from ..model.files.weights import Inapplicable
from ..model.graph import names
from ..model.graph.operators import is_standard
from ..model.graph.scopes import MAIN, attribute, defined_names, node_id, scopes


def lift_bodies(analysis: Analysis) -> Iterator[Edit]:
    """Offer each branch of an If, and one iteration of a Loop or Scan."""
    for scope, node in analysis.topology.in_order():
        if is_standard(node) and node.op_type in ("If", "Loop", "Scan"):
            for body in scope.bodies(node):
                yield Edit(node_id(node), partial(_lift, number=node_id(node), body_id=body.id))


def _lift(draft: Draft, number: int, body_id: str) -> None:
    scope, node = draft.find(number)
    body = draft.scopes[body_id]
    assert body.graph
    actuals, results = list(node.input), body.outputs
    if node.op_type == "Loop":
        actuals, results = ["", *node.input[1:]], results[1:]
    elif scanned := attribute(node, "num_scan_inputs"):
        actuals = actuals[: len(actuals) - scanned.i]
    bound = dict(zip(body.inputs, actuals, strict=False))
    for formal in body.inputs:
        # The iteration's number and a Scan's slices come from nowhere outside, so they become inputs.
        if not bound.get(formal) and formal in draft.base.used:
            bound[formal] = draft.fresh_name(formal)
            fact = draft.base.trace.fact((body_id, formal))
            draft.add_input(bound[formal], fact.type, draft.base.trace.value((body_id, formal)))
    splice(draft, number, body.graph, bound, results)
    if scope.in_function and body.graph.initializer:
        raise Inapplicable
    draft.refit()


def splice(draft: Draft, number: int, graph: GraphProto, bound: Mapping[str, str], results: Sequence[str]) -> None:
    """Replace a node by the nodes of `graph`, with its inputs `bound` to outer names."""
    scope, node = draft.find(number)
    outputs, position = list(node.output), list(map(node_id, scope.body.node)).index(number)
    part = ModelProto(graph=graph)
    draft.remove_nodes(scope, {number})
    outside = set(names.tensor_names(draft.proto)).union(outputs)
    inside = sorted(set().union(*(inner.defined for inner in scopes(part))) - set(bound))
    changes = {name: draft.fresh_name(name) for name in inside if name in outside} | dict(bound)
    computed = {name for inner in part.graph.node for name in inner.output}
    for result, output in reversed(list(zip(results, outputs, strict=False))):
        if output and result in computed:
            changes[result] = output
    names.rename(part, {("tensor", old): new for old, new in changes.items()})
    taken = {other.name for other in scope.body.node}
    for offset, inner in enumerate(part.graph.node):
        if inner.name in taken:
            inner.ClearField("name")
        scope.body.node.insert(position + offset, inner)
    if scope.graph:
        scope.graph.initializer.extend(part.graph.initializer)
        scope.graph.sparse_initializer.extend(part.graph.sparse_initializer)
    if draft.proto.ir_version < 4 and scope.id == MAIN:
        listed = (helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in part.graph.initializer)
        draft.proto.graph.input.extend(listed)
    for result, output in zip(results, outputs, strict=False):
        if output and output not in defined_names(scope.body):
            draft.replace_result(scope, output, changes.get(result, result))
    draft.reindex()
