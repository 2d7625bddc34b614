"""Run models with onnxruntime, unoptimized. Only the worker process calls this: onnxruntime can crash and hang."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from ..graph.scopes import all_nodes, all_tensors, call_key, function_key, nodes_within, reads
from ..model import Model
from ..tensors import weights
from ..tensors.values import Value, as_npy, without_shapes

NUMPY_TYPES = {"float", "double", "float16", "bool", "string"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def open_session(model: str | bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # the same sums in the same order on every run, and no pool to start
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # the default computes all constants first
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def is_out_of_memory(error: Exception | None) -> bool:
    return isinstance(error, MemoryError) or "bad_alloc" in str(error) or "Failed to allocate memory" in str(error)


def run_session(session: Any, samples: Mapping[str, Value]) -> list[Value]:
    feeds = {name: value for name, value in samples.items() if value is not None}
    kinds = [output.type for output in session.get_outputs()]
    if all(not kind.startswith("tensor(") or kind[7:-1] in NUMPY_TYPES for kind in kinds):
        return list(session.run(None, {name: _wrap(v) if _is_exotic(v) else v for name, v in feeds.items()}))
    return [_unwrap(v) for v in session.run_with_ort_values(None, {name: _wrap(v) for name, v in feeds.items()})]


def _is_exotic(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind != "O" and as_npy(value) is None


def _wrap(array: Value) -> Any:
    from onnxruntime import OrtValue

    if not _is_exotic(array):
        return OrtValue.ortvalue_from_numpy(np.array(array, order="C"))
    # onnxruntime takes the shape from the array and the packed elements from the start of its buffer.
    tensor = numpy_helper.from_array(array)
    buffer = np.frombuffer(tensor.raw_data.ljust(array.nbytes, b"\0"), f"u{array.itemsize}").reshape(array.shape)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(buffer.copy(), tensor.data_type)


def _unwrap(value: Any) -> Value:
    if value.element_type() == TensorProto.STRING:
        return value.numpy()
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))


def run_nodes(
    model: Model, nodes: Sequence[NodeProto], known: Mapping[str, Value], types: Mapping[str, TypeProto]
) -> dict[str, Value]:
    """Run some of the model's nodes on known values, and return all their results."""
    session = open_nodes(model, nodes, types)
    results = run_session(session, {value.name: known[value.name] for value in session.get_inputs()})
    return dict(zip((name for node in nodes for name in node.output if name), results, strict=True))


def open_nodes(model: Model, nodes: Sequence[NodeProto], types: Mapping[str, TypeProto]) -> Any:
    """A session that gives all their results.

    Weights are fed like inputs, so that no size limit applies and mapped files are not copied.
    """
    results = [name for node in nodes for name in node.output if name]
    needed = {name for node in nodes for name in reads(node)} - set(results)
    # With shapes declared, inference would reject a branch that these values never take.
    inputs = [helper.make_value_info(name, without_shapes(types[name])) for name in sorted(needed)]
    graph = helper.make_graph(nodes, "part", inputs, [ValueInfoProto(name=name) for name in results])
    part = helper.make_model(graph, opset_imports=model.proto.opset_import, ir_version=_ir_version(model))
    if {call_key(node) for node in nodes_within(nodes)} & set(map(function_key, model.proto.functions)):
        part.functions.extend(model.proto.functions)
    for node in all_nodes(part):
        node.ClearField("name")  # onnxruntime refuses duplicates
    for tensor in all_tensors(part):
        weights.restore(tensor)
    return open_session(part.SerializeToString())


def _ir_version(model: Model) -> int:
    """A version that onnxruntime reads, where the model's own may be too new for it."""
    return min(max(model.proto.ir_version, 4), 10)
