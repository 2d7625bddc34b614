"""What holds for a graph's tensors whatever its inputs are. It takes onnxruntime, so it runs in the worker."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ..graph.operators import RANDOM, is_standard, schema_of
from ..graph.scopes import attribute, listed_initializers, subgraphs
from ..model import Model
from ..tensors import weights
from ..tensors.fills import Array
from ..tensors.values import is_dynamic, is_tensor, tensor_type
from .runtime import run_nodes

MOST_FOLDED_ELEMENTS, MOST_INFERENCE_ELEMENTS = 1 << 24, 64
# Dropout may be random, and folding the other two would take the quantization out of a model.
NEVER_CONSTANT = RANDOM | {"Dropout", "QuantizeLinear", "DequantizeLinear"}


@dataclass
class Facts:
    """Types and constants of the main graph. They rest on no sample, and on no declared shape but the inputs'."""

    types: dict[str, TypeProto] = field(default_factory=dict)
    stored: dict[str, TensorProto] = field(default_factory=dict)  # the constants that the model has as such
    computed: dict[str, Array] = field(default_factory=dict)  # and those that follow from them and from shapes

    @classmethod
    def of(cls, model: Model) -> "Facts":
        facts, graph = cls({value.name: value.type for value in model.proto.graph.input}), model.proto.graph
        # From IR 4 on, an initializer that is an input too is only a default.
        defaults = listed_initializers(graph) if model.proto.ir_version >= 4 else set()
        for tensor in graph.initializer:
            if tensor.name not in defaults:
                facts.store(tensor.name, tensor)
        declared = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            facts.learn(node, model)
            for name in node.output:
                if name not in facts.types and declared.get(name):
                    facts.types[name] = helper.make_tensor_type_proto(declared[name], None)
        return facts

    def copy(self) -> "Facts":
        return Facts(dict(self.types), dict(self.stored), dict(self.computed))

    def store(self, name: str, tensor: TensorProto) -> None:
        self.stored[name], self.types[name] = tensor, helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def is_constant(self, name: str) -> bool:
        return name in self.stored or name in self.computed

    def value(self, name: str) -> Array:
        return self.computed[name] if name in self.computed else weights.read(self.stored[name])

    def dims(self, name: str) -> list[int | None] | None:
        """A dynamic dimension is None, and so is the whole if the rank is unknown."""
        kind = self.types.get(name, TypeProto()).tensor_type
        return [None if is_dynamic(d) else d.dim_value for d in kind.shape.dim] if kind.HasField("shape") else None

    def shape(self, name: str) -> list[int] | None:
        dims = self.dims(name)
        return None if dims is None or None in dims else [size or 0 for size in dims]

    def learn(self, node: NodeProto, model: Model) -> None:
        """Add what follows from the next node, which is in the opsets of `model`."""
        operands = [name for name in node.input if name]
        if node.op_type == "Constant" and is_standard(node) and (found := attribute(node, "value")):
            self.store(node.output[0], found.t)
            return
        self._infer(node, model, operands)
        if not is_standard(node) or node.op_type in NEVER_CONSTANT or subgraphs(node):
            return
        known = {name: self.value(name) for name in operands} if all(map(self.is_constant, operands)) else None
        if node.op_type in ("Shape", "Size") and (shape := self.shape(operands[0])) is not None:
            start, end = attribute(node, "start"), attribute(node, "end")
            sizes = shape[start.i if start else None : end.i if end else None]
            self._set(node.output[0], np.array(sizes if node.op_type == "Shape" else math.prod(shape), np.int64))
        elif known is not None and all(math.prod(self.shape(n) or ()) <= MOST_FOLDED_ELEMENTS for n in node.output):
            with suppress(Exception):  # onnxruntime lacks the kernel, or the node is wrong
                results = run_nodes(model, [node], known, self.types)
                for name, value in results.items() if all(isinstance(v, np.ndarray) for v in results.values()) else ():
                    self._set(name, value)

    def _set(self, name: str, value: Array) -> None:
        self.computed[name], self.types[name] = value, tensor_type(value)

    def _infer(self, node: NodeProto, model: Model, operands: Sequence[str]) -> None:
        if (schema := schema_of(node, model.proto)) is None:
            return
        with suppress(Exception):
            types = {name: self.types[name] for name in operands} | {"": TypeProto()}
            small = [n for n in operands if math.prod(self.shape(n) or ()) <= MOST_INFERENCE_ELEMENTS]
            data = {n: numpy_helper.from_array(self.value(n), n) for n in small if self.is_constant(n)}
            opsets = list(model.proto.opset_import)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)
            self.types |= {name: k for name, k in found.items() if name and is_tensor(k) and k.tensor_type.elem_type}
