"""A model with its sample inputs, as the reducer holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, NodeProto, ValueInfoProto

from .graph.scopes import all_nodes, all_tensors, fed_inputs, node_id, reads, scopes
from .tensors import weights
from .tensors.values import Value, is_dynamic


@dataclass(frozen=True, eq=False)
class Model:
    """An immutable model with its samples. `proto` has node ids (see `scopes`) and holds weights by reference."""

    proto: ModelProto
    samples: Mapping[str, Value]
    store: Path  # the folder for held weights and traces
    seed: int = 0
    origins: Mapping[str, str] = field(default_factory=dict)  # the original name of each renamed tensor
    # For calibration: the user's list, while the converter reads their files; and then the samples after the first.
    listed: tuple[str, ...] = ()
    more_samples: tuple[Mapping[str, Value], ...] = ()
    paired: bool = False  # the original's external data is in `<model>.data`, so every candidate's is
    files: Mapping[str, Path] = field(default_factory=dict)  # see `load.own_files`
    path: Path | None = None  # of the file that it was loaded from, as that was typed

    @cached_property
    def ids(self) -> list[int]:
        """The nodes' ids, scope by scope. Every editor needs them, and reading them is slow."""
        return [node_id(node) for scope in scopes(self.proto) for node in scope.body.node]

    @cached_property
    def nodes(self) -> list[NodeProto]:
        return list(all_nodes(self.proto))

    @cached_property
    def used(self) -> set[str]:
        """The names that a node reads or a scope returns."""
        names = {name for node in self.nodes for name in reads(node)}
        return names.union(*(scope.outputs for scope in scopes(self.proto)))

    @cached_property
    def held(self) -> list[weights.Reference]:
        return list(filter(None, map(weights.reference, all_tensors(self.proto))))

    @property
    def inputs(self) -> list[ValueInfoProto]:
        return fed_inputs(self.proto.graph)

    @property
    def declared_shapes(self) -> dict[str, list[int | None]]:
        """The declared shape of each tensor input. A dynamic dimension is None."""
        tensors = {value.name: value.type.tensor_type for value in self.inputs if value.type.HasField("tensor_type")}
        return {
            name: [None if is_dynamic(d) else d.dim_value for d in kind.shape.dim] for name, kind in tensors.items()
        }

    @cached_property
    def dynamic_dims(self) -> int:
        return count_dynamic_dims(self.proto)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("nodes", "used")}


def count_dynamic_dims(proto: ModelProto) -> int:
    tensors = [value.type.tensor_type for value in fed_inputs(proto.graph) if value.type.HasField("tensor_type")]
    return sum(sum(map(is_dynamic, kind.shape.dim)) if kind.HasField("shape") else 1 for kind in tensors)


def copy_of(proto: ModelProto) -> ModelProto:
    result = ModelProto()
    result.CopyFrom(proto)
    return result
