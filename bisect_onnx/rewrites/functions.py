"""Inline a model's functions."""

import onnx.inliner
from onnx import ModelProto, helper

from ..model.graph.scopes import ID_KEY, all_nodes, call_key, function_key, remove_where
from ..model.model import copy_of
from ..model.tensors.weights import Inapplicable
from .lineage import inherit_ids
from .rewriter import Rewriter
from .site import need


def inline_functions(rewriter: Rewriter) -> None:
    need(rewriter.proto.functions)
    old, local = rewriter.proto, set(map(function_key, rewriter.proto.functions))
    try:
        new = onnx.inliner.inline_local_functions(old)
        if any(call_key(node) in local for node in all_nodes(new)):  # these functions are in another opset
            new = _converted_and_inlined(rewriter)
    except Exception:
        raise Inapplicable from None
    if not all(node.metadata_props and node.metadata_props[-1].key == ID_KEY for node in all_nodes(new)):
        inherit_ids(new.graph, old.graph)
    imported = {opset.domain for opset in new.opset_import}
    inner = {opset.domain: opset for function in old.functions for opset in function.opset_import}
    new.opset_import.extend(opset for domain, opset in inner.items() if domain not in imported)
    rewriter.adopt(new, ())
    rewriter.drop_unused_imports()


def _converted_and_inlined(rewriter: Rewriter) -> ModelProto:
    """To convert a function, onnx wants a declared type for each operand and result of a call, initializers too."""
    proto = copy_of(rewriter.proto)
    declared = {value.name for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info)}
    added = {name: kind for name, kind in rewriter.facts.types.items() if name not in declared}
    proto.graph.value_info.extend(helper.make_value_info(name, kind) for name, kind in added.items())
    new = onnx.inliner.inline_local_functions(proto, convert_version=True)
    remove_where(new.graph.value_info, lambda value: value.name in added)
    return new
