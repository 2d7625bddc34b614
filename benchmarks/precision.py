"""What `precision` keeps in float and what that costs, beside trying one layer at a time.

Usage: python -m benchmarks.precision [CASE ...] [--with REQUIREMENT] [--max-time SECONDS] [--no-layers]

CASE is a name, or a pattern for names. precision_judge.py runs the lines of every answer by hand.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import bisect_onnx
from bisect_onnx.commands.precision import Precision
from bisect_onnx.model.graph.scopes import node_id
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS
from bisect_onnx.presets.resolve import OracleRequest
from bisect_onnx.runners.job import OutOfTime
from bisect_onnx.testbed.progress import Listener
from bisect_onnx.testbed.settings import Settings

from . import cases, precision_cases

ORT, RKNN = "onnxruntime-quantize@1.32.0", "rknn-build@2.5.0"
QUANTIZERS = {
    "static": (ORT, {"mode": "static"}),
    "per-channel": (ORT, {"mode": "static", "per_channel": "true"}),
    "dynamic": (ORT, {"mode": "dynamic"}),
    "float16": (ORT, {"mode": "float16"}),
    "rknn": (RKNN, {}),
}
PAIRS = {
    **dict.fromkeys(["boxes_and_scores", "outlier_channel", "outlier_and_boxes"], "static rknn"),
    "large_squares": "float16",
    **dict.fromkeys(["outlier_among_100", "outlier_among_1000"], "static rknn"),
    "minilm": "dynamic static",
    "resnet50": "per-channel rknn",
    "text_detector": "per-channel",
}
CASES = {f"{network}-{kind}": (network, kind) for network, kinds in PAIRS.items() for kind in kinds.split()}
COLUMNS = ("Case", "Nodes", "Status", "Kept", "Work", "Error", "By hand", "Cosine", "Calls", "Seconds", "One at a time")


class OneAtATime(Precision):
    """As NNCF and AIMET do: try each layer alone, and then add layers in the order of their gains.

    It has the same quantizer, samples and measure, and runs as many trials side by side.
    """

    def _deliver(self, search, result, folder):
        quantizer, kept = self._quantizer, None
        nodes = [node for node in self._experiment.model.proto.graph.node if node.op_type != "Constant"]
        if result.oracle.keeping().schemes[0].is_dynamic:
            nodes = [node for node in nodes if node.op_type in ("MatMul", "Gemm", "Conv", "Gather")]
        with suppress(OutOfTime):
            alone = sorted(quantizer.each([frozenset([node_id(node)]) for node in nodes]), key=lambda one: one.error)
            growing = [frozenset().union(*(one.keep for one in alone[:size])) for size in range(1, len(alone) + 1)]
            kept = next((len(tried.keep) for tried in quantizer.each(growing) if tried.is_accurate), None)
        costs = f"{quantizer.testbed.calls} calls, {time.monotonic() - self._began:.0f} s"
        return f"{kept} kept, {costs}" if kept else f"no answer after {costs}"


def by_hand(network, kind, answer, when, options):
    """What precision_judge.py says of the answer in this file, or of keeping no node."""
    name, _, version = QUANTIZERS[kind][0].partition("@")
    python = environments.obtain(PRESETS[name], version, options.extras if kind == "rknn" else (), print).python
    folder = precision_cases.folder_of(network, options.models)
    command = [
        python,
        cases.HERE.absolute() / "precision_judge.py",
        folder,
        answer,
        when,
        str(1 + (network == "minilm")),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.strip().rpartition("\n")[2])


def search(network, kind, output, options):
    folder, (oracle, settings) = precision_cases.folder_of(network, options.models), QUANTIZERS[kind]
    return bisect_onnx.precision(
        folder / "model.onnx",
        oracle,
        output=output,
        inputs=folder / "given",
        oracle_options=settings,
        with_requirements=options.extras if kind == "rknn" else (),
        max_time=options.max_time,
    )


def one_at_a_time(network, kind, output, options):
    folder, (oracle, settings) = precision_cases.folder_of(network, options.models), QUANTIZERS[kind]
    request = OracleRequest(oracle, settings, extras=options.extras if kind == "rknn" else ())
    peer = OneAtATime(Settings(inputs=folder / "given", max_time=options.max_time), Listener(), None, None)
    return peer.run(folder / "model.onnx", request, output)


def measure(name, scratch, options):
    network, kind = CASES[name]
    found = search(network, kind, scratch / name, options).details
    row = {
        "Case": name,
        "Nodes": precision_cases.node_count(network, options.models),
        "Status": found["status"],
        "Kept": len(found["keep"]),
        "Work": f"{found['share_of_work']:.0%}",
        "Error": f"{found['error_before']:.2g} → {found['error_after']:.2g}",
        "Calls": found["oracle_calls"],
        "Seconds": round(found["seconds"]),
    }
    if found["lines"]:
        before, after = (
            by_hand(network, kind, scratch / name / "precision.json", w, options) for w in ("before", "after")
        )
        row["By hand"] = f"{before['error']:.2g} → {after['error']:.2g}"
        row["Cosine"] = f"{before['cosine']:.4f} → {after['cosine']:.4f}"
    return row | {"One at a time": one_at_a_time(network, kind, scratch / "peer", options) if options.layers else ""}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], metavar="CASE")
    add("--with", dest="extras", action="append", default=[], metavar="REQUIREMENT", help="for rknn's environment")
    add("--models", type=lambda text: Path(text).absolute(), default=cases.HERE.absolute() / "models", metavar="DIR")
    add("--max-time", type=float, default=600, metavar="SECONDS", help="for each search")
    add("--no-layers", dest="layers", action="store_false", help="leave out trying one layer at a time")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.names if not fnmatch.filter(CASES, pattern)]:
        sys.exit(f"No case matches {unknown[0]}. The cases are: {', '.join(CASES)}")
    print(f"| {' | '.join(COLUMNS)} |")
    for name in dict.fromkeys(name for pattern in options.names for name in fnmatch.filter(CASES, pattern)):
        with tempfile.TemporaryDirectory() as scratch:
            row = measure(name, Path(scratch), options)
        print(f"| {' | '.join(str(row.get(column, '')) for column in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
