"""Reduce a model with gigabytes of external data, and measure our own memory and the disk space that a run takes.

Usage: python -m benchmarks.large [--gigabytes 3] [--layers 48]
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper

# It needs two layers that are far apart, so that many candidates are large.
CONVERTER = """import os, sys
data = open(sys.argv[1], "rb").read()
if b"early" in data and b"late" in data: os.abort()"""
MB = 10**6


def build(folder, gigabytes, layers):
    side = int((gigabytes * 1e9 / 4 / layers) ** 0.5) + 1
    nodes, weights, rng = [], [], np.random.default_rng(0)
    with (folder / "weights.data").open("wb") as file:
        for layer in range(layers):
            weight = TensorProto(name=f"w{layer}", dims=[side, side], data_type=TensorProto.FLOAT, raw_data=b"")
            onnx.external_data_helper.set_external_data(weight, "weights.data", file.tell(), 4 * side * side)
            weight.ClearField("raw_data")
            weights.append(weight)
            ((rng.random((side, side), np.float32) - 0.5) / side**0.5).tofile(file)
            name = {layers // 5: "early", layers - 3: "late"}.get(layer)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"y{layer}"], name))
            nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, [1, side])] for index in (0, layers)]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "large.onnx").write_bytes(model.SerializeToString())


def disk_use(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def high_water_mark(process):
    """The kernel's own record of the most that this process, without its children, has held."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--layers", type=int, default=48)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder, options.gigabytes, options.layers)
        scratch, output = folder / "scratch", folder / "output"
        scratch.mkdir()
        oracle = shlex.join([sys.executable, "-c", CONVERTER]) + " {model}"
        command = [sys.executable, "-m", "bisect_onnx", "large.onnx", "--oracle", oracle, "-o", output]
        peaks, start = {}, time.monotonic()
        process = psutil.Popen(
            command, cwd=folder, env=os.environ | {"TMPDIR": str(scratch)}, stdout=subprocess.DEVNULL
        )
        while process.poll() is None:
            now = {"Our memory": high_water_mark(process), "Scratch space": disk_use(scratch)}
            now["Output folder"] = disk_use(output)
            peaks = {label: max(size, peaks.get(label, 0)) for label, size in now.items()}
            time.sleep(0.05)
        result = json.loads((output / "result.json").read_text())
    print(result["original"], "->", result["minimal"], result["status"], f"exit {process.returncode}")
    print(f"{result['oracle_calls']} oracle calls, {time.monotonic() - start:.0f} s")
    for label, size in peaks.items():
        print(f"{label}, at most: {size / MB:,.0f} MB")


if __name__ == "__main__":
    main()
