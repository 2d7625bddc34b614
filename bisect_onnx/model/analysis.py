"""A model with what passes need to know about it, each part worked out when it is first asked for."""

from dataclasses import dataclass, field
from functools import cached_property

from ..runners.worker import Bound
from .graph.constants import constants
from .graph.operators import MOST_STRUCTURAL_ELEMENTS, structural_names
from .graph.scopes import MAIN, Key
from .graph.topology import Topology
from .model import Model
from .running.trace import Trace
from .tensors.fills import Shape
from .tensors.values import is_tensor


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
