"""Plant random bugs of one to three nodes in published models, and count how often the exact minimum is reached.

Usage: python -m benchmarks.sweep [MODEL ...] [--kind KIND] [--bugs N] [--seed N] [--strategy NAME] [--models DIR]
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import onnx

import bisect_onnx

from . import public_models
from .planted import fails_on_nodes, flow, nodes_of

LIGHT = sorted(path.stem.removeprefix("light_") for path in public_models.LIGHT.glob("light_*.onnx"))
# The number of nodes, and how each must be joined to the next for the bug to show.
KINDS = {
    "one node": (1, None),
    "two in a row": (2, "edge"),
    "three in a row": (3, "edge"),
    "two anywhere": (2, None),
    "three anywhere": (3, None),
    "two with a path between": (2, "path"),
}
LONGEST_PATH = 6


def load(name, folder):
    if name in LIGHT:
        return public_models.light(name)
    if not (folder / name).exists():
        public_models.main(folder, name)
    return onnx.load(folder / name)


def plant(model, size, joined, rng):
    """The names of the bug's nodes. They are all in one graph or body, or the minimum would include a wrapper."""
    dag = flow(model)
    graphs = [model.graph, *(a.g for node in nodes_of(model) for a in node.attribute if a.HasField("g"))]
    siblings = [[node.name for node in graph.node] for graph in graphs]
    home = {name: names for names in siblings for name in names}
    while True:
        walk = [rng.choice(list(dag))]
        near = home[dag.nodes[walk[0]]["node"].name]
        steps = {None: 0, "edge": size - 1, "path": rng.randint(2, LONGEST_PATH)}[joined]
        while len(walk) <= steps and (readers := list(dag.successors(walk[-1]))):
            walk.append(rng.choice(readers))
        names = [dag.nodes[index]["node"].name for index in walk]
        if len(walk) > steps and len(near) >= size and set(names) <= set(near):
            return {None: rng.sample(near, size), "edge": names, "path": [names[0], names[-1]]}[joined]


def trial(model, kind, rng, strategy):
    size, joined = KINDS[kind]
    names = plant(model, size, joined, rng)
    result = bisect_onnx.reduce(model, fails_on_nodes(names, joined), strategy=strategy)
    left = nodes_of(result.model)
    exact = sorted(node.name for node in left) == sorted(names) and result.status == "minimal"
    if not exact:
        nodes = [node.op_type + "*" * (node.name in names) for node in left]
        print(f"missed {kind}: {names} ended {result.status} at {nodes}", file=sys.stderr, flush=True)
    return exact, result.oracle_calls


def row(label, trials):
    exact, calls = zip(*trials, strict=True)
    share = f"{sum(exact)} of {len(exact)} ({100 * sum(exact) / len(exact):.1f}%)"
    print(f"| {label} | {share} | {statistics.median(calls):g} | {max(calls)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--kind", action="append", choices=KINDS, help="by default all")
    parser.add_argument("--bugs", type=int, default=3, help="of each kind in each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strategy", default=Path(__file__).with_name("sweep.toml"))
    parser.add_argument("--models", type=Path, default=Path(__file__).with_name("models"))
    options = parser.parse_args()
    by_kind = defaultdict(list)
    print("| Model or bug | Exact minimum | Oracle calls: median | most |")
    for name in options.names or [*public_models.BUILDERS, *(light for light in LIGHT if light != "squeezenet")]:
        model, trials = load(name, options.models), []
        for index, node in enumerate(nodes_of(model)):
            node.name = f"node_{index}"
        for kind in options.kind or KINDS:
            for bug in range(options.bugs):
                trials.append(
                    trial(model, kind, random.Random(f"{options.seed} {name} {kind} {bug}"), options.strategy)
                )
                by_kind[kind].append(trials[-1])
        row(name, trials)
    for kind, trials in by_kind.items():
        row(kind, trials)
    row("all", [found for trials in by_kind.values() for found in trials])


if __name__ == "__main__":
    main()
