"""Measure how a night's time grows with its models, and shrinks with a cluster's workers.

Usage: python -m benchmarks.nights [models] [workers]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

OPERATORS = ("Relu", "Neg", "Abs", "Tanh", "Softsign", "Floor")
PLANTED = ("Sigmoid", "Erf")  # one model in twenty has one of them
ORACLE = "! grep -q Sigmoid {model} || kill -SEGV $$; ! grep -q Erf {model} || kill -ABRT $$"
WAIT_SECONDS = 2


def write_models(folder, count, planted):
    """Chains of eight nodes. No two are alike."""
    folder.mkdir()
    for number in range(count):
        names = [OPERATORS[number // len(OPERATORS) ** place % len(OPERATORS)] for place in range(8)]
        names[7] = PLANTED[number // 20 % 2] if planted and number % 20 == 0 else names[7]
        nodes = [helper.make_node(name, [f"v{n}"], [f"v{n + 1}"]) for n, name in enumerate(names)]
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8])] for name in ("v0", "v8")]
        graph, opsets = helper.make_graph(nodes, "chain", *ends), [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), folder / f"{number}.onnx")


def night(count, oracle, *options, planted):
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder, "zoo"), count, planted)
        command = [sys.executable, "-m", "bisect_onnx", "nightly", "zoo", "--oracle", oracle, "--json", *options]
        start = time.monotonic()
        summary = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
        assert (summary["judged"], len(summary["failures"])) == (count, len(PLANTED) * planted)
        return time.monotonic() - start


def models():
    few, many = (night(count, ORACLE, planted=True) for count in (100, 1000))
    print(f"100 models: {few:.1f} s. 1,000 models: {many:.1f} s, which is {many / few:.1f} times as long.")


def workers():
    from distributed import LocalCluster

    seconds = []
    for count in (1, 8):
        with LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            oracle = f"sleep {WAIT_SECONDS} # {{model}}"
            seconds.append(night(200, oracle, "--cluster", cluster.scheduler_address, planted=False))
    one, eight = seconds
    print(f"200 models. One worker: {one:.1f} s. Eight: {eight:.1f} s, which is {one / eight:.1f} times as fast.")


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["models", "workers"])
    for part in parser.parse_args().parts:
        {"models": models, "workers": workers}[part]()
