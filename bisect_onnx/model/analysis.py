"""A model with what passes need to know about it, each part worked out when it is first asked for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from onnx import ModelProto, TensorProto

from ..runners.worker import Bound
from .graph.operators import MOST_STRUCTURAL_ELEMENTS, is_standard, structural_names
from .graph.scopes import MAIN, Key, Scope, attribute, reads, scopes
from .graph.topology import Topology
from .model import Model
from .running.trace import Trace
from .samples.fills import Shape
from .samples.values import is_tensor


def constants(proto: ModelProto) -> Iterator[tuple[Key, TensorProto]]:
    """Each initializer, and the value of each Constant node."""
    return constants_in(scopes(proto))


def constants_in(found: Iterable[Scope]) -> Iterator[tuple[Key, TensorProto]]:
    for scope in found:
        for tensor in scope.graph.initializer if scope.graph else ():
            yield (scope.id, tensor.name), tensor
        for node in scope.body.node:
            value = attribute(node, "value") if node.op_type == "Constant" and is_standard(node) else None
            if value and value.HasField("t") and node.output:
                yield (scope.id, node.output[0]), value.t


@dataclass(frozen=True, eq=False)
class Analysis:
    model: Model
    bound: Bound = Bound(600.0)  # for each time that the model or a candidate is run
    crashing: set[str] = field(default_factory=set)  # see `Trace`

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.model.proto)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.model, self.topology, self.crashing, self.bound)

    @cached_property
    def used(self) -> set[str]:
        """The names that a node reads or a scope returns."""
        names = {name for node in self.model.nodes for name in reads(node)}
        return names.union(*(scope.outputs for scope in self.topology.scopes.values()))

    @cached_property
    def data_sources(self) -> dict[Key, Shape]:
        """The inputs and constants that hold data, as opposed to shapes and axes."""
        inputs = [value.name for value in self.model.inputs if is_tensor(value.type)]
        shapes = {(MAIN, name): self.model.samples[name].shape for name in inputs}
        shapes |= {key: tuple(tensor.dims) for key, tensor in constants(self.model.proto)}
        structure = structural_names(self.model.proto)
        return {
            key: shape
            for key, shape in shapes.items()
            if key[1] not in structure or len(shape) > 1 or sum(shape) > MOST_STRUCTURAL_ELEMENTS
        }
