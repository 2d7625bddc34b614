"""Drop what no computation needs. Even that is put to the oracle: a stale declaration can be the trigger."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from onnx import ModelProto, NodeProto

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit, batched
from ..model.files.render import SHARED_FROM, external_data
from ..model.graph.operators import is_standard
from ..model.graph.scopes import (
    ID_KEY,
    MAIN,
    all_nodes,
    all_tensors,
    call_key,
    function_key,
    initializer_names,
    listed_initializers,
    node_id,
    remove_where,
)
from ..model.leftovers import FREE_TEXT, UNKNOWN, notes, unsorted_scopes
from ..model.model import Model, copy_of
from ..model.tensors import weights


def tidy(analysis: Analysis) -> Iterator[Edit]:
    proto = analysis.model.proto
    for field in dict.fromkeys(field for _, field in notes(proto)):
        yield Edit(("note", field), partial(_drop_notes, field=field))
    for scope in analysis.topology.scopes.values():
        for name in (value.name for value in scope.body.value_info):
            yield Edit(("value_info", scope.id, name), batched(_drop_value_info, (scope.id, name)))
        sources = initializer_names(scope.graph) if scope.graph else set()
        for name in sorted(sources.union(scope.inputs if scope.id == MAIN else ()) - analysis.model.used):
            yield Edit(("unread", scope.id, name), partial(_drop_source, scope_id=scope.id, name=name))
    for scope_id in unsorted_scopes(proto):
        yield Edit(("order", scope_id), partial(_sort, scope_id=scope_id))
    yield from _model_wide(analysis)


def _model_wide(analysis: Analysis) -> Iterator[Edit]:
    proto = analysis.model.proto
    if _empty_fields(proto):
        yield Edit("empty fields", _drop_empty_fields)
    if set(map(function_key, proto.functions)) - set(map(call_key, analysis.model.nodes)):
        yield Edit("functions", _drop_uncalled_functions)
    imports = [*proto.opset_import, *(opset for function in proto.functions for opset in function.opset_import)]
    domains = {"", "ai.onnx", *(node.domain for node in analysis.model.nodes)}
    if any(opset.domain not in domains for opset in imports):
        yield Edit("opsets", _drop_unused_opsets)
    if proto.ir_version >= 4 and listed_initializers(proto.graph):
        yield Edit("listed initializers", _unlist_initializers)
    if (external := external_data(analysis.model)) and sum(held.length for held in external) <= SHARED_FROM:
        yield Edit("external data", _inline_external_data)


def without_free_text(model: Model) -> Model | None:
    """The model without its doc strings and metadata. None if it has none."""
    if not (fields := {field for _, field in notes(model.proto) if field in FREE_TEXT}):
        return None
    proto = copy_of(model.proto)
    for field in fields:
        _clear(proto, field)
    return replace(model, proto=proto)


def _drop_notes(editor: CandidateEditor, field: str) -> None:
    if field == UNKNOWN:
        editor.proto.DiscardUnknownFields()
    else:
        _clear(editor.proto, field)


def _clear(proto: ModelProto, field: str) -> None:
    for owner in [owner for owner, found in notes(proto) if found == field]:
        if isinstance(owner, NodeProto) and field == "metadata_props":
            remove_where(owner.metadata_props, lambda entry: entry.key != ID_KEY)
        else:
            owner.ClearField(field)


def _empty_fields(proto: ModelProto) -> list[str]:
    return [field.name for field, value in proto.ListFields() if isinstance(value, str | int) and not value]


def _drop_empty_fields(editor: CandidateEditor) -> None:
    for name in _empty_fields(editor.proto):
        editor.proto.ClearField(name)


def _drop_value_info(editor: CandidateEditor, keys: list[tuple[str, str]]) -> None:
    unwanted = set(keys)
    for scope in editor.scopes.values():
        remove_where(scope.body.value_info, lambda value: (scope.id, value.name) in unwanted)  # noqa: B023


def _drop_source(editor: CandidateEditor, scope_id: str, name: str) -> None:
    graph = editor.scopes[scope_id].graph
    assert graph
    remove_where(graph.initializer, lambda tensor: tensor.name == name)
    remove_where(graph.sparse_initializer, lambda sparse: sparse.values.name == name)
    remove_where(graph.input, lambda value: value.name == name)


def _sort(editor: CandidateEditor, scope_id: str) -> None:
    topology = editor.base.topology
    position = {number: index for index, number in enumerate(topology.order(topology.scopes[scope_id]))}
    editor.scopes[scope_id].body.node.sort(key=lambda node: position[node_id(node)])


def _drop_uncalled_functions(editor: CandidateEditor) -> None:
    called = set(map(call_key, all_nodes(editor.proto)))
    remove_where(editor.proto.functions, lambda function: function_key(function) not in called)


def _drop_unused_opsets(editor: CandidateEditor) -> None:
    domains = {"", "ai.onnx", *(node.domain for node in all_nodes(editor.proto) if not is_standard(node))}
    remove_where(editor.proto.opset_import, lambda opset: opset.domain not in domains)
    for function in editor.proto.functions:
        remove_where(function.opset_import, lambda opset: opset.domain not in domains)


def _unlist_initializers(editor: CandidateEditor) -> None:
    constant = initializer_names(editor.proto.graph)
    remove_where(editor.proto.graph.input, lambda value: value.name in constant)


def _inline_external_data(editor: CandidateEditor) -> None:
    for tensor in all_tensors(editor.proto):
        if (held := weights.reference(tensor)) and held.external:
            weights.restore(tensor)
            weights.hold(tensor, editor.store, editor.seed)
