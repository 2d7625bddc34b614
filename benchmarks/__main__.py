"""Reduce the real failures with Polygraphy and with onnx-bisect, judge every result again, and write it all to docs/.

Usage: python -m benchmarks [CASE ...] [--with torch==2.13.0] [--reducers NAME,...] [--keep DIR]

`--keep DIR` keeps the results, and takes up those that are there.
"""

import argparse
import compileall
import json
import shutil
import tempfile
from pathlib import Path

import onnx

from . import cases, comparison, peer
from .comparison import DEFAULT, LINEAR, PEER, QUICK, QUICK_ALONE, Run
from .judging import bisect, timed_reduction, verdict
from .planted import nodes_of

PATIENCE = 120  # seconds for the two baselines that can take thousands of calls
LIMIT = 600  # seconds for the others
OURS = {
    "ddmin": ["--strategy=ddmin", f"--max-time={PATIENCE}"],
    QUICK: ["--strategy=quick", f"--max-time={LIMIT}"],
    DEFAULT: [f"--max-time={LIMIT}"],
    QUICK_ALONE: ["--strategy=quick", "--jobs=1", f"--max-time={LIMIT}"],
}
PUBLISHED = [PEER, LINEAR, QUICK, DEFAULT, QUICK_ALONE]
# The one that is left out may use up the limit of every reducer.
COMPARED = [name for name in cases.CASES | cases.MORE_CASES if name != "iree-tile-sizes"]


def measure(name, reducers, options, polygraphy, folder):
    case = cases.ALL_CASES[name]
    model, arguments = (
        cases.model_path(case, options.models),
        cases.oracle_arguments(case, options.models, options.extras),
    )
    original = bisect("check", model, *arguments)["signature"]  # it also installs the converter, and fills the caches
    assert case["ends"] in (original["ending"], original["kind"]), original

    def judged(reducer, path, calls, seconds, answer_seconds=None):
        found = verdict(path, arguments, original, case) if path else "no result"
        if found == "lost" and case["ends"] == "mismatch" and reducer in (PEER, LINEAR):
            found = "same" if peer.fails_check(path, folder / "bisect") else found  # by its own samples and tolerance
        path = path or model
        files = (path, *path.parent.glob("weights-*.bin"), *path.parent.glob(f"{path.name}.data"))
        size = sum(file.stat().st_size for file in files)
        nodes = len(nodes_of(onnx.load(path, load_external_data=False)))
        run = Run(name, reducer, nodes, size, found, calls, seconds, answer_seconds or seconds)
        print(comparison.row(run), flush=True)
        return run

    def run_peer(mode, start, seconds):
        return peer.reduce(polygraphy, case, arguments, options.models, start, mode, folder / mode, seconds)

    for reducer in reducers:
        if reducer == PEER:
            yield judged(PEER, *run_peer("bisect", model, LIMIT))
        elif reducer == LINEAR:
            first, kept = saved(folder, PEER), next((folder / "bisect").glob("reduced.onnx"), None)
            path, calls, seconds = run_peer("linear", kept or model, PATIENCE)
            yield judged(LINEAR, path or kept, first.calls + calls, first.seconds + seconds)
        else:
            shutil.rmtree(output := folder / reducer.replace(" ", ""), ignore_errors=True)  # or it would resume
            result, answer_seconds, seconds = timed_reduction(model, *arguments, *OURS[reducer], "-o", output)
            path = output / "minimal.onnx" if result else None
            yield judged(reducer, path, result.get("oracle_calls", 0), seconds, answer_seconds)


def saved(folder, reducer):
    path = folder / f"{reducer}.json"
    return Run(*json.loads(path.read_text())) if path.exists() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--reducers", type=lambda text: text.split(","), default=PUBLISHED)
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=Path, default=cases.HERE / "models")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if LINEAR in options.reducers and options.reducers[0] != PEER:
        parser.error(f"{LINEAR} starts from the result of {PEER}: name that first")
    polygraphy = peer.install(options.models)
    compileall.compile_dir(cases.HERE.parent / "bisect_onnx", quiet=1)  # as pip does for an installed package
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        for name in options.cases or COMPARED:
            if missing := [reducer for reducer in options.reducers if not saved(folder / name, reducer)]:
                for run in measure(name, missing, options, polygraphy, folder / name):
                    (folder / name / f"{run.reducer}.json").write_text(json.dumps(run))
        runs = [saved(folder / name, reducer) for name in COMPARED for reducer in PUBLISHED]
    if all(runs):
        comparison.write(runs, cases.HERE.parent / "docs")


if __name__ == "__main__":
    main()
