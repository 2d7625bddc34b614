"""One node that is being rewritten: what is known about it, and a way to write nodes in the model's own opset."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, helper
from onnx.defs import OpSchema

from ..model.graph.operators import schema_of
from ..model.graph.scopes import attribute
from ..model.tensors.fills import Array, is_float
from ..model.tensors.values import dtype_of
from ..model.tensors.weights import Inapplicable
from .rewriter import Rewriter, opset_of

Operand: TypeAlias = str | float | Array  # a number or an array becomes a constant


def operator_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def need(condition: object) -> None:
    if not condition:
        raise Inapplicable


class Site:
    """`g.Add(x, 1)` writes a node and returns its result. What is not known, or not in the opset, is `Inapplicable`."""

    def __init__(self, rewriter: Rewriter, node: NodeProto) -> None:
        self.rewriter, self.facts, self.node, self.op = rewriter, rewriter.facts, node, node.op_type
        self.inputs, self.opset = list(node.input), opset_of(rewriter.proto)
        self.schema = schema_of(node, rewriter.source.proto)
        self.nodes: list[NodeProto] = []

    def finish(self, results: str | Sequence[str]) -> None:
        """Replace the node by the nodes written so far. `results` take the names of the node's outputs."""
        results, names = [results] if isinstance(results, str) else list(results), list(self.node.output)
        read = {name for node in self.rewriter.source.nodes for name in node.input} if names[len(results) :] else set()
        returned = self.rewriter.returned
        need((read | returned).isdisjoint(filter(None, names[len(results) :])))
        renamed, constants = dict[str, str](), dict[str, Array]()
        for result, name in zip(results, names, strict=False):
            is_own = any(result in node.output for node in self.nodes) and result not in (*renamed, *returned)
            if name and self.facts.is_constant(result) and name not in returned and not is_own:
                constants[name] = np.asarray(self.facts.value(result))
            elif name:
                renamed[result if is_own else self.write("Identity", [result], fold=False)[0]] = name
        for node in self.nodes:
            node.input[:], node.output[:] = ([renamed.get(n, n) for n in side] for side in (node.input, node.output))
        if self.nodes and self.node.name:
            next((n for n in self.nodes if n.op_type == self.op), self.nodes[-1]).name = self.node.name
        for name, array in constants.items():
            self.rewriter.add_result(self.node, name, array)
        self.rewriter.put(self.node, self.nodes)

    # What is known

    @property
    def x(self) -> str:
        need(self.inputs)
        return self.inputs[0]

    @property
    def y(self) -> str:
        return self.node.output[0]

    def operand(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else the schema's default, or else `default`."""
        found = attribute(self.node, name)
        if found is None and self.schema and name in self.schema.attributes:
            found = self.schema.attributes[name].default_value
        value = helper.get_attribute_value(found) if found is not None and found.type else default
        return value.decode() if isinstance(value, bytes) else value

    def setting(self, name: str, slot: int, default: Any = None) -> Any:
        """A value that is an attribute in some opsets and a constant operand in others."""
        return self.value(self.inputs[slot]).tolist() if self.operand(slot) else self.get(name, default)

    @property
    def attributes(self) -> dict[str, Any]:
        return {found.name: helper.get_attribute_value(found) for found in self.node.attribute}

    def value(self, name: str) -> Array:
        need(self.facts.is_constant(name))
        return self.facts.value(name)

    def dtype(self, name: str) -> np.dtype[Any]:
        need(name in self.facts.types and self.facts.types[name].tensor_type.elem_type)
        return dtype_of(self.facts.types[name])

    def floats(self) -> str:
        """The first operand, for a rule that does not hold for integers."""
        need(is_float(self.dtype(self.x)))
        return self.x

    def dims(self, name: str) -> list[int | None]:
        if (dims := self.facts.dims(name)) is None:
            raise Inapplicable
        return dims

    def rank(self, name: str) -> int:
        return len(self.dims(name))

    def shape(self, name: str) -> list[int]:
        if (shape := self.facts.shape(name)) is None or 0 in shape:
            raise Inapplicable
        return shape

    def size(self, name: str, axis: int) -> int:
        if not (size := self.dims(name)[axis]):
            raise Inapplicable
        return size

    def producer(self, name: str, *operators: str) -> NodeProto:
        need(name in self.rewriter.producers and operator_of(self.rewriter.producers[name]) in operators)
        return self.rewriter.producers[name]

    # Writing

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.rewriter.offer_constant(self.rewriter.fresh_name(f"{self.y}_const_"), np.array(value, dtype))

    def write(
        self, op: str, operands: Sequence[Operand], results: int = 1, fold: bool = True, **given: Any
    ) -> list[str]:
        """Write a node, and return its results. Numbers and arrays get the type of the first tensor operand."""
        like = next((item for item in operands if isinstance(item, str)), self.x if self.inputs else "")
        names = [item if isinstance(item, str) else self.constant(item, self.dtype(like)) for item in operands]
        while names and not names[-1]:
            names.pop()
        outputs = [self.rewriter.fresh_name(f"{self.y}_{op}_") for _ in range(results)]
        node = helper.make_node(op, names, outputs, **{key: v for key, v in given.items() if v is not None})
        self.add(node, fold)
        return outputs

    def add(self, node: NodeProto, fold: bool = True) -> None:
        """Add a node. With `fold`, a node whose results are all constant is replaced by these constants."""
        if operator_of(node) == node.op_type:
            schema = self.schema_for(node)
            need(schema.min_input <= len(node.input) <= schema.max_input and not schema.deprecated)
            need(all(found.name in schema.attributes for found in node.attribute))
        self.facts.learn(node, self.rewriter.model())
        if fold and all(map(self.facts.is_constant, filter(None, node.output))):
            for name in filter(None, node.output):
                self.rewriter.offer_constant(name, np.asarray(self.facts.value(name)))
        else:
            node.name = self.rewriter.fresh_name(f"{self.node.name or self.op}_{node.op_type}_")
            self.nodes.append(node)

    def schema_for(self, node: NodeProto) -> OpSchema:
        if (schema := schema_of(node, self.rewriter.proto)) is None:
            raise Inapplicable
        return schema

    def __getattr__(self, op: str) -> Callable[..., str]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.write(op, operands, **attributes)[0]

    def again(self, *operands: str, **changes: Any) -> list[str]:
        """Write the original node with other operands or attributes. An attribute that is set to None is dropped."""
        node = NodeProto(op_type=self.op, domain=self.node.domain, input=operands or self.inputs)
        node.output.extend(name and self.rewriter.fresh_name(f"{name}_") for name in self.node.output)
        node.attribute.extend(found for found in self.node.attribute if found.name not in changes)
        node.attribute.extend(helper.make_attribute(key, v) for key, v in changes.items() if v is not None)
        self.add(node, fold=False)
        return list(node.output)

    def along(self, op: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        """A reduction, Squeeze or Unsqueeze. Early opsets take no negative axes."""
        axes = [axis % self.rank(x) if axis < 0 and self.opset < 11 else axis for axis in axes]
        if "axes" in self.schema_for(NodeProto(op_type=op)).attributes:
            return self.write(op, [x], axes=axes, **attributes)[0]
        return self.write(op, [x, self.constant(axes)], **attributes)[0]

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return x if self.facts.shape(x) == list(shape) else self.Reshape(x, self.constant(shape))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        if self.opset < 10:
            return self.Slice(x, starts=[start], ends=[end], axes=[axis])
        return self.Slice(x, *(self.constant([number]) for number in (start, end, axis, 1)))

    def pad(self, x: str, pads: Sequence[int]) -> str:
        return self.Pad(x, pads=list(pads)) if self.opset < 11 else self.Pad(x, self.constant(pads))

    def clip(self, x: str, low: float, high: float) -> str:
        return self.Clip(x, min=float(low), max=float(high)) if self.opset < 11 else self.Clip(x, low, high)

    def cast(self, x: str, dtype: Any) -> str:
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
