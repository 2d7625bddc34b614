"""Get a model ready for the search: a name for each node, and its results in float."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import BadInput
from ..model.graph.names import tensor_names
from ..model.graph.scopes import all_nodes, node_id
from ..model.model import Model, copy_of
from ..model.running.reference import ending_at
from ..runners import worker
from ..runners.job import OutOfTime
from .inside import references
from .measure import OwnScale
from .quantizer import BOUND
from .samples import Samples
from .simulation import Experiment

MOST_FOR_RANGES = 32  # calibration samples whose outputs help to tell the ranges


def with_node_names(model: Model) -> Model:
    """Quantizers know nodes by name. One that has none of its own, fit for a line of text, gets its position."""
    counts, proto = Counter(node.name for node in model.nodes), copy_of(model.proto)
    for node in all_nodes(proto):
        if counts[node.name] > 1 or node.name.strip().splitlines() != [node.name]:
            node.name = f"{' '.join(node.name.split())}#{node_id(node)}"
    return replace(model, proto=proto)


def experiment_on(model: Model, path: Path, ends: Sequence[str], samples: Samples) -> Experiment:
    """`path` is the model's file. `ends` are the tensors that the oracle gives, if not the model's outputs."""
    if unknown := sorted(set(ends).difference(tensor_names(model.proto))):
        raise BadInput(f"The oracle is to end at {unknown[0]!r}, which the model lacks.", "Check its options.")
    path, judged = ending_at(ends, path) if ends else path, list(samples.judged.values())
    try:
        found = worker.call(BOUND, references, path, [*judged, *samples.calibration[:MOST_FOR_RANGES]])
    except (OutOfTime, OSError, MemoryError):
        raise
    except Exception as error:
        raise BadInput(
            f"The error is measured against onnxruntime, which does not run the model on these samples: {error}",
            "Give samples that it runs on. If it lacks an operator, export the model without that.",
        ) from None
    names = list(ends) or [value.name for value in model.proto.graph.output]
    scale = OwnScale(names, found[: len(judged)], found[len(judged) :])
    return Experiment(model, path, samples.calibration, judged, scale)
