"""Variations that leave a model's computation as it is: its versions, names, declarations, outputs and storage."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, OperatorSetIdProto, helper, numpy_helper

from ..model.analysis import Analysis
from ..model.differences import is_wrong
from ..model.editing.edits import CandidateEditor, Edit
from ..model.files.render import SHARED_FROM, external_data
from ..model.graph.operators import is_standard, schema_of
from ..model.graph.scopes import MAIN, all_nodes, all_tensors, attribute, remove_where
from ..model.tensors import weights
from .dynamic import freeze_dimensions
from .variations import Scale, Trait, Variation

OLDEST_OPSET, OLDEST_IR = 7, 4  # earlier ones have other rules for broadcasting, and for initializers
MOST_INNER = 2  # tensors that are tried as outputs
AS_OUTPUTS = "each inner tensor as an output"


def unusual_forms(analysis: Analysis) -> Iterator[Variation]:
    """Take away what most models lack. Where the reduction could not drop it, it is likely to be the cause."""
    model, graph = analysis.model, analysis.model.proto.graph
    if model.dynamic_dims:
        trait = Trait("form", "dynamic dimensions", "dynamic dimensions", "dynamic dimensions")
        yield Variation(trait, "fixed sizes", _freeze, covers=["declaration"])
    for value in graph.value_info:
        kind = "a wrong value_info" if is_wrong(value, analysis) else "a value_info"
        trait = Trait("form", f"{kind} for {value.name}", f"the value_info of {value.name}", kind)
        apply = partial(_drop_declared, field="value_info", name=value.name)
        yield Variation(trait, "no value_info", apply, {("declaration", (MAIN, value.name)): ""})
    if not all(node.name for node in model.nodes):
        trait = Trait("form", "nodes without names", "the names of the nodes", "nodes without names")
        yield Variation(trait, "a name for each node", _name_nodes, covers=["name"])
    for name in (value.name for value in graph.output if len(graph.output) > 1):
        if analysis.topology.readers((MAIN, name)):
            trait = Trait(
                "form", f"{name} as an output", f"whether {name} is an output", "an output that a node also reads"
            )
            apply = partial(_drop_declared, field="output", name=name)
            yield Variation(trait, "an inner tensor only", apply, covers=["outputs"])
    if 0 < sum(held.length for held in external_data(model)) <= SHARED_FROM:
        trait = Trait("form", "external data", "where the weights are stored", "external data")
        yield Variation(trait, "weights inside the model's file", _store_inline, covers=["storage"])


def usual_forms(analysis: Analysis) -> Iterator[Variation]:
    """Add what the model lacks."""
    model, graph = analysis.model, analysis.model.proto.graph
    inner, declared = _inner_tensors(analysis), {value.name for value in graph.value_info}
    for name in list(inner)[:MOST_INNER]:
        trait = Trait("form", f"{name} as an inner tensor", f"whether the result of {inner[name]} is an output too")
        yield Variation(trait, "an output too", partial(_declare, field="output", names=[name]), covers=["outputs"])
    if bare := [name for name in inner if name not in declared]:
        # Most models lack value_info. That is unusual only where ONNX has no definition to infer the type from.
        opaque = (node for node in graph.node if set(node.output) & set(bare) and not schema_of(node, model.proto))
        cause = next((f"a {node.op_type} whose result has no value_info" for node in opaque), "")
        trait = Trait("form", "inner tensors without value_info", "whether inner tensors have value_info", cause)
        apply = partial(_declare, field="value_info", names=bare)
        yield Variation(trait, "a value_info for each", apply, {("declaration", (MAIN, name)): "" for name in bare})
    yield from _ir_version(model.proto)
    if all(node.name for node in model.nodes):
        trait = Trait("form", "nodes with names", "whether the nodes have names")
        yield Variation(trait, "nodes without names", _unname_nodes, covers=["name"])
    if not external_data(model):
        trait = Trait("form", "weights inside the model's file", "whether the weights are external data")
        yield Variation(trait, "external data", _store_outside, covers=["storage"])


def common_cures(analysis: Analysis) -> dict[str, Edit]:
    """Changes that keep a model's results, and often get it past a converter. Only those that change this model."""
    model, graph = analysis.model, analysis.model.proto.graph
    inner, declared = list(_inner_tensors(analysis)), {value.name for value in graph.value_info}
    cures: dict[str, Callable[[CandidateEditor], None]] = {}
    if bare := [name for name in inner if name not in declared]:
        cures["a value_info for each inner tensor"] = partial(_declare, field="value_info", names=bare)
    if inner:
        cures[AS_OUTPUTS] = partial(_declare, field="output", names=inner)
    if any(_unset_defaults(node, model.proto) for node in model.nodes):
        cures["the defaults written out"] = _write_defaults
    return {name: Edit(name, apply) for name, apply in cures.items()}


