"""Put a local function's nodes in the place of its only call."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from onnx import GraphProto

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.scopes import call_key, function_key, node_id, nodes_within, remove_where
from .bodies import splice


def inline_functions(analysis: Analysis) -> Iterator[Edit]:
    """With several calls, inlining would add nodes. Other passes take those calls out first."""
    calls = Counter(map(call_key, analysis.model.nodes))
    local = set(map(function_key, analysis.model.proto.functions))
    for node in analysis.model.nodes:
        if call_key(node) in local and calls[call_key(node)] == 1:
            yield Edit(node_id(node), partial(_inline, number=node_id(node)))


def _inline(editor: CandidateEditor, number: int) -> None:
    _, call = editor.find(number)
    key = call_key(call)
    function = next(function for function in editor.proto.functions if function_key(function) == key)
    graph = GraphProto(node=function.node)
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in nodes_within(graph.node):
        remove_where(node.attribute, lambda attribute: attribute.ref_attr_name not in ("", *arguments))
        for attribute in (attribute for attribute in node.attribute if attribute.ref_attr_name):
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
    imported = {opset.domain for opset in editor.proto.opset_import}
    editor.proto.opset_import.extend(opset for opset in function.opset_import if opset.domain not in imported)
    bound = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    results = list(function.output)
    remove_where(editor.proto.functions, lambda function: function_key(function) == key)
    splice(editor, number, graph, bound, results)
