"""Drop optional operands, branches of variadic operators, and outputs."""

from collections.abc import Iterator
from functools import partial

from onnx import NodeProto
from onnx.defs import OpSchema

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit, batched
from ..model.graph.operators import RANDOM, schema_of
from ..model.graph.scopes import MAIN, node_id, reads, remove_where, subgraphs
from ..model.tensors.weights import Inapplicable

OPTIONAL, VARIADIC = OpSchema.FormalParameterOption.Optional, OpSchema.FormalParameterOption.Variadic
FEWEST_BRANCHES = 2  # a Concat of one is legal, but converters treat it as a copy
TIED_TO_ATTRIBUTES = ("Einsum", "Loop", "Scan", "SequenceMap")


def drop_operands(analysis: Analysis) -> Iterator[Edit]:
    for node in analysis.model.nodes:
        schema = schema_of(node, analysis.model.proto)
        formals = schema.inputs if schema else []
        for slot, name in enumerate(node.input):
            option = formals[min(slot, len(formals) - 1)].option if formals else None
            if option == VARIADIC and len(node.input) > FEWEST_BRANCHES and node.op_type not in TIED_TO_ATTRIBUTES:
                yield Edit((node_id(node), slot), batched(_drop_branches, (node_id(node), slot)))
            elif name and (option == OPTIONAL or (schema is None and 0 < slot == len(node.input) - 1)):
                yield Edit((node_id(node), slot), partial(_omit, number=node_id(node), slot=slot))


def _omit(editor: CandidateEditor, number: int, slot: int) -> None:
    _, node = editor.find(number)
    node.input[slot] = ""
    while node.input and not node.input[-1]:
        del node.input[-1]
    if node.op_type == "Loop" and not (any(node.input[:1]) or (any(node.input[:2]) and _may_stop(node))):
        raise Inapplicable  # it would never end
    editor.refit(number)


def _may_stop(loop: NodeProto) -> bool:
    """Whether its condition follows from the count or from the values that it carries."""
    [(_, body)] = subgraphs(loop)
    changing = {value.name for position, value in enumerate(body.input) if position != 1}
    for node in body.node:
        if not changing.isdisjoint(reads(node)) or node.op_type in RANDOM:
            changing.update(node.output)
    return any(value.name in changing for value in body.output[:1])


def _drop_branches(editor: CandidateEditor, branches: list[tuple[int, int]]) -> None:
    for number, slot in sorted(branches, reverse=True):
        _, node = editor.find(number)
        if len(node.input) > FEWEST_BRANCHES:
            del node.input[slot]
            editor.refit(number)


def drop_outputs(analysis: Analysis) -> Iterator[Edit]:
    """Offer each output of the graph, and each result of a node that nothing reads."""
    graph = analysis.model.proto.graph
    for value in graph.output if len(graph.output) > 1 else ():
        yield Edit(value.name, partial(_drop_graph_output, name=value.name))
    for node in analysis.model.nodes:
        for slot, name in enumerate(node.output):
            if (
                name
                and name not in analysis.model.used
                and sum(map(bool, node.output)) > 1
                and _may_go(analysis, node, slot)
            ):
                yield Edit((node_id(node), name), partial(_drop_result, number=node_id(node), name=name))


def _may_go(analysis: Analysis, node: NodeProto, slot: int) -> bool:
    schema = schema_of(node, analysis.model.proto)
    if schema is None:
        return slot == len(node.output) - 1
    return node.op_type in ("If", "Split") or schema.outputs[min(slot, len(schema.outputs) - 1)].option == OPTIONAL


def _drop_graph_output(editor: CandidateEditor, name: str) -> None:
    remove_where(editor.proto.graph.output, lambda value: value.name == name)
    editor.discarded.add(name)
    if not editor.scopes[MAIN].outputs:
        raise Inapplicable


def _drop_result(editor: CandidateEditor, number: int, name: str) -> None:
    _, node = editor.find(number)
    slot = list(node.output).index(name)
    if node.op_type in ("If", "Split"):
        del node.output[slot]
        for _, branch in subgraphs(node):
            del branch.output[slot]
    else:
        node.output[slot] = ""
    while node.output and not node.output[-1]:
        del node.output[-1]
    if not node.output:
        raise Inapplicable
    editor.refit(number)
