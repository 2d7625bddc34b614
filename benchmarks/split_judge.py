"""Whether a split holds: the chain equals the original, and the converter, run by hand, takes each device stage."""

import runpy
import shutil
import tempfile
from pathlib import Path

import onnx

from . import cases
from .cure_judge import agree, conversion_objection, inputs_of, interpreter, reference, sample_for, unseen_sample


def objection(case, models, folder, split):
    """Why the `split` of workaround.json is of no use, or None. Each stage gets the values of an unseen sample."""
    original, stages = cases.model_path(case, models), split["stages"]
    try:
        feeds, expected = sample(case, models, [folder / stage["model"] for stage in stages])
        tensors = dict(feeds)
        for stage in stages:
            results = reference(folder / stage["model"], {name: tensors[name] for name in stage["inputs"]})
            tensors |= dict(zip(stage["outputs"], results, strict=True))
        by_script = list(runpy.run_path(str(folder / "split/run.py"))["run"](feeds).values())
    except Exception as error:
        return f"the chain does not run in onnxruntime: {error}"
    outputs = [tensors[value.name] for value in onnx.load(original, load_external_data=False).graph.output]
    if not (agree(expected, outputs, 1e-4) and agree(expected, by_script, 1e-4)):
        return "the chain's results differ in onnxruntime"
    for stage in (stage for stage in stages if stage["on"] == "device"):
        given, wanted = {name: tensors[name] for name in stage["inputs"]}, [tensors[name] for name in stage["outputs"]]
        with tempfile.TemporaryDirectory() as temporary:
            copy = shutil.copytree((folder / stage["model"]).parent, Path(temporary, "stage"))
            if why := conversion_objection(case, interpreter(case, models), copy / "model.onnx", given, wanted):
                return f"{stage['model']}: {why}"
    return None


def sample(case, models, stages):
    """The stages may have frozen shapes."""
    original = cases.model_path(case, models)
    if "unseen" in case:
        return unseen_sample(original, models / case["unseen"])
    inputs = inputs_of(original)
    declared = {name: kind for stage in stages for name, kind in inputs_of(stage).items() if name in inputs}
    return sample_for(original, inputs | declared)
