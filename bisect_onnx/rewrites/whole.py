"""Changes to the whole model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, TensorProto, helper, numpy_helper, version_converter

from ..model.files.render import external_data
from ..model.graph.operators import HALVES, is_standard, schema_of
from ..model.graph.scopes import (
    ID_KEY,
    all_nodes,
    all_tensors,
    attribute,
    fed_inputs,
    listed_initializers,
    nodes_within,
    remove_where,
    subgraphs,
)
from ..model.model import Model
from ..model.running.facts import Facts
from ..model.tensors import weights
from ..model.tensors.values import is_tensor, tensor_type
from ..model.tensors.weights import Inapplicable
from .rewriter import Rewriter, opset_of
from .rule import Rule
from .site import Site, need
from .spellings import fold

OLDER_OPSETS, NEWER_OPSETS, OLDER_IR_VERSIONS = (17, 13, 12, 11), (11, 13, 17), (9, 8, 7)
MOST_SETTING_ELEMENTS = 64


@dataclass(frozen=True)
class WholeChange:
    name: str
    summary: str
    body: Callable[[Rewriter], None]
    caveat: str = ""
    alters = False


def whole_changes(model: Model, rules: Sequence[Rule]) -> Iterator[WholeChange]:
    """The changes to try, the smallest first. `rules` stand in for the operators that another opset lacks."""
    opset, version = opset_of(model.proto), model.proto.ir_version
    yield WholeChange("pair-data", "Keep the external data in <model>.data.", _pair_data)
    yield WholeChange("declare-types", "Declare the types and shapes that inference finds.", _declare_types)
    yield WholeChange("drop-declarations", "Drop the declared shapes of inner tensors.", _drop_declarations)
    yield WholeChange("name-nodes", "Give each node a name of its own.", _name_nodes)
    yield WholeChange("store-constants", "Store the values of Constant nodes as initializers.", _store_constants)
    if version < 4:
        yield WholeChange("ir-version", "Use IR version 4, and list no initializer as an input.", _unlist)
    older_versions = [number for number in OLDER_IR_VERSIONS if number < version]
    yield from (_older_ir_version(older, opset, rules) for older in older_versions if _newest_opset(older) >= opset)
    yield WholeChange("inline-functions", "Inline the model's functions.", _inline)
    yield WholeChange("fold-constants", "Store all that follows from constants and static shapes.", _fold)
    targets = [n for n in (opset - 1, *OLDER_OPSETS) if 9 <= n < opset] + [n for n in NEWER_OPSETS if n > opset > 0]
    for target in dict.fromkeys(targets):
        yield WholeChange("opset", f"Use opset {target}.", partial(_set_opset, target, rules))
    yield from (_older_ir_version(older, opset, rules) for older in older_versions if _newest_opset(older) < opset)
    yield WholeChange("float32", "Compute in float32, between casts at the inputs and outputs.", _to_float32)
    caveat = "The inputs and outputs that had half precision are float32 now."
    yield WholeChange("float32-interface", "Use float32 throughout.", partial(_to_float32, with_casts=False), caveat)
    if version >= 4:
        caveat = "The initializers that were inputs too can no longer be fed."
        yield WholeChange("unlist-initializers", "List no initializer as an input.", _unlist, caveat)
    if model.dynamic_dims:
        arrays = {name: value for name, value in model.samples.items() if isinstance(value, np.ndarray)}
        shapes = ", ".join(f"{name}:{'x'.join(map(str, value.shape))}" for name, value in arrays.items())
        caveat = f"The input shapes are frozen to {shapes}. Choose others with --input-shape."
        yield WholeChange(
            "static-shapes", "Freeze the input shapes, and store what follows from them.", _freeze, caveat
        )


def _newest_opset(ir_version: int) -> int:
    return max(row[2] for row in helper.VERSION_TABLE if row[1] <= ir_version)


def _older_ir_version(version: int, opset: int, rules: Sequence[Rule]) -> WholeChange:
    newest = _newest_opset(version)
    summary = f"Use IR version {version}" + (f", and its newest opset, {newest}." if newest < opset else ".")
    return WholeChange("ir-version", summary, partial(_set_ir_version, version, newest, rules))


def _pair_data(rewriter: Rewriter) -> None:
    need(external_data(rewriter.model()) and not rewriter.paired)
    rewriter.paired = True


def _declare_types(rewriter: Rewriter) -> None:
    graph, facts = rewriter.graph, rewriter.facts
    returned = {value.name for value in graph.output}
    known = [name for node in graph.node for name in node.output if facts.dims(name) is not None]
    remove_where(graph.value_info, lambda value: value.name in known)
    graph.value_info.extend(helper.make_value_info(name, facts.types[name]) for name in known if name not in returned)
    _declare_outputs(rewriter)


def _declare_outputs(rewriter: Rewriter) -> None:
    for value in rewriter.graph.output:
        if rewriter.facts.shape(value.name) is not None:
            value.type.CopyFrom(rewriter.facts.types[value.name])


def _drop_declarations(rewriter: Rewriter) -> None:
    rewriter.graph.ClearField("value_info")


def _name_nodes(rewriter: Rewriter) -> None:
    taken = {""}
    for node in all_nodes(rewriter.proto):
        if node.name in taken:
            node.name = rewriter.fresh_name(f"{node.name or node.op_type}_")
        taken.add(node.name)


def _store_constants(rewriter: Rewriter) -> None:
    for node in rewriter.source.proto.graph.node:
        if node.op_type == "Constant" and node.output[0] not in rewriter.returned:
            with suppress(Inapplicable):
                fold.apply(Site(rewriter, node))


def _unlist(rewriter: Rewriter) -> None:
    listed = listed_initializers(rewriter.graph)
    remove_where(rewriter.graph.input, lambda value: value.name in listed)
    rewriter.proto.ir_version = max(4, rewriter.proto.ir_version)


def _set_ir_version(version: int, newest_opset: int, rules: Sequence[Rule], rewriter: Rewriter) -> None:
    need(version >= 8 or not rewriter.proto.functions)
    if opset_of(rewriter.proto) > newest_opset:
        _set_opset(newest_opset, rules, rewriter)
    need(version >= _least_ir_version(rewriter))
    rewriter.proto.ir_version = version


def _least_ir_version(rewriter: Rewriter) -> int:
    return helper.find_min_ir_version_for(rewriter.proto.opset_import, ignore_unknown=True)


def _inline(rewriter: Rewriter) -> None:
    need(rewriter.proto.functions)
    rewriter.proto.CopyFrom(onnx.inliner.inline_local_functions(rewriter.proto))
    need(all(node.metadata_props and node.metadata_props[-1].key == ID_KEY for node in all_nodes(rewriter.proto)))


def _fold(rewriter: Rewriter) -> None:
    for node in rewriter.source.proto.graph.node:
        if node.op_type != "Constant" and node.output and all(map(rewriter.facts.is_constant, node.output)):
            fold.apply(Site(rewriter, node))


def _freeze(rewriter: Rewriter) -> None:
    for value in fed_inputs(rewriter.graph):
        if is_tensor(value.type):
            value.type.CopyFrom(tensor_type(rewriter.samples[value.name]))
    rewriter.graph.ClearField("value_info")
    rewriter.facts = Facts.of(rewriter.model())
    _declare_outputs(rewriter)
    _fold(rewriter)


def _to_float32(rewriter: Rewriter, with_casts: bool = True) -> None:
    graph, nodes = rewriter.graph, list(rewriter.graph.node)
    need(nodes and not rewriter.proto.functions and not any(map(subgraphs, nodes)))
    tensors = [tensor for tensor in all_tensors(rewriter.proto) if tensor.data_type in HALVES]
    ends = [v for v in (*fed_inputs(graph), *graph.output) if v.type.tensor_type.elem_type in HALVES]
    need(ends or (tensors and with_casts))
    for tensor in tensors:
        weights.write(tensor, weights.read(tensor).astype(np.float32), rewriter.store, rewriter.seed)
    for value in (*graph.value_info, *(v for v in graph.input if v.name in listed_initializers(graph))):
        if value.type.tensor_type.elem_type in HALVES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    if not with_casts:
        for value in ends:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
        fed = [value.name for value in ends if value.name in rewriter.samples]
        rewriter.samples |= {name: rewriter.samples[name].astype(np.float32) for name in fed}
        ends = []
    inner = {value.name: rewriter.fresh_name(f"{value.name}_float32_") for value in ends}
    remove_where(graph.value_info, lambda value: value.name in inner)
    for node in nodes:
        node.input[:], node.output[:] = ([inner.get(name, name) for name in side] for side in (node.input, node.output))
        for found in (attribute(node, "to"), attribute(node, "dtype")):
            if found and found.i in HALVES:
                found.i = TensorProto.FLOAT
    for value in ends:
        is_input, name = value in graph.input, value.name
        names = ([name], [inner[name]]) if is_input else ([inner[name]], [name])
        to = TensorProto.FLOAT if is_input else value.type.tensor_type.elem_type
        cast = helper.make_node("Cast", *names, rewriter.fresh_name(f"{name}_Cast_"), to=to)
        cast.metadata_props.append(nodes[0 if is_input else -1].metadata_props[-1])
        graph.node.insert(0 if is_input else len(graph.node), cast)


def _set_opset(target: int, rules: Sequence[Rule], rewriter: Rewriter) -> None:
    """Convert node by node, so that names and notes stay, and `rules` can replace a node that onnx cannot convert."""
    need(not rewriter.proto.functions)
    for opset in rewriter.proto.opset_import:
        opset.version = target if opset.domain in ("", "ai.onnx") else opset.version
    if rewriter.proto.ir_version < 4:
        _unlist(rewriter)
    rewriter.proto.ir_version = max(rewriter.proto.ir_version, _least_ir_version(rewriter))

    def is_as_it_was(node: NodeProto) -> bool:
        old, new = schema_of(node, rewriter.source.proto), schema_of(node, rewriter.proto)
        return not (is_standard(node) and old) or bool(old and new and old.since_version == new.since_version)

    for node in rewriter.source.proto.graph.node:
        if all(map(is_as_it_was, nodes_within([node]))):
            continue
        for way in (Rule(_converted, ()), *rules):
            with suppress(Inapplicable):
                way.apply(Site(rewriter, node))
                break
        else:
            raise Inapplicable


def _converted(g: Site) -> list[str]:
    """The node in the target opset, as onnx's version converter writes it."""
    if g.op == "Constant":
        return [g.constant(g.value(g.y), g.dtype(g.y))]
    operands = [name for name in dict.fromkeys(g.inputs) if name]
    results = [name for name in g.node.output if name][:1]
    need(results and all(name in g.facts.types for name in (*operands, *results)))
    small = [n for n in operands if g.facts.is_constant(n) and g.value(n).size <= MOST_SETTING_ELEMENTS]
    declared = {name: helper.make_value_info(name, g.facts.types[name]) for name in (*operands, *results)}
    inputs = [declared[name] for name in operands if name not in small]
    graph = helper.make_graph(
        [g.node],
        "node",
        inputs,
        [declared[results[0]]],
        [numpy_helper.from_array(g.value(name), name) for name in small],
    )
    opsets = [helper.make_opsetid("", opset_of(g.rewriter.source.proto))]
    try:
        graph = version_converter.convert_version(helper.make_model(graph, opset_imports=opsets), g.opset).graph
    except Exception:
        raise Inapplicable from None
    names = {name: name for name in ("", *operands)}
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        names[tensor.name] = names.get(tensor.name) or g.constant(array, array.dtype)
    for node in graph.node:
        node.input[:] = [names[name] for name in node.input]
        names |= {name: g.rewriter.fresh_name(f"{g.y}_{node.op_type}_") for name in node.output if name}
        node.output[:] = [names[name] for name in node.output]
        g.add(node, fold=node.op_type == "Constant")
    return [names[name] for name in g.node.output]
