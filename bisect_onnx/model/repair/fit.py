"""One node during a refit, as a rule sees it: what it gets now, what it got before, and what may be changed."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper

from ..editor import Editor
from ..graph.operators import schema_of
from ..graph.scopes import MAIN, Key, Scope, attribute
from ..running.evaluate import Evaluator
from ..tensors import weights
from ..tensors.fills import Array, Shape, resized
from ..tensors.values import dtype_of, is_tensor, shape_of, tensor_type


def type_parameters(node: NodeProto, proto: ModelProto) -> list[str]:
    """For each operand, its type in the schema, such as "T". Without a schema, all are taken to be alike."""
    schema = schema_of(node, proto)
    formals = [formal.type_str for formal in schema.inputs] if schema and schema.inputs else [""]
    return [formals[min(slot, len(formals) - 1)] for slot in range(len(node.input))]


class Fit:
    def __init__(
        self,
        editor: Editor,
        state: Evaluator,
        scope: Scope,
        node: NodeProto,
        operands: Sequence[TypeProto | None],
        results: Sequence[TypeProto | None],
        settled: Collection[Key],
    ) -> None:
        self._piece, self._state, self._scope, self._settled = editor, state, scope, settled
        self._operands, self._results = operands, results
        self.node = node

    @property
    def changed(self) -> bool:
        return [self._state.types.get(name) for name in self.node.input] != list(self._operands)

    @property
    def slots(self) -> list[int]:
        return [slot for slot in range(len(self.node.input)) if self.has(slot)]

    def has(self, slot: int) -> bool:
        return slot < len(self.node.input) and isinstance(self._state.values.get(self.node.input[slot]), np.ndarray)

    def value(self, slot: int) -> Array:
        return np.asarray(self._state.values[self.node.input[slot]])

    def shape(self, slot: int) -> Shape:
        return self.value(slot).shape

    def old_shape(self, slot: int) -> Shape:
        kind = self._operands[slot] if slot < len(self._operands) else None
        return shape_of(kind) if kind else self.shape(slot)

    def old_result(self) -> Shape:
        return shape_of(self._results[0] or TypeProto())

    def is_free(self, slot: int) -> bool:
        """Whether the operand is a constant or an input. The others come as earlier nodes make them."""
        return self.has(slot) and self._piece.is_source(self._scope.key(self.node.input[slot]))

    def set(self, slot: int, values: Any) -> None:
        """Give an operand other values, if it is free."""
        if self.is_free(slot):
            self._put(slot, np.asarray(values, self.value(slot).dtype))

    def resize(self, slot: int, shape: Sequence[int]) -> None:
        """Give an operand another shape, if it is free."""
        if self.is_free(slot) and tuple(shape) != self.shape(slot):
            weights.check_size(tuple(shape), self.value(slot).itemsize)
            self._put(slot, resized(self.value(slot), tuple(shape), self._piece.seed))

    def match_types(self) -> None:
        """Where one operand changed its element type, those that must have the same type follow."""
        if len(self._operands) == len(self.node.input):
            parameters = type_parameters(self.node, self._piece.proto)
            old = {s: (parameters[s], dtype_of(k)) for s in self.slots if (k := self._operands[s]) and is_tensor(k)}
            moved = {old[slot]: self.value(slot).dtype for slot in old if self.value(slot).dtype != old[slot][1]}
            for slot, kind in old.items():
                if kind in moved and self.is_free(slot):
                    self._put(slot, self.value(slot).astype(moved[kind]))

    def _put(self, slot: int, array: Array) -> None:
        old, name = self.value(slot), self.node.input[slot]
        if old.dtype == array.dtype and np.array_equal(old, array):
            return
        key = self._scope.key(name)
        if key not in self._settled and list(self.node.input).count(name) == 1:
            self._piece.write(key, array)
        else:  # another reader needs it as it is
            is_input = self._piece.constant(key) is None
            name = self.node.input[slot] = self._piece.fresh_name(instead_of=name)
            if is_input:
                self._piece.add_input(name, tensor_type(array), array)
            else:
                self._piece.add_constant(self._piece.scopes[MAIN], name, array)
        self._state.set_everywhere(name, array)

    def get(self, name: str, default: Any = None) -> Any:
        found = attribute(self.node, name)
        return helper.get_attribute_value(found) if found else default

    def update(self, name: str, value: int | Sequence[int], default: int | None = None) -> None:
        """Change an attribute. One that is absent is added only if `value` is not its `default`."""
        if found := attribute(self.node, name):
            found.CopyFrom(helper.make_attribute(name, value, attr_type=found.type))
        elif default is not None and value != default:
            self.node.attribute.append(helper.make_attribute(name, value))

    def ints(self, name: str, slot: int) -> list[int] | None:
        """A list that older opsets keep in an attribute, and newer ones in an operand."""
        found = self.value(slot).ravel().tolist() if self.has(slot) else self.get(name)
        return None if found is None else [int(item) for item in found]

    def set_ints(self, name: str, slot: int, values: Sequence[int]) -> None:
        self.update(name, values)
        self.set(slot, values)

    def axis(self, default: int, rank: int | None = None) -> int:
        """The `axis` attribute as a position, moved into range if the rank has changed."""
        rank = len(self.shape(0)) if rank is None else rank
        axis: int = self.get("axis", default)
        if not -rank <= axis < rank:
            axis = rank - 1
            self.update("axis", axis, default)
        return axis % rank
