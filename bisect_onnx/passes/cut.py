"""Take nodes out. Each edge into the rest becomes an input or a constant with its recorded value."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import partial

from onnx import NodeProto

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit, batched
from ..model.graph.scopes import MAIN, Scope, listed_initializers, node_id, reads, remove_where
from ..model.tensors.values import is_tensor
from ..model.tensors.weights import Inapplicable


class Form(Enum):
    """What a cut edge becomes."""

    NATURAL = auto()  # a constant if it was one or came from shapes, else an input
    INPUT = auto()  # as dynamic as the edge was
    STATIC_INPUT = auto()
    CONSTANT = auto()


def cut_nodes(analysis: Analysis) -> Iterator[Edit]:
    """Offer each node. Some failures need an edge to stay computed or dynamic, so each form is offered."""
    listed = listed_initializers(analysis.model.proto.graph)
    for scope, node in analysis.topology.in_order():
        keys = {(scope.id, name) for name in node.output}
        yield removal(node_id(node), Form.NATURAL)
        if keys & analysis.topology.foldable:
            yield removal(node_id(node), Form.INPUT)
        if keys & analysis.topology.dynamic:
            yield removal(node_id(node), Form.STATIC_INPUT)
        # Converters count and index a graph's inputs, so a weight that is listed there can be the trigger unread.
        own = [
            name for name in node.input if name in listed and analysis.topology.readers((MAIN, name)) == [node_id(node)]
        ]
        if own:
            yield Edit(node_id(node), partial(_cut_sparing, number=node_id(node), names=own), node=node_id(node))


def removal(number: int, form: Form) -> Edit:
    return Edit(number, batched(_cut, (number, form)), node=number)


def _cut_sparing(editor: CandidateEditor, number: int, names: list[str]) -> None:
    editor.spared.update(names)
    editor.batch(_cut, (number, Form.NATURAL))


def _cut(editor: CandidateEditor, removals: list[tuple[int, Form]]) -> None:
    by_scope: dict[str, dict[int, Form]] = defaultdict(dict)
    for number, form in removals:
        by_scope[editor.base.topology.scope_of[number].id][number] = form
    for name in editor.base.topology.scopes:  # outer scopes first: a body may go with its node
        if forms := {number: form for number, form in by_scope[name].items() if editor.has(number)}:
            _cut_in(editor, editor.scopes[name], forms)


def _cut_in(editor: CandidateEditor, scope: Scope, forms: dict[int, Form]) -> None:
    topology, trace = editor.base.topology, editor.base.trace
    results = {name: form for number, form in forms.items() for name in topology.nodes[number].output if name}
    editor.remove_nodes(scope, forms)
    returned = _settle_outputs(editor, scope, results)
    for name in topology.cut_edges(topology.scopes[scope.id], forms):
        key, form = (scope.id, name), results[name]
        if name in returned:
            continue
        if form is Form.NATURAL:
            form = Form.CONSTANT if key in topology.foldable and is_tensor(trace.fact(key).type) else Form.INPUT
        if form is Form.CONSTANT:
            _add_constant(editor, scope, name)
            continue
        # Another body may use the same name, which an input of the whole model would then shadow.
        outer = name if scope.id == MAIN else editor.fresh_name(instead_of=name)
        editor.add_input(outer, trace.declared(key, form is Form.INPUT and key in topology.dynamic), trace.value(key))
        if outer != name:
            editor.rewire(scope, {name: outer})


def _settle_outputs(editor: CandidateEditor, scope: Scope, results: Collection[str]) -> list[str]:
    """The main graph just loses an output. A body must go on returning something, so it returns a constant."""
    if scope.id == MAIN:
        remove_where(editor.proto.graph.output, lambda value: value.name in results)
        return []
    returned = [name for name in dict.fromkeys(scope.outputs) if name in results]
    for name in returned:
        _add_constant(editor, scope, name)
    for value in scope.graph.output if scope.graph else ():
        if value.name in returned and not value.type.WhichOneof("value"):  # no node is left to infer it from
            value.type.CopyFrom(editor.base.trace.fact((scope.id, value.name)).type)
    if returned and scope.parent and scope.owner and scope.owner.op_type == "If":
        _align_branches(editor, scope.parent, scope.owner)
    return returned


def _align_branches(editor: CandidateEditor, scope: Scope, node: NodeProto) -> None:
    """Branches may compute results of different ranks, but the constants that they return must agree."""
    trace = editor.base.trace
    for branch in scope.bodies(node):
        assert branch.graph
        read = {name for inner in branch.body.node for name in reads(inner)}
        for declared, result in zip(branch.graph.output, node.output, strict=False):
            own, given = (branch.id, declared.name), (scope.id, result)
            constant = None if declared.name in read else editor.constant(own)
            if constant and trace.shape(given) not in (None, tuple(constant.dims)):
                editor.write(own, trace.value(given))
                declared.type.CopyFrom(trace.fact(given).type)


def _add_constant(editor: CandidateEditor, scope: Scope, name: str) -> None:
    if not is_tensor(editor.base.trace.fact((scope.id, name)).type):
        raise Inapplicable
    editor.add_constant(scope, name, editor.base.trace.value((scope.id, name)))
