"""The `split` folder, and its entry in `workaround.json`."""

import io
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ... import atomic
from ...legalize.split.results import Split, Stage
from ...model.tensors.values import as_npy
from ...runners.job import MODEL_FILE
from ..folder.result_folder import save_model
from ..folder.workaround_folder import SPLIT
from .changes import change_details, node_details

SCRIPT, STAGES, SAMPLE = "run.py", "stages.json", "sample.npz"


def split_details(split: Split, caveats: Sequence[str], run_by: Sequence[str], is_compared: bool) -> dict[str, Any]:
    """`caveats` are besides the split's own."""
    earned = [caveat.text for stage in split.stages for change in stage.changes for caveat in change.caveats]
    return {
        "device_share": split.device_share,
        "share_of": split.unit,
        "stages": [_stage(stage, f"{SPLIT}/{name}") for name, stage in _named(split).items()],
        "caveats": list(dict.fromkeys([*split.caveats, *earned, *caveats])),
        "max_error": split.max_error,
        "samples": [sample.label for sample in split.samples],
        "run_by": list(run_by),
        "compared": is_compared,
    }


def _named(split: Split) -> dict[str, Stage]:
    """Each stage has a folder, so that its external data has the name that converters look for."""
    return {f"{number}-{_side(stage)}/{MODEL_FILE}": stage for number, stage in enumerate(split.stages, 1)}


def _side(stage: Stage) -> str:
    return "device" if stage.is_device else "host"


def _link(stage: Stage, path: str) -> dict[str, Any]:
    model = stage.revision.model
    inputs, outputs = ([value.name for value in side] for side in (model.inputs, model.proto.graph.output))
    return {"model": path, "on": _side(stage), "inputs": inputs, "outputs": outputs}


def _stage(stage: Stage, path: str) -> dict[str, Any]:
    reasons = [*stage.reasons, *filter(None, [stage.also_moved])]
    return _link(stage, path) | {
        "share": stage.share,
        "operators": dict(Counter(node.op_type for node in stage.nodes).most_common()),
        "changes": list(map(change_details, stage.changes)),
        "reasons": [{"reason": why, "nodes": list(map(node_details, nodes))} for why, nodes in reasons],
    }


def save_split(split: Split, folder: Path) -> None:
    """The folder works on its own, wherever it is copied."""
    for name, stage in _named(split).items():
        save_model(stage.revision.candidate, (folder / name).parent)
    inputs, outputs = split.samples[0].values, split.expected
    stages = [_link(stage, name) for name, stage in _named(split).items()]
    atomic.write_json(folder / STAGES, {"inputs": list(inputs), "outputs": list(outputs), "stages": stages})
    atomic.write_bytes(folder / SCRIPT, resources.files(__package__).joinpath("run_split.py").read_bytes())
    values = [*inputs.values(), *outputs.values()]
    arrays = [array for value in values if isinstance(value, np.ndarray) and (array := as_npy(value)) is not None]
    if len(arrays) == len(values):
        np.savez(buffer := io.BytesIO(), *arrays)
        atomic.write_bytes(folder / SAMPLE, buffer.getvalue())
