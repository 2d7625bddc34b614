"""Measure onnx-bisect's own time and memory on models of growing size, with one planted bug.

Usage: python -m benchmarks.scaling [NODES ...] [--strategy NAME]
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .footprint import watch

WIDTH, BLOCK, PLACE = 8, 5, 0.62


def residual_network(nodes):
    """Blocks that are all alike, so that no guess finds the one that has the bug."""
    rng, made, weights, last = np.random.default_rng(0), [], [], "x"
    for block in range(nodes // BLOCK):
        names = [f"block{block}_{part}" for part in ("product", "sum", "relu", "scaled", "out")]
        shapes = {f"w{block}": (WIDTH, WIDTH), f"b{block}": (WIDTH,)}
        weights += [numpy_helper.from_array(rng.normal(0, 0.05, s).astype("f"), name) for name, s in shapes.items()]
        steps = [("MatMul", last, f"w{block}"), ("Add", names[0], f"b{block}"), ("Relu", names[1])]
        steps += [("Tanh", names[2]), ("Sub", names[3], last)]
        made += [helper.make_node(op, reads, [name], name) for (op, *reads), name in zip(steps, names, strict=True)]
        last = names[-1]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH])] for name in ("x", last)]
    graph = helper.make_graph(made, "residual", *ends, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def measure(path, block, strategy):
    """Runs in a process of its own, so that the peak memory is this reduction's."""
    import bisect_onnx
    from bisect_onnx.model.running import validity
    from bisect_onnx.reduction import shrinker

    spent = {"oracle": 0.0, "validation": 0.0, "candidates": 0}

    def timed(function, key):
        def wrapper(*arguments):
            start = time.perf_counter()
            try:
                return function(*arguments)
            finally:
                spent[key] += time.perf_counter() - start

        return wrapper

    def counted(*arguments, build=shrinker.Shrinker.build):
        spent["candidates"] += 1
        return build(*arguments)

    def fails(candidate):
        data = candidate.read_bytes()
        return all(f"\x1a{chr(len(n))}{n}".encode() in data for n in (f"block{block}_sum", f"block{block}_relu"))

    bisect_onnx.check(residual_network(BLOCK), bool)  # the imports, here and in the validator, are not counted
    validity.objection, shrinker.Shrinker.build = timed(validity.objection, "validation"), counted
    start = time.perf_counter()
    result = bisect_onnx.reduce(path, timed(fails, "oracle"), strategy=strategy)
    own = time.perf_counter() - start - spent["oracle"] - spent["validation"]
    print(json.dumps(spent | {"own": own, "calls": result.oracle_calls, **result.details["minimal"]}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 5000, 50_000], metavar="NODES")
    parser.add_argument("--strategy", default="quick")
    options = parser.parse_args()
    print("| Nodes | Result | Oracle calls | Candidates | Our seconds | For each candidate, ms | Validation, s | MB |")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(residual_network(size), path := Path(folder, "model.onnx"))
            call = f"measure({str(path)!r}, {int(PLACE * size / BLOCK)}, {options.strategy!r})"
            with Path(folder, "figures.json").open("w+") as figures:
                _, [memory] = watch([sys.executable, "-c", f"from benchmarks.scaling import *; {call}"], stdout=figures)
                figures.seek(0)
                run = json.load(figures)
        cells = [f"{size:,}", run["nodes"], run["calls"], run["candidates"], f"{run['own']:.2f}"]
        cells += [f"{1000 * run['own'] / run['candidates']:.0f}", f"{run['validation']:.1f}", memory]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
