"""Large constants that are known by how they are computed, so that they take no memory until someone asks."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from ..model import Model
from ..tensors import weights
from ..tensors.fills import Array
from ..tensors.values import tensor_type
from ..tensors.weights import Inapplicable
from .runtime import is_out_of_memory, run_nodes


@dataclass(frozen=True, eq=False)
class Recipe:
    """One result of a node. It holds its operands and not their names, which another body may use again."""

    node: NodeProto
    result: str
    operands: Mapping[str, "Constant"]
    opsets: Model  # without nodes

    @classmethod
    def of(cls, node: NodeProto, result: str, operands: Mapping[str, "Constant"], model: Model) -> "Recipe":
        proto = ModelProto(ir_version=model.proto.ir_version, opset_import=model.proto.opset_import)
        return cls(NodeProto.FromString(node.SerializeToString()), result, operands, Model(proto, {}, model.store))


Constant: TypeAlias = Array | TensorProto | Recipe


def value_of(constant: Constant) -> Array:
    """Raises `Inapplicable` if onnxruntime cannot compute it."""
    if isinstance(constant, Recipe):
        return _computed(constant)
    return weights.read(constant) if isinstance(constant, TensorProto) else constant


@lru_cache(1)  # a table is often read by many nodes in a row
def _computed(goal: Recipe) -> Array:
    steps = _steps(goal)
    readers = Counter(earlier for step in steps for earlier in _earlier(step))
    values: dict[Recipe, Array] = {}
    for step in steps:
        known = {n: values[c] if isinstance(c, Recipe) else value_of(c) for n, c in step.operands.items()}
        try:
            results = run_nodes(step.opsets, [step.node], known, {n: tensor_type(v) for n, v in known.items()})
        except Exception as error:
            raise MemoryError if is_out_of_memory(error) else Inapplicable from None
        values[step] = np.asarray(results[step.result])
        for earlier in _earlier(step):
            readers[earlier] -= 1
            if not readers[earlier]:
                del values[earlier]
    return values[goal]


def _earlier(recipe: Recipe) -> list[Recipe]:
    return [operand for operand in recipe.operands.values() if isinstance(operand, Recipe)]


def _steps(goal: Recipe) -> list[Recipe]:
    """The recipes that lead to `goal`, each once and after its operands."""
    done, pending = dict[Recipe, None](), [goal]
    while pending:
        if missing := [earlier for earlier in _earlier(pending[-1]) if earlier not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)
