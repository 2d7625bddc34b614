"""A model as stages that run one after the other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from ...model.running.equivalence import Sample
from ...model.tensors.values import Value
from ..revisions import Change, Revision


@dataclass(frozen=True)
class Stage:
    revision: Revision
    is_device: bool
    share: float  # of the work
    nodes: Sequence[NodeProto]  # the user's, without those that compute constants
    changes: Sequence[Change] = ()
    unsteady: Sequence[str] = ()  # the outputs that rounding decides
    is_flat: bool = False  # its outputs are almost uniform on every sample
    reasons: Sequence[tuple[str, Sequence[NodeProto]]] = ()  # why the host has it, with the nodes that are meant
    others_are: str = "beside"  # where its other nodes are, seen from those
    also_moved: tuple[str, Sequence[NodeProto]] | None = None  # a reason for cheap nodes that the device could have had


@dataclass(frozen=True)
class Split:
    stages: Sequence[Stage]
    device_share: float
    unit: str  # that the shares are of
    caveats: Sequence[str]  # besides those of the changes
    max_error: float
    samples: Sequence[Sample]  # on which the chain equals the original
    expected: Mapping[str, Value]  # the original's outputs on the first of them


class NoSplit(Exception):
    """The message says why, as the end of a sentence."""