def _inner_tensors(analysis: Analysis) -> dict[str, str]:
    """Each with the operator that gives it."""
    graph = analysis.model.proto.graph
    outputs = {value.name for value in graph.output}
    results = {name: node.op_type for node in graph.node if node.op_type != "Constant" for name in node.output}
    return {
        name: made for name, made in results.items() if name not in outputs and (MAIN, name) in analysis.trace.facts
    }


def _unset_defaults(node: NodeProto, proto: ModelProto) -> list[AttributeProto]:
    formals = schema.attributes if (schema := schema_of(node, proto)) else {}
    return [
        formal.default_value
        for name, formal in sorted(formals.items())
        if formal.default_value.name and not attribute(node, name)
    ]


def _write_defaults(editor: CandidateEditor) -> None:
    for node in all_nodes(editor.proto):
        node.attribute.extend(_unset_defaults(node, editor.proto))


def _freeze(editor: CandidateEditor) -> None:
    for edit in freeze_dimensions(editor.base):
        edit.apply(editor)


def _drop_declared(editor: CandidateEditor, field: str, name: str) -> None:
    remove_where(getattr(editor.proto.graph, field), lambda value: value.name == name)


def _declare(editor: CandidateEditor, field: str, names: list[str]) -> None:
    for name in names:
        kind = editor.base.trace.declared((MAIN, name), (MAIN, name) in editor.base.topology.varying)
        getattr(editor.proto.graph, field).append(helper.make_value_info(name, kind))


def _name_nodes(editor: CandidateEditor) -> None:
    nodes = list(all_nodes(editor.proto))
    taken = {node.name for node in nodes}
    free = (name for index in range(len(nodes)) if (name := f"n{index}") not in taken)
    for node in nodes:
        node.name = node.name or next(free)


def _unname_nodes(editor: CandidateEditor) -> None:
    for node in all_nodes(editor.proto):
        node.ClearField("name")


def _store_inline(editor: CandidateEditor) -> None:
    for tensor in all_tensors(editor.proto):
        weights.restore(tensor)


def _store_outside(editor: CandidateEditor) -> None:
    """Shapes and axes stay inside, where shape inference can read them."""
    for tensor in editor.proto.graph.initializer:
        if (key := (MAIN, tensor.name)) in editor.base.data_sources and (array := editor.read(key)).size:
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
            weights.hold(tensor, editor.store, editor.seed, external=bool(tensor.raw_data))


def _ir_version(proto: ModelProto) -> Iterator[Variation]:
    """The version that came with the model's opset, or else the next."""
    own, least = proto.ir_version, OLDEST_IR
    with suppress(ValueError):
        least = max(least, helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    other = own + 1 if own == least else least

    def apply(editor: CandidateEditor) -> None:
        editor.proto.ir_version = other

    if other <= onnx.IR_VERSION:
        trait = Trait("opset", f"IR version {own}", "the IR version")
        yield Variation(trait, f"IR version {other}", apply, {("version", "IR"): str(other)})


def _standard_imports(proto: ModelProto) -> list[OperatorSetIdProto]:
    imports = [*proto.opset_import, *(opset for function in proto.functions for opset in function.opset_import)]
    return [opset for opset in imports if opset.domain in ("", "ai.onnx")]


def opsets(analysis: Analysis) -> Iterator[tuple[Scale, list[int]]]:
    """The scale goes back to an operator's earlier definition. With it comes the opset of the next one, if any."""
    proto = analysis.model.proto
    schemas = [schema for node in analysis.model.nodes if is_standard(node) and (schema := schema_of(node, proto))]
    if not schemas:
        return
    own = _standard_imports(proto)[0].version
    trait = Trait("opset", f"opset {own}", "the opset", level=own)

    def at(version: int) -> Variation:
        def apply(editor: CandidateEditor) -> None:
            for opset in _standard_imports(editor.proto):
                opset.version = version

        return Variation(
            trait, f"opset {version}", apply, {("version", "opset"): ""}, level=version, keeps_results=True
        )

    since = max(schema.since_version for schema in schemas)
    later = range(own + 1, onnx.defs.onnx_opset_version() + 1)
    newer = [v for v in later if any(onnx.defs.get_schema(s.name, v).since_version == v for s in schemas)]
    yield Scale(own, [v for v in (since - 1, since, own - 1) if OLDEST_OPSET <= v < own], at), newer[:1]
