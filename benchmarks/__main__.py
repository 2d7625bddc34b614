"""Reduce the real failures with Polygraphy and with onnx-bisect, judge every result again, and write it all to docs/.

Usage: python -m benchmarks [CASE ...] [--with torch==2.13.0] [--reducers NAME,...] [--keep DIR]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from . import cases, comparison, peer
from .comparison import DEFAULT, DEFAULT_ALONE, LINEAR, PEER, QUICK, QUICK_ALONE, Run
from .planted import nodes_of

PATIENCE = 120  # seconds for the two baselines that can take thousands of calls
OURS = {
    "ddmin": ["--strategy=ddmin", f"--max-time={PATIENCE}"],
    QUICK: ["--strategy=quick"],
    DEFAULT: [],
    QUICK_ALONE: ["--strategy=quick", "--jobs=1"],
    DEFAULT_ALONE: ["--jobs=1"],
}


def bisect(*arguments):
    command = [sys.executable, "-m", "bisect_onnx", *arguments, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}")


def verdict(path, arguments, original):
    """From a cold run of the real converter."""
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError:
        return "invalid"
    shaped = "--input-shape" in arguments
    plain, inputs = arguments[:-2] if shaped else arguments, path.with_name("inputs")
    samples = ["--inputs", inputs] if inputs.is_dir() and any(inputs.iterdir()) else []
    seen = bisect("check", path, *plain, *samples, f"--timeout={peer.RUN_SECONDS}").get("signature")
    if seen is None:
        return "lost"
    if any(seen[key] != original[key] for key in ("kind", "ending", "message")):
        return "another"
    return "same" if seen["site"] == original["site"] else "another site"


def measure(name, options, polygraphy, folder):
    case = cases.CASES[name]
    model, arguments = (
        cases.model_path(case, options.models),
        cases.oracle_arguments(case, options.models, options.extras),
    )
    original = bisect("check", model, *arguments)["signature"]  # it also installs the converter, and fills the caches
    assert case["ends"] in (original["ending"], original["kind"]), original

    def judged(reducer, path, calls, seconds):
        found = verdict(path, arguments, original) if path else "no result"
        path = path or model
        files = (path, *path.parent.glob("weights-*.bin"), *path.parent.glob(f"{path.name}.data"))
        size = sum(file.stat().st_size for file in files)
        run = Run(name, reducer, len(nodes_of(onnx.load(path, load_external_data=False))), size, found, calls, seconds)
        print(comparison.row(run), flush=True)
        return run

    if PEER in options.reducers:
        first = peer.reduce(polygraphy, case, arguments, model, "bisect", folder / "bisect", 30 * PATIENCE)
        yield judged(PEER, *first)
    if {PEER, LINEAR} <= set(options.reducers):
        second = peer.reduce(polygraphy, case, arguments, first[0] or model, "linear", folder / "linear", PATIENCE)
        yield judged(LINEAR, second[0] or first[0], first[1] + second[1], first[2] + second[2])
    for reducer in (reducer for reducer in OURS if reducer in options.reducers):
        start, output = time.monotonic(), folder / reducer.replace(" ", "")
        result = bisect(model, *arguments, *OURS[reducer], "-o", output)
        path = output / "minimal.onnx" if result else None
        yield judged(reducer, path, result.get("oracle_calls", 0), time.monotonic() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--reducers", type=lambda text: text.split(","), default=[PEER, LINEAR, *OURS])
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=Path, default=cases.HERE / "models")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the results")
    options = parser.parse_args()
    polygraphy, runs = peer.install(options.models), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        for name in options.cases or cases.CASES:
            runs += measure(name, options, polygraphy, folder / name)
            (folder / "runs.json").write_text(json.dumps(runs))
    if len(runs) == len(cases.CASES) * (len(OURS) + 2):
        comparison.write(runs, cases.HERE.parent / "docs")


if __name__ == "__main__":
    main()
