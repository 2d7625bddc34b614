"""Run an ONNX file, and look at the tensors inside it. Runs in the worker process."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from ..model.graph.operators import SELECTIONS, SHAPE_READERS
from ..model.graph.scopes import attribute, fed_inputs, reads
from ..model.running.runtime import open_session, run_session
from ..model.tensors.fills import Array, is_float
from .measure import Reference, typical_error
from .samples import Sample

PROBABILITIES = {"Sigmoid", "HardSigmoid", "Softmax"}


class Copy:
    """A model to change and run, whose external data stays where it is."""

    def __init__(self, path: Path) -> None:
        self._path, self.proto = path, ModelProto.FromString(path.read_bytes())
        self.graph = self.proto.graph

    def fresh(self) -> str:
        return uuid.uuid4().hex

    def session(self, outputs: Iterable[str] | None = None) -> Any:
        """It gives these tensors, or else the model's own outputs."""
        own = [value.SerializeToString() for value in self.graph.output]
        if outputs is not None:
            self.graph.ClearField("output")
            self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        with self._written() as path:
            self.graph.ClearField("output")
            self.graph.output.extend(map(onnx.ValueInfoProto.FromString, own))
            return open_session(str(path))

    @contextmanager
    def _written(self) -> Iterator[Path]:
        (path := self._path.with_name(f"{self.fresh()}.onnx")).write_bytes(self.proto.SerializeToString())
        try:
            yield path
        finally:
            path.unlink()

    def of_type(self, kind: str) -> set[str]:
        """The inputs and results that onnxruntime gives this type, such as "tensor(float)"."""
        session = self.session(name for node in self.graph.node for name in node.output if name)
        return {value.name for value in (*session.get_inputs(), *session.get_outputs()) if value.type == kind}

    def redirect(self, names: Mapping[str, str]) -> None:
        """Let the nodes and the outputs that there are now take other tensors."""
        for node in self.graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
        for value in self.graph.output:
            value.name = names.get(value.name, value.name)


def data_tensors(graph: GraphProto) -> list[str]:
    """The inputs, and the results that depend on their values and not only on their shapes."""
    found = dict.fromkeys(value.name for value in fed_inputs(graph))
    for node in graph.node:
        if node.op_type not in SHAPE_READERS and not found.keys().isdisjoint(reads(node)):
            found |= dict.fromkeys(filter(None, node.output))
    return list(found)


def references(path: Path, samples: Sequence[Sample]) -> list[Reference]:
    model = Copy(path)
    names = [value.name for value in model.graph.output]
    producers = {name: node for node in model.graph.node for name in node.output}
    sources = [_probabilities_in(name, producers) for name in names]
    wanted = list(dict.fromkeys([*names, *(name for found in sources for name in found)]))
    session, found = model.session(wanted), []
    for sample in samples:
        values = dict(zip(wanted, run_session(session, sample), strict=True))
        marks = {
            position: np.isin(values[name], np.concatenate([values[source].ravel() for source in sources[position]]))
            for position, name in enumerate(names)
            if sources[position]
        }
        found.append(Reference([values[name] for name in names], marks))
    return found


def _probabilities_in(output: str, producers: Mapping[str, NodeProto]) -> list[str]:
    """The results of a Sigmoid or a Softmax whose elements may reach this output unchanged."""
    found, seen, left = [], {output}, [output]
    while left:
        if (node := producers.get(name := left.pop())) and node.op_type in PROBABILITIES:
            found.append(name)
        elif node and node.op_type in SELECTIONS:
            left += set(node.input) - seen
            seen.update(node.input)
    return found


def run_as_written(path: Path, names: Sequence[str], samples: Sequence[Sample]) -> list[list[object]]:
    """The outputs of a converted model, which may have renamed them, and changed the precision of its inputs."""
    model = _as_written(path)
    own = [value.name for value in model.graph.output]
    if len(own) != len(names) and not set(own) >= set(names):
        raise ValueError(f"it has the outputs {', '.join(own)}, and the original has {', '.join(names)}")
    session = model.session(names if set(own) >= set(names) else own)
    return [run_session(session, _fitted(sample, model.graph)) for sample in samples]


def _as_written(path: Path) -> Copy:
    """onnxruntime computes a chain of float16 nodes in float32. Two Identity nodes in a row make it round."""
    model = Copy(path)
    casts = (attribute(node, "to") for node in model.graph.node)
    types = [*(to.i for to in casts if to), *(value.type.tensor_type.elem_type for value in model.graph.input)]
    if TensorProto.FLOAT16 not in types:
        return model
    halves = model.of_type("tensor(float16)")
    for node in list(model.graph.node):
        for position, name in enumerate(node.output):
            if name in halves:
                node.output[position], between = model.fresh(), model.fresh()
                model.graph.node.append(helper.make_node("Identity", [node.output[position]], [between]))
                model.graph.node.append(helper.make_node("Identity", [between], [name]))
    return model


def _fitted(sample: Sample, graph: GraphProto) -> dict[str, Array]:
    values, fitted = list(sample.values()), {}
    for position, value in enumerate(fed_inputs(graph)):
        data = sample[value.name] if value.name in sample else values[position]
        fitted[value.name] = data.astype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    return fitted


def values_in(path: Path, names: Iterable[str], sample: Sample) -> dict[str, Array]:
    """Of those of these tensors that the model has, and that hold floats."""
    model = _as_written(path)
    known = {name for node in model.graph.node for name in node.output}
    wanted = [name for name in dict.fromkeys(names) if name in known]
    values = run_session(model.session(wanted), _fitted(sample, model.graph)) if wanted else []
    found = {**sample, **dict(zip(wanted, values, strict=True))}
    return {name: v for name, v in found.items() if isinstance(v, np.ndarray) and is_float(v.dtype) and v.size}


def errors_along(original: Path, result: Path, probes: Sequence[str], sample: Sample) -> dict[str, float]:
    """The error of each probe that the result has: a converted model, or an archive of the probes' values."""
    expected = values_in(original, probes, sample)
    if result.suffix == ".npz":
        with np.load(result) as archive:
            actual = {probes[int(key)]: value for key, value in archive.items()}
    else:
        actual = values_in(result, probes, sample)
    return {
        name: typical_error(expected[name], actual[name])
        for name in probes
        if name in expected and name in actual and expected[name].squeeze().shape == actual[name].squeeze().shape
    }
