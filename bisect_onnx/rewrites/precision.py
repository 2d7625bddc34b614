"""Compute a model that has half precision in float32."""

import numpy as np
from onnx import TensorProto, helper

from ..model.graph.operators import HALVES
from ..model.graph.scopes import all_tensors, attribute, fed_inputs, listed_initializers, remove_where, subgraphs
from ..model.tensors import weights
from .rewriter import Rewriter
from .site import need


def to_float32(rewriter: Rewriter, with_casts: bool = True) -> None:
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
