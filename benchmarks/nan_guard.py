"""Cut the guard against NaN after a Softmax out of a model and out of its changed form, by its tensors' names."""

import numpy as np
import onnx
from onnx import TensorProto, helper


def cut_out(original, changed):
    """The old guard, the new one, and inputs that need it. None if the changed model has no such part.

    A cure may compute the guard from the Softmax's operand, so the part starts there if it must.
    """
    old, new = onnx.shape_inference.infer_shapes(onnx.load(original)), onnx.load(changed)
    test = next(node for node in old.graph.node if node.op_type == "IsNaN")
    softmax = next(node for node in old.graph.node if test.input[0] in node.output)
    end = next(node for node in old.graph.node if test.output[0] in node.input).output[0]
    declared = next(value for value in old.graph.value_info if value.name == end)
    shape = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    weights, scores = np.random.default_rng(7).random((2, *shape), np.float32)
    weights[..., ::3], scores[..., 0, :] = np.nan, -np.inf  # a row that is masked whole gives NaN
    for start, values in ((softmax.output[0], weights), (softmax.input[0], scores)):
        if part := between(new, start, end, shape):
            return between(old, start, end, shape), part, {start: values}
    return None


def between(model, start, end, shape):
    """None unless `end` follows from `start` and constants alone."""
    nodes, needed = [], {end}
    for node in reversed(model.graph.node):
        if (needed - {start}).intersection(node.output):
            nodes.insert(0, node)
            needed.update(filter(None, node.input))
    constants = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    if needed - {name for node in nodes for name in node.output} - {tensor.name for tensor in constants} != {start}:
        return None
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in (start, end))
    graph = helper.make_graph(nodes, "guard", *ends, constants)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
