"""Make a node give another rank or element type, so that a new reader can take its result. Runs in the worker process.

A refit only goes forwards, from operands to results. Here we go back from the node to the inputs and constants that
it depends on, give them one shape and type after another, and keep the first with which the whole model fits.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper

from ..editor import Editor
from ..graph.operators import is_standard
from ..graph.scopes import Scope, attribute
from ..graph.topology import Topology
from ..model import Model
from ..tensors import weights
from ..tensors.fills import ONES, Array, Shape, resized
from ..tensors.values import dtype_of, shape_of
from ..tensors.weights import Inapplicable
from .fit import type_parameters
from .refit import Before, refit

HIGHEST_RANK = 5
RESULT_SHAPE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
PLAIN_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
LEADING_OPERANDS = {"Where": 1}  # the first that holds data, where that is not the first of all


@dataclass(frozen=True)
class Wanted:
    """A node with a new reader, and the type that this reader used to get."""

    node: int
    type: TypeProto


def retype(model: Model, before: Before, misfits: Collection[int], wanted: Sequence[Wanted]) -> Model:
    for attempt in _attempts(model, wanted):
        with suppress(Inapplicable, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            fitted = refit(attempt, before, misfits)
            # onnxruntime runs some ranks that the standard does not allow, such as a Gemm of a vector.
            onnx.shape_inference.infer_shapes(fitted.proto, check_type=True, strict_mode=True)
            return fitted
    raise Inapplicable("no rank and element type suit both nodes")


def _attempts(model: Model, wanted: Sequence[Wanted]) -> Iterator[Model]:
    """The least change comes first, since the failure may need the sizes and types as they are."""
    yield model
    for choices in zip(*(_choices(item.type) for item in wanted), strict=True):
        editor = Editor(model)
        with suppress(Inapplicable, IndexError, KeyError, TypeError, ValueError):  # a malformed node or tensor
            for item, (dtype, shape) in zip(wanted, choices, strict=True):
                _Sources(editor, shape, dtype).of_node(*editor.find(item.node))
            yield editor.model()


def _choices(kind: TypeProto) -> Iterator[tuple[np.dtype[Any] | None, Shape]]:
    """The type None leaves each source its own. Dimensions of 1 broadcast, multiply and reshape with each other."""
    shape = shape_of(kind)
    ranks = sorted(range(HIGHEST_RANK + 1), key=lambda rank: abs(rank - len(shape)))
    return product([dtype_of(kind), None, np.dtype(np.float32)], [shape, *((1,) * rank for rank in ranks)])


class _Sources:
    """Gives one shape and element type to whatever decides those of a node's result."""

    def __init__(self, editor: Editor, shape: Shape, dtype: np.dtype[Any] | None) -> None:
        self._editor, self._shape, self._dtype = editor, shape, dtype
        self._topology = Topology(editor.proto)
        self._visited: set[int] = set()

    def of_node(self, scope: Scope, node: NodeProto) -> None:
        operator = node.op_type if is_standard(node) else ""
        if operator == "Constant":
            self._of_constant(node)
        elif operator == "If":
            self._of_branches(scope, node)
        else:
            self._of_attributes(operator, node)
            self._of_operands(operator, scope, node)

    def _of_operands(self, operator: str, scope: Scope, node: NodeProto) -> None:
        parameters, lead = type_parameters(node, self._editor.proto), LEADING_OPERANDS.get(operator, 0)
        for slot, name in enumerate(node.input):
            if slot == RESULT_SHAPE_OPERANDS.get(operator):
                if self._editor.is_source(scope.key(name)):
                    self._editor.write(scope.key(name), np.array(self._shape, np.int64))
            elif name and parameters[slot] == parameters[lead]:
                self._of_tensor(scope, name, keep_scalar=slot != lead)

    def _of_attributes(self, operator: str, node: NodeProto) -> None:
        if self._dtype is None:
            return
        if operator == "Cast" and (found := attribute(node, "to")):
            found.i = helper.np_dtype_to_tensor_dtype(self._dtype)
        if operator == "ConstantOfShape":
            found = attribute(node, "value")
            old = weights.read(found.t) if found else np.zeros(1, np.float32)
            if old.dtype != self._dtype:
                _set_value(node, self._made_from(old, (1,)))

    def _of_constant(self, node: NodeProto) -> None:
        for found in node.attribute[:1]:
            if found.name == "value":
                array = self._made_from(weights.read(found.t), self._shape)
                weights.write(found.t, array, self._editor.store, self._editor.seed)
            elif found.name in PLAIN_CONSTANTS:
                old = np.array(helper.get_attribute_value(found), PLAIN_CONSTANTS[found.name])
                _set_value(node, self._made_from(old, self._shape))

    def _of_branches(self, scope: Scope, node: NodeProto) -> None:
        for branch in scope.bodies(node):
            for value in branch.graph.output if branch.graph else ():
                self._of_tensor(branch, value.name)
                value.type.tensor_type.ClearField("shape")
                if self._dtype is not None:
                    value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(self._dtype)

    def _of_tensor(self, scope: Scope, name: str, keep_scalar: bool = False) -> None:
        """A scalar beside the data, such as a bound or a zero point, often has to be one."""
        key = scope.key(name)
        if self._editor.is_source(key):
            if not isinstance(old := self._editor.read(key), np.ndarray):
                raise Inapplicable
            self._editor.write(key, self._made_from(old, () if keep_scalar and not old.ndim else self._shape))
        elif (producer := self._topology.producer(key)) is not None and producer not in self._visited:
            self._visited.add(producer)
            self.of_node(*self._editor.find(producer))

    def _made_from(self, old: Array, shape: Shape) -> Array:
        weights.check_size(shape, old.itemsize)
        if old.size and (self._dtype is None or self._dtype == old.dtype):
            return resized(old, shape, self._editor.seed)
        # Converted values would often be 0, which is no divisor and no size.
        return ONES.make(shape, old.dtype if self._dtype is None else self._dtype, self._editor.seed)


def _set_value(node: NodeProto, array: Array) -> None:
    del node.attribute[:]
    node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(array)))
