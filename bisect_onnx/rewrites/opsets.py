"""Move a model to another opset or IR version."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto, helper, numpy_helper, version_converter
from onnx.defs import OpSchema

from ..model.graph.operators import is_standard, schema_of
from ..model.graph.scopes import attribute, listed_initializers, remove_where, subgraphs
from ..model.tensors.weights import Inapplicable
from .change import Steps
from .functions import inline_functions
from .rewriter import Rewriter, opset_of
from .rule import Rule
from .site import Site, need

MOST_SETTING_ELEMENTS = 64
# The opset from which the same spelling means something else.
NEW_MEANINGS = {"DFT": 20, "GroupNormalization": 21, "Resize": 11, "RoiAlign": 16, "Scan": 9}
SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")  # before opset 13 they work on all axes from `axis` on


def newest_opset(ir_version: int) -> int:
    return max(row[2] for row in helper.VERSION_TABLE if row[1] <= ir_version)


def unlist_initializers(rewriter: Rewriter) -> None:
    listed = listed_initializers(rewriter.graph)
    remove_where(rewriter.graph.input, lambda value: value.name in listed)
    rewriter.proto.ir_version = max(4, rewriter.proto.ir_version)


def set_ir_version(version: int, newest: int, rules: Sequence[Rule], rewriter: Rewriter) -> None:
    need(version >= 8 or not rewriter.proto.functions)
    if opset_of(rewriter.proto) > newest:
        set_opset(newest, rules, rewriter)
    need(version >= _least_ir_version(rewriter))
    rewriter.proto.ir_version = version


def _least_ir_version(rewriter: Rewriter) -> int:
    return helper.find_min_ir_version_for(rewriter.proto.opset_import, ignore_unknown=True)


def set_opset(target: int, rules: Sequence[Rule], rewriter: Rewriter) -> None:
    """Convert node by node, so that names and notes stay, and `rules` can replace a node that onnx cannot convert."""
    if not rewriter.proto.functions:
        _convert_nodes(target, rules, rewriter)
        return
    steps = Steps(rewriter)
    steps.take(inline_functions)
    steps.take(partial(_convert_nodes, target, rules))
    steps.finish()


def _convert_nodes(target: int, rules: Sequence[Rule], rewriter: Rewriter) -> None:
    need(not rewriter.proto.functions)
    for opset in rewriter.proto.opset_import:
        opset.version = target if opset.domain in ("", "ai.onnx") else opset.version
    rewriter.drop_unused_imports()
    if rewriter.proto.ir_version < 4:
        unlist_initializers(rewriter)
    rewriter.proto.ir_version = max(rewriter.proto.ir_version, _least_ir_version(rewriter))
    ways = (Rule(_converted, ()), Rule(_respelled, ()), *rules)
    for node in rewriter.visit(set(rewriter.source.ids)):
        old, new = schema_of(node, rewriter.source.proto), schema_of(node, rewriter.proto)
        if not (is_standard(node) and old) or (new and old.since_version == new.since_version):
            continue
        if node.op_type == "Constant" and attribute(node, "value") and target >= 9:
            continue
        if subgraphs(node):  # later versions of these only take more types
            need(new and not _has_another_meaning(Site(rewriter, node)))
            continue
        for way in (way for way in ways if way.fits(node)):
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
    results = [name for name in g.node.output if name in g.facts.types]
    need(results and all(name in g.facts.types for name in operands))
    small = [n for n in operands if g.facts.is_constant(n) and g.facts.elements(n) <= MOST_SETTING_ELEMENTS]
    declared = {name: helper.make_value_info(name, g.facts.types[name]) for name in (*operands, *results)}
    inputs = [declared[name] for name in operands if name not in small]
    graph = helper.make_graph(
        [g.node],
        "node",
        inputs,
        [declared[name] for name in results],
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
        need(node.op_type != g.op or _has_its_modes(node, g.schema, g.schema_for(node)))
    return [names[name] for name in g.node.output]


def _respelled(g: Site) -> list[str]:
    """The node as it is, where the target opset takes that spelling and means the same by it."""
    old, new = g.schema, g.schema_for(g.node)
    if old is None or _has_another_meaning(g):
        raise Inapplicable
    changes: dict[str, Any] = {}
    for name in old.attributes:
        if name not in new.attributes:
            need(_has_no_effect(g, name, old))
            changes[name] = None
        elif name not in g.attributes and old.attributes[name].default_value != new.attributes[name].default_value:
            changes[name] = g.get(name)
    if g.op in SOFTMAXES and g.opset < 11:
        changes["axis"] = g.get("axis") % g.rank(g.x)
    inputs = list(g.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    need([formal.name for formal in old.inputs[: len(inputs)]] == [formal.name for formal in new.inputs[: len(inputs)]])
    results = g.again(*inputs, **changes)
    need(_has_its_modes(g.nodes[-1], old, new))
    if all(name in g.facts.types for name in inputs if name):
        try:
            types = {name: g.facts.types.get(name, onnx.TypeProto()) for name in ("", *inputs)}
            opsets = list(g.rewriter.proto.opset_import)
            onnx.shape_inference.infer_node_outputs(new, g.nodes[-1], types, None, None, opsets)
        except Exception:  # the target opset lacks a type, or wants another attribute
            raise Inapplicable from None
    return results


def _has_another_meaning(g: Site) -> bool:
    low, high = sorted((g.opset, opset_of(g.rewriter.source.proto)))
    if g.op in SOFTMAXES:
        return low < 13 <= high and (g.get("axis") + 1) % g.rank(g.x) != 0
    if g.opset < 11 and min(g.attributes.get("axes") or [g.attributes.get("axis", 0)]) < 0:
        return True
    if g.op == "GridSample" and g.opset < 20 and g.rank(g.x) != 4:
        return True
    return low < NEW_MEANINGS.get(g.op, 0) <= high


def _has_no_effect(g: Site, name: str, schema: OpSchema) -> bool:
    """Whether the node does the same without this attribute."""
    if name not in g.attributes:
        return True
    if name == "allowzero" and g.get(name):
        return 0 not in (g.value(g.inputs[1]) if g.facts.is_constant(g.inputs[1]) else g.shape(g.y))
    if name == "num_outputs":
        return bool(g.size(g.x, g.get("axis")) % g.get(name) == 0)
    if name == "dilations":
        return set(g.get(name)) == {1}
    default = schema.attributes[name].default_value
    return bool(default.type) and helper.get_attribute_value(default) == g.attributes[name]


def _has_its_modes(node: NodeProto, old: OpSchema | None, new: OpSchema) -> bool:
    """Whether the target opset knows the node's modes. Schemas name them only in their text."""

    def mentions(schema: OpSchema, found: AttributeProto) -> bool:
        text = schema.attributes[found.name].description if found.name in schema.attributes else ""
        return bool(re.search(rf"\b{re.escape(found.s.decode())}\b", text))

    modes = [found for found in node.attribute if found.type == AttributeProto.STRING and found.s]
    return old is None or all(mentions(new, found) for found in modes if mentions(old, found))
