"""What holds for a graph's tensors whatever its inputs are. It takes onnxruntime, so it runs in the worker."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ..graph.operators import RANDOM, is_standard, schema_of
from ..graph.scopes import attribute, listed_initializers, subgraphs
from ..model import Model
from ..tensors.fills import Array
from ..tensors.values import dtype_of, is_dynamic, is_tensor, tensor_type
from .bodies import result_types
from .probing import is_refused, probed_types
from .recipes import Constant, Recipe, value_of
from .runtime import run_nodes

MOST_KEPT_ELEMENTS, MOST_INFERENCE_ELEMENTS = 1 << 12, 64
# A constant may be larger than the first of these only if its operands are as large.
MOST_FOLDED_ELEMENTS, MOST_WEIGHT_ELEMENTS = 1 << 24, 1 << 26
CONTROL_FLOW = ("If", "Loop", "Scan")
PLAIN_VALUES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}
# Dropout may be random, and folding the other two would take the quantization out of a model.
NEVER_CONSTANT = RANDOM | {"Dropout", "QuantizeLinear", "DequantizeLinear"}


@dataclass
class Facts:
    """Types and constants of the main graph. They rest on no sample, and on no declared shape but the inputs'."""

    types: dict[str, TypeProto] = field(default_factory=dict)
    stored: dict[str, TensorProto] = field(default_factory=dict)  # the constants that the model has as such
    # Those that follow from them and from shapes. A large one is computed whenever `value` asks for it.
    computed: dict[str, Array | Recipe] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> "Facts":
        facts, graph = cls({value.name: value.type for value in model.proto.graph.input}), model.proto.graph
        # From IR 4 on, an initializer that is an input too is only a default.
        defaults = listed_initializers(graph) if model.proto.ir_version >= 4 else set()
        for tensor in graph.initializer:
            if tensor.name not in defaults:
                facts.store(tensor.name, tensor)
        facts.learn_all(graph, model)
        return facts

    def copy(self) -> "Facts":
        return Facts(dict(self.types), dict(self.stored), dict(self.computed))

    def store(self, name: str, tensor: TensorProto) -> None:
        self.stored[name], self.types[name] = tensor, helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def is_constant(self, name: str) -> bool:
        return name in self.stored or name in self.computed

    def constant(self, name: str) -> Constant:
        return self.computed[name] if name in self.computed else self.stored[name]

    def value(self, name: str) -> Array:
        return value_of(self.constant(name))

    def dims(self, name: str) -> list[int | None] | None:
        """A dynamic dimension is None, and so is the whole if the rank is unknown."""
        kind = self.types.get(name, TypeProto()).tensor_type
        return [None if is_dynamic(d) else d.dim_value for d in kind.shape.dim] if kind.HasField("shape") else None

    def shape(self, name: str) -> list[int] | None:
        dims = self.dims(name)
        return None if dims is None or None in dims else [size or 0 for size in dims]

    def elements(self, name: str) -> int:
        """The number of elements, or 1 if it is unknown."""
        return math.prod(self.shape(name) or ())

    def dtype(self, name: str) -> np.dtype[Any]:
        return dtype_of(self.types[name])

    def bytes(self, name: str) -> int:
        return self.elements(name) * self.dtype(name).itemsize

    def learn_all(self, graph: GraphProto, model: Model) -> None:
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self.learn(node, model, declared)
            for name in node.output:
                if name not in self.types and name in declared and (element := declared[name].tensor_type.elem_type):
                    self.types[name] = helper.make_tensor_type_proto(element, None)

    def learn(self, node: NodeProto, model: Model, declared: Mapping[str, TypeProto] | None = None) -> None:
        """Add what follows from the next node, which is in the opsets of `model`."""
        operands, results = [name for name in node.input if name], [name for name in node.output if name]
        if node.op_type == "Constant" and is_standard(node) and (tensor := _constant_tensor(node)) is not None:
            self.store(node.output[0], tensor)
            return
        if subgraphs(node):
            if node.op_type in CONTROL_FLOW and is_standard(node):
                with suppress(LookupError, ValueError):  # the node is malformed
                    self.types |= result_types(node, self, model)
            return
        self._infer(node, model)
        if is_standard(node) and node.op_type not in NEVER_CONSTANT:
            self._fold(node, model, operands, results)
        if "Sequence" not in node.op_type and any(self.shape(name) is None for name in results):
            for name, kind in probed_types(node, self, model, declared or {}).items():
                if self.dims(name) is None or _is_static(kind):
                    self.types[name] = kind

    def _fold(self, node: NodeProto, model: Model, operands: Sequence[str], results: Sequence[str]) -> None:
        if node.op_type in ("Shape", "Size") and (shape := self.shape(operands[0])) is not None:
            start, end = attribute(node, "start"), attribute(node, "end")
            sizes = shape[start.i if start else None : end.i if end else None]
            self._set(node.output[0], np.array(sizes if node.op_type == "Shape" else math.prod(shape), np.int64))
            return
        if not all(map(self.is_constant, operands)):
            return
        largest = max(map(self.elements, results), default=0)
        if largest > max(MOST_FOLDED_ELEMENTS, min(sum(map(self.elements, operands)), MOST_WEIGHT_ELEMENTS)):
            return
        if largest <= MOST_KEPT_ELEMENTS or any(self.shape(name) is None for name in results):
            try:
                values = run_nodes(model, [node], {name: self.value(name) for name in operands}, self.types)
            except Exception:  # onnxruntime lacks the kernel, or the node is wrong
                return
            if not all(isinstance(value, np.ndarray) for value in values.values()):
                return
            for name, value in values.items():
                self._set(name, value)
        for name in results:
            if max(largest, self.elements(name)) > MOST_KEPT_ELEMENTS:
                self.computed[name] = Recipe.of(node, name, {n: self.constant(n) for n in operands}, model)

    def _set(self, name: str, value: Array) -> None:
        self.computed[name], self.types[name] = value, tensor_type(value)

    def _infer(self, node: NodeProto, model: Model) -> None:
        with suppress(Exception):
            found = self._inferred(node, model)
            self.types |= {name: k for name, k in found.items() if name and is_tensor(k) and k.tensor_type.elem_type}

    def _inferred(self, node: NodeProto, model: Model) -> dict[str, TypeProto]:
        if (schema := schema_of(node, model.proto)) is None:
            return {}
        types = {name: self.types[name] for name in node.input if name}
        small = [name for name in types if self.is_constant(name) and self.elements(name) <= MOST_INFERENCE_ELEMENTS]
        data = {name: numpy_helper.from_array(self.value(name), name) for name in small}
        opsets = list(model.proto.opset_import)
        return onnx.shape_inference.infer_node_outputs(schema, node, types | {"": TypeProto()}, data, None, opsets)

    def cannot_run(self, node: NodeProto, model: Model) -> bool:
        """Whether the static shapes of the node's operands do not fit it. onnx and onnxruntime must both say so."""
        if subgraphs(node) or any(self.shape(name) is None for name in node.input if name):
            return False
        try:
            self._inferred(node, model)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return is_refused(node, self, model)
        return False


def _is_static(kind: TypeProto) -> bool:
    return kind.tensor_type.HasField("shape") and not any(map(is_dynamic, kind.tensor_type.shape.dim))


def _constant_tensor(node: NodeProto) -> TensorProto | None:
    for found in node.attribute:
        if found.name == "value":
            return found.t
        if found.name in PLAIN_VALUES and not found.ref_attr_name:
            return numpy_helper.from_array(np.array(helper.get_attribute_value(found), PLAIN_VALUES[found.name]))
    return None
