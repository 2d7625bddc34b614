"""What a converter makes of a model as it is, and after onnxslim or onnxsim.

These verdicts do not depend on onnx-bisect, so they are kept in the models' folder, under `verdicts`.
"""

import hashlib
import json
import tempfile
from pathlib import Path

from . import cases
from .cure_judge import objection, succeeds

SIMPLIFIERS = {"onnxslim": "0.1.98", "onnxsim": "0.8.1"}


def works_as_it_is(name, case, models):
    return kept(name, case, models, lambda: objection(case, models, cases.model_path(case, models))) is None


def works_simplified(tool, name, case, models):
    def judge():
        needs = [f"{tool}=={SIMPLIFIERS[tool]}", "onnxruntime"]
        program = cases.environment({"oracle": f"{tool}@{SIMPLIFIERS[tool]}", "needs": needs}, models) / tool
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "model.onnx")
            succeeds([program, cases.model_path(case, models), target], folder)
            return objection(case, models, target) if target.exists() else f"{tool} wrote no model"

    return kept(f"{name}-{tool}-{SIMPLIFIERS[tool]}", case, models, judge) is None


def kept(name, case, models, judge):
    """What `judge` objects. It is asked again if the case or its model has changed."""
    digest = hashlib.sha256(json.dumps(case, sort_keys=True).encode() + cases.model_path(case, models).read_bytes())
    path = models / "verdicts" / f"{name}-{digest.hexdigest()[:8]}.json"
    if not path.exists():
        text = json.dumps({"objection": judge()})
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return json.loads(path.read_text())["objection"]
