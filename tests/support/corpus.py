"""The real logs in fixtures/logs, and how often they are judged wrongly. Run it to see the figures."""

import itertools
import json
from collections import Counter
from pathlib import Path

from bisect_onnx.failures.reader import Reader
from bisect_onnx.failures.sameness import Rules, is_alike
from bisect_onnx.runners.job import Frame, Observation

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
TOOLS = sorted(path.stem for path in LOGS.glob("*.jsonl"))


def observation(run):
    frames = tuple(Frame(module, offset, "") for module, offset in run["frames"])
    return Observation(*run["ending"], run["log"], frames)


def failures(tool):
    """Each failing run with its failure, read as `nightly` does: against one control, under its own model's names."""
    control, *runs = map(json.loads, (LOGS / f"{tool}.jsonl").read_text().splitlines())
    for run in runs:
        reader = Reader(run["names"], [*run["operators"], *control["operators"]])
        reader.learn_from_control(observation(control))
        if failure := reader.failure(observation(run)):
            yield run, failure


def pairs(tool):
    """For each pair of failing runs: whether they have one label, whether they are taken to be the same, and which."""
    for (first, ours), (second, theirs) in itertools.combinations(failures(tool), 2):
        which = [f"{run['label']} ({run['variant']})" for run in (first, second)]
        yield first["label"] == second["label"], is_alike(ours, theirs, Rules()), which


if __name__ == "__main__":
    for tool in TOOLS:
        counts = Counter((is_same, taken) for is_same, taken, _ in pairs(tool))
        same, other = (counts[label, True] + counts[label, False] for label in (True, False))
        print(
            f"{tool}: {counts[False, True]} of {other} taken for the same, {counts[True, False]} of {same} told apart"
        )
