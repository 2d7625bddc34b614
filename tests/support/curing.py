"""Run `workaround` in this process, on converters that are Python functions. No rule replaces Exp or Log."""

import json
import uuid
from pathlib import Path

import onnx
import scripted
from models import op_types, save
from scripted import error

from bisect_onnx.commands.workaround import Workaround
from bisect_onnx.output.reports.render import terminal_lines
from bisect_onnx.runners.job import Job
from bisect_onnx.testbed.settings import Settings

OUT = Path("out")


def work_around(script, model=None, repros=False, **settings):
    """`workaround.json`, with the summary, the model, and the runs of the converter."""
    setup, transcript = scripted.setup_for(script), scripted.Transcript()
    setup.oracle.template = Job((uuid.uuid4().hex,))  # another script's stored runs do not hold for this one
    search = Workaround(Settings(**{"strategy": "quick"} | settings), transcript, repros)
    delivery = search.run(model if isinstance(model, Path) else save(model), setup, OUT)
    return json.loads((OUT / "workaround.json").read_text()) | {
        "summary": "\n".join(terminal_lines("workaround.txt", delivery=delivery, folder=OUT)),
        "model": onnx.load(OUT / "model.onnx"),
        "runs": setup.runner.runs,
    }


def rejects(*operators):
    def script(run):
        found = [operator for operator in operators if run.has(operator)]
        return error(f"error: no layer for {found[0]}") if found else None

    return script


def takes_only(*operators):
    """It does not say what it lacks."""
    return lambda run: error("error: unsupported model") if set(op_types(run.model)) - set(operators) else None


def fuses(run, first, second):
    made_by = {node.output[0]: node.op_type for node in run.model.graph.node}
    return any((made_by.get(node.input[0]), node.op_type) == (first, second) for node in run.model.graph.node)


def changes(result):
    return [(change["rewrite"], [node["name"] for node in change["nodes"]]) for change in result["changes"]]


def rewrites(result):
    return [change["rewrite"] for change in result["changes"]]


def remaining(result):
    return [[node["name"] for node in left["nodes"]] for left in result["remaining"]]
