"""Models that tell whether a converter minds the inputs and outputs which a cut has made, and not the nodes."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from ..editor import Editor
from ..graph.scopes import ID_KEY
from ..model import Model
from ..tensors.values import is_tensor, tensor_type


def covered(part: Model, original: Model, avoid: Collection[str], constant: Collection[str]) -> Model:
    """`part` with extra nodes on each cut edge, so that its own nodes read and give inner tensors, as in `original`.

    What the cut made an input or an output is then float32. `avoid` has operators that the converter may fail on.
    An output that is `constant` is added to a new input, so that a converter can fold it as it would in the original.
    """
    editor, graph = Editor(part), original.proto.graph
    own, ours = {value.name for value in (*graph.input, *graph.output)}, editor.proto.graph
    operator, numbers = "Identity" if "Neg" in avoid else "Neg", itertools.count(max(original.ids, default=0) + 1)
    for value in [value for value in ours.input if value.name not in own and value.name in part.samples]:
        sample, kind = part.samples[value.name], value.type.tensor_type.elem_type
        if not (is_tensor(value.type) and sample.dtype.kind in "biuf"):
            continue
        inner, value.name, value.type.tensor_type.elem_type = value.name, editor.fresh_name(), TensorProto.FLOAT
        del editor.samples[inner]
        editor.samples[value.name] = np.asarray(sample.astype(np.float32) * (-1 if operator == "Neg" else 1))
        if kind != TensorProto.FLOAT:
            result, inner = inner, editor.fresh_name()
            ours.node.insert(0, _node("Cast", inner, result, next(numbers), to=kind))
        ours.node.insert(0, _node(operator, value.name, inner, next(numbers)))
    for value in [value for value in ours.output if value.name not in own and is_tensor(value.type)]:
        is_constant, inner, value.name = value.name in constant, value.name, editor.fresh_name()
        if value.type.tensor_type.elem_type != TensorProto.FLOAT:
            operand, inner, value.type.tensor_type.elem_type = inner, editor.fresh_name(), TensorProto.FLOAT
            ours.node.append(_node("Cast", operand, inner, next(numbers), to=TensorProto.FLOAT))
        ours.node.append(_node("Add" if is_constant else operator, inner, value.name, next(numbers)))
        if is_constant:
            zeros = np.zeros([dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim], np.float32)
            editor.add_input(addend := editor.fresh_name(), tensor_type(zeros), zeros)
            ours.node[-1].input.append(addend)
    return editor.model()


def handing_on(model: Model, values: Sequence[ValueInfoProto], samples: dict[str, object]) -> Model:
    """A model of Identity nodes on these `values`, which shares only its IR version and opsets with `model`."""
    editor = Editor(model)
    names = [editor.fresh_name() for _ in values]
    nodes = [_node("Identity", v.name, name, n) for n, (v, name) in enumerate(zip(values, names, strict=True))]
    outputs = [helper.make_value_info(name, value.type) for value, name in zip(values, names, strict=True)]
    graph = helper.make_graph(nodes, "g0", values, outputs)
    proto = helper.make_model(graph, ir_version=model.proto.ir_version, opset_imports=model.proto.opset_import)
    return Model(proto, samples, model.store, model.seed, paired=model.paired)


def _node(operator: str, operand: str, result: str, number: int, **attributes: int) -> NodeProto:
    node = helper.make_node(operator, [operand], [result])
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    node.metadata_props.add(key=ID_KEY, value=str(number))
    return node
