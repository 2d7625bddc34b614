"""Put the body of an If, Loop or Scan in the place of its node."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from onnx import GraphProto, ModelProto, helper

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph import names
from ..model.graph.operators import is_standard
from ..model.graph.scopes import MAIN, attribute, defined_names, node_id, scopes
from ..model.tensors.weights import Inapplicable


def lift_bodies(analysis: Analysis) -> Iterator[Edit]:
    """Offer each branch of an If, and one iteration of a Loop or Scan."""
    for scope, node in analysis.topology.in_order():
        if is_standard(node) and node.op_type in ("If", "Loop", "Scan"):
            for body in scope.bodies(node):
                yield Edit(node_id(node), partial(_lift, number=node_id(node), body_id=body.id))


def _lift(editor: CandidateEditor, number: int, body_id: str) -> None:
    scope, node = editor.find(number)
    body = editor.scopes[body_id]
    assert body.graph
    actuals, results = list(node.input), body.outputs
    if node.op_type == "Loop":
        actuals, results = ["", *node.input[1:]], results[1:]
    elif scanned := attribute(node, "num_scan_inputs"):
        actuals = actuals[: len(actuals) - scanned.i]
    bound = dict(zip(body.inputs, actuals, strict=False))
    for formal in body.inputs:
        # The iteration's number and a Scan's slices come from nowhere outside, so they become inputs.
        if not bound.get(formal) and formal in editor.base.model.used:
            bound[formal] = editor.fresh_name(instead_of=formal)
            fact = editor.base.trace.fact((body_id, formal))
            editor.add_input(bound[formal], fact.type, editor.base.trace.value((body_id, formal)))
    splice(editor, number, body.graph, bound, results)
    if scope.in_function and body.graph.initializer:
        raise Inapplicable
    editor.refit()


def splice(
    editor: CandidateEditor, number: int, graph: GraphProto, bound: Mapping[str, str], results: Sequence[str]
) -> None:
    """Replace a node by the nodes of `graph`, with its inputs `bound` to outer names."""
    scope, node = editor.find(number)
    outputs, position = list(node.output), list(map(node_id, scope.body.node)).index(number)
    part = ModelProto(graph=graph)
    editor.remove_nodes(scope, {number})
    outside = set(names.tensor_names(editor.proto)).union(outputs)
    inside = sorted(set().union(*(inner.defined for inner in scopes(part))) - set(bound))
    changes = {name: editor.fresh_name(instead_of=name) for name in inside if name in outside} | dict(bound)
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
    if editor.proto.ir_version < 4 and scope.id == MAIN:
        listed = (helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in part.graph.initializer)
        editor.proto.graph.input.extend(listed)
    for result, output in zip(results, outputs, strict=False):
        if output and output not in defined_names(scope.body):
            editor.replace_result(scope, output, changes.get(result, result))
    editor.reindex()
