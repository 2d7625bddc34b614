"""Compute the values in a graph, as far as onnxruntime can, and make up the rest. Runs in the worker process."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, SparseTensorProto, TypeProto, numpy_helper

from ..graph.operators import MOST_STRUCTURAL_ELEMENTS, is_standard, schema_of
from ..graph.scopes import Scope, attribute, reads
from ..model import Model
from ..samples.made_up import made_up
from ..tensors import weights
from ..tensors.values import Value, bytes_in, dtype_of, is_dynamic, is_tensor, shape_of, type_of
from .runtime import run_nodes

MOST_MADE_UP_ELEMENTS = 1 << 26
EVERY_OPERATOR = "*"
# All results of a batch are in memory at once. Sizes that inference does not know are guessed, which may be far off.
BATCH_BYTES, MOST_GUESSES = 64 << 20, 16


class Evaluator:
    """The values of one scope. `hints` are the types that static inference found."""

    def __init__(
        self,
        model: Model,
        hints: Mapping[str, TypeProto],
        avoid: Collection[str],
        journal: Path | None = None,
        outer: "Evaluator | None" = None,
    ) -> None:
        self.model, self.hints, self._avoid, self._journal = model, hints, avoid, journal
        self._outer = outer
        self.values: dict[str, Value] = dict(outer.values) if outer else {}
        self.types: dict[str, TypeProto] = dict(outer.types) if outer else {}
        self.invented: set[str] = set()
        self.error: Exception | None = None  # of the last attempt that failed

    def set(self, name: str, value: Value, hint: TypeProto | None = None) -> None:
        if (kind := type_of(value, hint or self.hints.get(name))) is not None:
            self.values[name], self.types[name] = value, kind

    def set_everywhere(self, name: str, value: Value) -> None:
        """For a tensor that may be captured from an outer scope."""
        self.set(name, value)
        if self._outer:
            self._outer.set_everywhere(name, value)

    def enter(self, graph: GraphProto, inputs: Mapping[str, Value], only: Collection[str] | None = None) -> None:
        """`only` has the names of the weights to read, if not all are needed."""
        for tensor in graph.initializer:
            with suppress(ValueError, TypeError, KeyError):  # a malformed tensor
                if only is None or tensor.name in only:
                    self.set(tensor.name, weights.read(tensor))
        for sparse in graph.sparse_initializer:
            with suppress(ValueError, TypeError, KeyError, IndexError, weights.TooCostly):
                if only is None or sparse.values.name in only:
                    self.set(sparse.values.name, _dense(sparse))
        for name, value in inputs.items():
            self.set(name, value)

    def first_iteration(self, node: NodeProto, body: Scope) -> dict[str, Value]:
        """What a body's own inputs are when it first runs. A run of the whole model shows nothing inside bodies."""
        assert body.graph
        operands: list[Value] = [self.values.get(name) for name in node.input]
        if node.op_type == "Loop":
            operands = [np.array(0, np.int64), np.array(True), *operands[2:]]
        elif node.op_type == "Scan" and (scanned := attribute(node, "num_scan_inputs")):
            axes = attribute(node, "scan_input_axes")
            for index, slot in enumerate(range(len(operands) - scanned.i, len(operands))):
                with suppress(IndexError, TypeError, ValueError):
                    operands[slot] = np.asarray(np.take(operands[slot], 0, axes.ints[index] if axes else 0))
        else:
            operands = []
        bound = {}
        for index, formal in enumerate(body.graph.input):
            with suppress(KeyError):
                known = index < len(operands) and operands[index] is not None
                bound[formal.name] = operands[index] if known else made_up(formal.type, self.model.seed)
        return bound

    def each(self, nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
        """Run the nodes, and yield each while its operands and results have their values. Only their types stay."""
        operands, start = list(map(reads, nodes)), 0
        spent = last_uses(nodes, operands)
        while start < len(nodes):
            end = self._batch_end(nodes, operands, start)
            self.run(nodes[start:end])
            for position in range(start, end):
                yield nodes[position]
                self.release(spent[position])
            start = end

    def release(self, names: Collection[str]) -> None:
        for name in names:
            self.values.pop(name, None)

    def _batch_end(self, nodes: Sequence[NodeProto], operands: Sequence[list[str]], start: int) -> int:
        sizes: dict[str, int] = {}
        total = guesses = 0
        for position in range(start, len(nodes)):
            new = {n: bytes_in(self.values.get(n)) for n in operands[position] if n not in sizes}
            results = {name: _known_bytes(self.hints.get(name)) for name in nodes[position].output if name}
            guess = max((new.get(name) or sizes.get(name, 0) for name in operands[position]), default=0)
            new |= {name: guess if size is None else size for name, size in results.items()}
            total, guesses = total + sum(new.values()), guesses + (None in results.values())
            if position > start and (total > BATCH_BYTES or guesses > MOST_GUESSES):
                return position
            sizes |= new
        return len(nodes)

    def run(self, nodes: Sequence[NodeProto]) -> None:
        """Give every result a value. A batch that fails is halved, until the nodes that cannot run stand alone."""
        nodes = [node for node in nodes if not self._read_constant(node)]
        if not nodes or ((len(nodes) == 1 or not self._journal) and self.attempt(nodes)):
            return
        if len(nodes) == 1:
            self.invent(nodes[0])
        else:
            self.run(nodes[: len(nodes) // 2])
            self.run(nodes[len(nodes) // 2 :])

    def attempt(self, nodes: Sequence[NodeProto]) -> bool:
        if len(nodes) == 1 and self._read_constant(nodes[0]):
            return True
        if EVERY_OPERATOR in self._avoid or any(node.op_type in self._avoid for node in nodes):
            return False
        if self._journal:  # should this process die, the journal says which operator to avoid
            self._journal.write_text(nodes[0].op_type)
        try:
            results = run_nodes(self.model, nodes, self.values, self.types)
        except Exception as error:
            self.error = error
            return False
        for name, value in results.items():
            self.set(name, value)
        return True

    def _read_constant(self, node: NodeProto) -> bool:
        if node.op_type == "Constant" and is_standard(node) and (found := attribute(node, "value")):
            with suppress(ValueError, TypeError, KeyError, IndexError):
                self.set(node.output[0], weights.read(found.t))
                return True
        return False

    def invent(self, node: NodeProto) -> None:
        """Make up results of the types that the schema or the model says, or else like the first operand."""
        inferred = self._infer(node)
        like = next((self.types[name] for name in node.input if name in self.types), None)
        for name in filter(None, node.output):
            known = [kind for kind in (inferred.get(name), self.hints.get(name), like) if kind and _is_usable(kind)]
            kind = _combined(known) if known else onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [1])
            if (
                np.prod([dim.dim_value or 1 for dim in kind.tensor_type.shape.dim], dtype=float)
                <= MOST_MADE_UP_ELEMENTS
            ):
                with suppress(KeyError):
                    self.set(name, made_up(kind, self.model.seed), kind)
            self.invented.add(name)

    def _infer(self, node: NodeProto) -> dict[str, TypeProto]:
        schema = schema_of(node, self.model.proto)
        if schema is None or EVERY_OPERATOR in self._avoid or f"infer {node.op_type}" in self._avoid:
            return {}
        if self._journal:
            self._journal.write_text(f"infer {node.op_type}")
        try:
            types = {name: self.types[name] for name in node.input if name}
            small = [n for n in types if is_tensor(types[n]) and self.values[n].size <= MOST_STRUCTURAL_ELEMENTS]
            data = {name: numpy_helper.from_array(self.values[name], name) for name in small}
            opsets = list(self.model.proto.opset_import)
            return onnx.shape_inference.infer_node_outputs(schema, node, {**types, "": TypeProto()}, data, None, opsets)
        except Exception:
            return {}


def last_uses(nodes: Sequence[NodeProto], operands: Sequence[list[str]]) -> list[list[str]]:
    """For each node, the tensors that it reads or gives and no later node reads."""
    last = {name: position for position, node in enumerate(nodes) for name in (*operands[position], *node.output)}
    found: list[list[str]] = [[] for _ in nodes]
    for name, position in last.items():
        found[position].append(name)
    return found


def _known_bytes(kind: TypeProto | None) -> int | None:
    if kind is None or not kind.tensor_type.HasField("shape") or any(map(is_dynamic, kind.tensor_type.shape.dim)):
        return None
    try:
        return math.prod(shape_of(kind)) * dtype_of(kind).itemsize
    except KeyError:
        return None


def _is_usable(kind: TypeProto) -> bool:
    return bool(kind.tensor_type.elem_type) if is_tensor(kind) else kind.WhichOneof("value") is not None


def _combined(kinds: list[TypeProto]) -> TypeProto:
    """The first type, with what it leaves open taken from the others."""
    result = TypeProto()
    result.CopyFrom(kinds[0])
    for other in (kind.tensor_type for kind in kinds[1:] if is_tensor(result) and kind.tensor_type.HasField("shape")):
        if not result.tensor_type.HasField("shape"):
            result.tensor_type.shape.CopyFrom(other.shape)
        elif len(other.shape.dim) == len(result.tensor_type.shape.dim):
            for dim, known in zip(result.tensor_type.shape.dim, other.shape.dim, strict=True):
                if is_dynamic(dim):
                    dim.CopyFrom(known)
    return result


def _dense(sparse: SparseTensorProto) -> Value:
    items, indices = weights.read(sparse.values), weights.read(sparse.indices)
    weights.check_size(tuple(sparse.dims), items.itemsize)
    dense = np.zeros(tuple(sparse.dims), items.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = items
    return dense
