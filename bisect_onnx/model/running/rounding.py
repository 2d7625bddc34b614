"""Measure what rounding can do to a model: run a copy that makes a small random error at each step that rounds.

It runs in the worker process.
"""

import itertools
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper
from onnx.numpy_helper import from_array

from ..graph.operators import FLOATS, PRODUCTS, SELECTIONS, SHAPE_READERS
from ..graph.scopes import fed_inputs, reads
from ..model import copy_of
from ..tensors.values import Value
from .allowance import EPSILON, EXAGGERATION
from .runtime import open_session, run_session
from .whole_numbers import whole_numbers

DRAWS = 3
# The relative error of one step. In float32 it is a few last bits, as sums are taken in any order.
SINGLE, HALF, EIGHT_BITS = 2.0**-21, 2.0**-11, 2.0**-7
EXACT = SELECTIONS | {"Abs", "Ceil", "Floor", "Neg", "Round", "Sign"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod"}  # on whole numbers, every runtime gives the same results
QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}
GELUS = {"Gelu", "BiasGelu", "Erf"}  # runtimes use the form with Tanh for these, which is off by up to 5e-4
GELU_ERROR = 2.0**-12


@dataclass(frozen=True)
class Rounding:
    error: float = SINGLE
    # Another runtime may approximate GELU, round a quantizer to the next step, and use 8 bits beside packed weights.
    has_other_kernels: bool = False


def shaken(value: Value, error: float, random: np.random.Generator) -> Value:
    """The value with its last bits changed, or changed by the relative `error` if that is more."""
    if not isinstance(value, np.ndarray) or value.dtype.name not in EPSILON:
        return value
    factors = 1 + EXAGGERATION * max(error, EPSILON[value.dtype.name]) * random.uniform(-1, 1, value.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(value.astype(np.float64) * factors).astype(value.dtype)


def rounded_results(path: Path, samples: Mapping[str, Value], rounding: Rounding, seed: int) -> list[list[Value]]:
    """The outputs of several runs, each with other errors.

    If the model does not run with errors inside, only its inputs get them, or else nothing does.
    """
    random = np.random.default_rng(seed)
    drawn = [{name: shaken(value, rounding.error, random) for name, value in samples.items()} for _ in range(DRAWS)]
    for model, feeds in ((_with_errors(path, rounding, seed), drawn), (path, drawn), (path, [dict(samples)])):
        with suppress(Exception):
            session = open_session(str(model))
            return [run_session(session, feed) for feed in feeds]
    return []


def _with_errors(path: Path, rounding: Rounding, seed: int) -> Path:
    """Write a copy of the model that makes random errors. The copy lies beside the model and its external data."""
    proto = ModelProto.FromString(path.read_bytes())
    graph = copy_of(proto).graph
    with suppress(Exception):  # then only the declared tensors get errors
        graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    fresh = map(f"{uuid.uuid4().hex}_{{}}".format, itertools.count())
    errors, seeds = _errors(graph, types, rounding), itertools.count(seed % (1 << 20))
    whole = whole_numbers(graph, types, path.parent) if rounding.error < EIGHT_BITS else set()

    def write(op: str, *operands: str, **attributes: Any) -> str:
        proto.graph.node.append(helper.make_node(op, operands, [result := next(fresh)], **attributes))
        return result

    def noise(like: str, centre: float, error: float) -> str:
        low, high = centre - EXAGGERATION * error, centre + EXAGGERATION * error
        return write("RandomUniformLike", like, low=low, high=high, seed=float(next(seeds)))

    proto.graph.ClearField("node")
    for node in graph.node:
        exact = {name: next(fresh) for name in node.output if name in errors}
        node.output[:] = [exact.get(name, name) for name in node.output]
        proto.graph.node.append(node)
        for name, result in exact.items():
            result = write("Cast", result, to=TensorProto.FLOAT)
            factors = noise(result, 1.0, errors[name])
            if name in whole:  # they are exact for as long as the type has enough digits
                limit, one = (
                    write("Constant", value=from_array(np.array(n, np.float32))) for n in (1 / rounding.error, 1)
                )
                factors = write("Where", write("Greater", write("Abs", result), limit), factors, one)
            result = write("Mul", result, factors)
            if rounding.has_other_kernels and node.op_type in GELUS:  # it is exact at 0, and not relative to the result
                reach = write("Tanh", write("Cast", node.input[0], to=TensorProto.FLOAT))
                result = write("Add", result, write("Mul", reach, noise(result, 0.0, GELU_ERROR)))
            proto.graph.node.append(helper.make_node("Cast", [result], [name], to=types[name]))
    (copy := path.with_name(f"{path.name}.rounded")).write_bytes(proto.SerializeToString())
    return copy


def _errors(graph: GraphProto, types: Mapping[str, int], rounding: Rounding) -> dict[str, float]:
    """The relative error of each tensor that gets one. What follows from shapes and constants alone stays exact."""
    quantized = {node.input[0] for node in graph.node if node.op_type in QUANTIZERS and rounding.has_other_kernels}
    inexact, errors = {v.name for v in fed_inputs(graph) if types[v.name] in FLOATS}, {}
    for node, has_packed_weights in _varying_nodes(graph):
        if node.op_type in EXACT | ARITHMETIC and inexact.isdisjoint(reads(node)):
            continue
        for name in (name for name in node.output if types.get(name) in FLOATS):
            inexact.add(name)
            if has_packed_weights and rounding.has_other_kernels:
                errors[name] = EIGHT_BITS
            elif name in quantized:
                errors[name] = max(rounding.error, HALF)
            elif node.op_type not in EXACT:
                errors[name] = rounding.error
    return errors


def _varying_nodes(graph: GraphProto) -> Iterator[tuple[NodeProto, bool]]:
    """The nodes that depend on input values, each with whether it multiplies by dequantized weights."""
    varying, packed = {value.name for value in fed_inputs(graph)}, set[str]()
    for node in graph.node:
        operands = set(reads(node))
        if node.op_type not in SHAPE_READERS and operands & varying:
            varying.update(node.output)
            yield node, node.op_type == "MatMulNBits" or (node.op_type in PRODUCTS and bool(operands & packed))
        elif node.op_type == "DequantizeLinear" or operands & packed:
            packed.update(node.output)
