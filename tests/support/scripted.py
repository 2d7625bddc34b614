"""Run the engine in this process, on a converter that is a Python function of the model and takes no real time."""

import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from models import op_types, save

from bisect_onnx.commands.reduce import Reduction
from bisect_onnx.commands.setup import Setup
from bisect_onnx.oracles.function import FunctionOracle
from bisect_onnx.output.reports.render import terminal_lines
from bisect_onnx.runners.isolation import Isolation
from bisect_onnx.runners.job import Frame, Job, Observation, Warm
from bisect_onnx.runners.runner import Runner
from bisect_onnx.testbed.progress import Listener
from bisect_onnx.testbed.settings import Settings

LOST = Observation("lost")


class Clock:
    """The monotonic clock, plus the time that scripted runs claim to have taken."""

    def __init__(self):
        self._real, self.skipped = time.monotonic, 0.0

    def __call__(self):
        return self._real() + self.skipped


@dataclass
class Run:
    model: onnx.ModelProto
    number: int  # from 1
    warm: bool

    def has(self, *operators):
        return set(operators) <= set(op_types(self.model))


def passes(log="", seconds=0.0):
    return Observation("exit", 0, log, seconds=seconds)


def error(log, code=1, seconds=0.0):
    return Observation("exit", code, log, seconds=seconds)


def segfault(site=0x10, log="", seconds=0.0, caller=0x2000):
    frames = tuple(Frame("/lib/libconvert.so", offset, "build") for offset in (site, caller, 0x3000))
    return Observation("signal", 11, log, frames, seconds=seconds)


class ScriptedRunner(Runner):
    """`script` takes a `Run`, and returns an observation. Nothing means a pass."""

    isolation, memory_limit = Isolation(frozenset({"ptrace"})), 1 << 30

    def __init__(self, script):
        self._script, self._lock, self.runs = script, threading.Lock(), []

    def run(self, job, cancel):
        with self._lock:
            content = job.files[job.model].content
            model = onnx.ModelProto.FromString(content.read_bytes() if isinstance(content, Path) else content)
            self.runs.append(run := Run(model, len(self.runs) + 1, job.warm is not None))
            observation = self._script(run) or passes()
            if observation.seconds > job.limits.seconds:
                observation = Observation("timeout", seconds=job.limits.seconds)
            if observation.seconds:
                time.monotonic.skipped += observation.seconds  # the `clock` fixture has put a `Clock` there
            return replace(observation, warm=run.warm)

    def ask(self, *argv):
        return ""

    def slots(self):
        return 1

    def close(self):
        pass


class Transcript(Listener):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


def setup_for(script, warm=False):
    oracle = FunctionOracle(script)
    oracle.template = Job(("scripted",), warm=Warm(("python",), ("script",), ()) if warm else None)
    return Setup(oracle, ScriptedRunner(script))


@dataclass
class Reduced:
    details: dict  # as in result.json
    stopped: str | None
    runs: list[Run]
    said: list[str]
    summary: str

    @property
    def operators(self):
        return [node["op_type"] for node in self.details["nodes"]]

    @property
    def status(self):
        return self.details["status"]


def reduce(script, model=None, warm=False, **settings):
    """Into the folder `out`, by default with the strategy `quick`."""
    setup, transcript = setup_for(script, warm), Transcript()
    reduction = Reduction(Settings(**{"strategy": "quick"} | settings), transcript)
    path = model if isinstance(model, Path) else save(model)
    outcome = reduction.run(path, setup, Path("out"))
    values = {"source": path, "folder": Path("out"), "report": reduction.report, "is_newest": False}
    text = "\n".join(terminal_lines("reduce.txt", outcome=outcome, **values))
    return Reduced(outcome.details, outcome.stopped, setup.runner.runs, transcript.said, text)
