"""Find the float tensors that hold whole numbers whatever the inputs, such as masks, counts and indices."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import GraphProto, TensorProto, numpy_helper

from ..graph.operators import FLOATS, SELECTIONS, is_standard
from ..graph.scopes import attribute

TO_WHOLE = {"Ceil", "Floor", "Round", "Sign"}
KEEP_WHOLE = SELECTIONS | {"Abs", "Neg", "Add", "Sub", "Mul", "MatMul", "ReduceSum", "CumSum"}
MOST_ELEMENTS = 1 << 20  # of a constant that is read


def whole_numbers(graph: GraphProto, types: Mapping[str, int], folder: Path) -> set[str]:
    """`types` are the element types that are known, and `folder` has the external data."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    found: set[str] = set()

    def is_whole(name: str) -> bool:
        if name in stored:
            return _has_whole_numbers(stored[name], folder)
        return name in found or types.get(name) not in (*FLOATS, TensorProto.UNDEFINED, None)

    for node in filter(is_standard, graph.node):
        if node.op_type == "Constant" and (value := attribute(node, "value")):
            stored[node.output[0]] = value.t
        elif node.op_type in TO_WHOLE | KEEP_WHOLE:
            operands = sorted(filter(None, node.input), key=stored.__contains__)  # so most weights are never read
            if node.op_type in TO_WHOLE or all(map(is_whole, operands)):
                found.update(node.output)
    return found


def _has_whole_numbers(tensor: TensorProto, folder: Path) -> bool:
    if tensor.data_type not in FLOATS:
        return True
    if np.prod(tensor.dims) > MOST_ELEMENTS:
        return False
    values = numpy_helper.to_array(tensor, str(folder)).astype(np.float64)
    return bool(np.array_equal(values, np.floor(values)))
