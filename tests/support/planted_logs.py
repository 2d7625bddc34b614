"""Converters with two bugs that read nearly alike, in generated wrappers and noise.

`python tests/support/planted_logs.py FIRST_SEED LAST_SEED` counts the reductions that slip or keep a needless node,
with the reader of logs as it is, and blinded.
"""

import contextlib
import random
import string
import sys
import tempfile
from unittest.mock import patch

from models import CHAIN, chain
from scripted import error, passes, reduce

from bisect_onnx.failures.masking import MASK, Masker

STRATEGIES = ("quick", "default", "ddmin")
# What every line of a log is masked to. With the first nothing is left, and with the second all errors read alike.
BLINDNESS = {"nothing": MASK, "one word": f"error {MASK}"}
# Each pair differs in one thing. {op} is the node's operator, and {name} its name.
CAUSES = [
    ("cannot lower {name}: the axis is out of range", "cannot lower {name}: the stride is out of range"),
    ("/src/opt/fuse.cc:120: Check failed: rank == {size}", "/src/opt/fuse.cc:88: Check failed: rank == {size}"),
    ("fuse.cpp(41): assertion failed for '{name}'", "tile.cpp(41): assertion failed for '{name}'"),
    ("no kernel for '{name}' with int64", "no kernel for '{name}' with float16"),
    ("bad operand tensor<1x{size}xf32>", "bad operand tensor<1x{size}xi8>"),
    ("build stopped with code E1042 after {size} ms", "build stopped with code E2007 after {size} ms"),
    ("the backend gave status -5 at {address}", "the backend gave status -22 at {address}"),
    ("layer {op} not exists or registered", "layer {op} not exists or registered"),
    ("layer nn.Conv3d is missing", "layer F.max_pool3d is missing"),
    ("node {name} has a shape [1, {size}] that is too wide", "node {name} has a shape [{size}] that is too deep"),
]
TRACEBACK = 'Traceback (most recent call last):\n  File "/app/{0}.py", line {1}, in run\n    step(model)\n'
WRAPPERS = [
    "error: {}",
    "{}\nERROR: the conversion failed",
    "ERROR: the conversion failed:\n  {}\nSee the manual for help.",
    "error: could not import the model\n--- Begin node ---\nrank: 2\n--- End node ---\nerror: {}\nerror: giving up",
    TRACEBACK.format("main", 7) + "ValueError: {}",
    TRACEBACK.format("main", 7) + "ToolError: the compiler failed\nDiagnostics:\n{}\n\nNeed more help? Set DEBUG.",
    TRACEBACK.format("lower", 90) + "KeyError: {}\n\nThe above exception was the direct cause of the following "
    "exception:\n\n" + TRACEBACK.format("main", 7) + "RuntimeError: Conversion failed",
    "terminate called after throwing an instance of 'std::runtime_error'\n  what():  {}",
]
PREFIXES = ["", "", "[{clock}] ", "2026-01-05 {clock},123 tool: ", "E build: ", "[rank0]: "]
NOISES = [
    lambda nodes, rng: "Building" + "." * len(nodes),
    lambda nodes, rng: "\n".join(f"importing {node.name} ({node.op_type})" for node in nodes),
    lambda nodes, rng: "nodes: " + ", ".join(node.op_type for node in nodes),
    lambda nodes, rng: f"took {rng.random() * 90:.1f} {rng.choice(['ms', 's'])}, {rng.randrange(999)} MB",
    lambda nodes, rng: "".join(f"\r{10 * n}%|{'#' * n:10}| {n}/{len(nodes)} [00:01<00:02]" for n in range(len(nodes))),
    lambda nodes, rng: f"writing /tmp/tmp{''.join(rng.choices(string.ascii_lowercase, k=8))}/graph.bin",
    lambda nodes, rng: "error: no GPU was found, so the CPU is used",
    lambda nodes, rng: TRACEBACK.format("plugins", 3) + "ImportError: no plugin\ngoing on without it",
    lambda nodes, rng: "\n".join(f"error: no fast path for {n.op_type}, falling back" for n in nodes[1:]),
    lambda nodes, rng: "\n".join(f"WARNING: {n.name} is slow" for n in nodes if len(n.op_type) > 3),
    lambda nodes, rng: "\n".join(f"I freeing buffer {index}" for index in range(40 * len(nodes))),
]


def converter(seed):
    """The script, and the operator of the bug that the whole model meets first."""
    rng = random.Random(seed)
    bugs = list(zip(rng.sample(CHAIN, 2), rng.sample(rng.choice(CAUSES), 2), strict=True))
    wrapper, prefix = rng.choice(WRAPPERS), rng.choice(PREFIXES)
    before, after = rng.sample(NOISES, rng.randint(0, 4)), rng.sample(NOISES, rng.randint(0, 2))

    def script(run):
        nodes = list(run.model.graph.node)
        facts = {"size": rng.randrange(2, 500), "address": hex(rng.getrandbits(47))}
        met = [cause.format(op=op, name=n.name, **facts) for op, cause in bugs for n in nodes if n.op_type == op]
        ending = wrapper.replace("{}", met[0]) if met else "the model is converted"
        text = "\n".join([*(noise(nodes, rng) for noise in before), ending, *(noise(nodes, rng) for noise in after)])
        clock = f"{rng.randrange(24):02}:{rng.randrange(60):02}:{rng.randrange(60):02}"
        log = "".join(f"{prefix.format(clock=clock)}{line}\n" for line in text.split("\n"))
        return error(log) if met else passes(log)

    return script, bugs[0][0]


def blinded(kind):
    return patch.object(Masker, "__call__", lambda self, line: line.strip() and BLINDNESS[kind])


def outcome(seed):
    """The seed chooses the two bugs, their order in the model and in the converter, the logs, and the strategy."""
    script, culprit = converter(seed)
    model = chain(*random.Random(f"order {seed}").sample(CHAIN, len(CHAIN)))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        result = reduce(script, model, strategy=STRATEGIES[seed % len(STRATEGIES)])
    if culprit not in result.operators:
        return "slipped"
    return "exact" if (result.operators, result.status) == ([culprit], "minimal") else "held back"


if __name__ == "__main__":
    for reader in ("everything", *BLINDNESS):
        with blinded(reader) if reader in BLINDNESS else contextlib.nullcontext():
            outcomes = {seed: outcome(seed) for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1)}
        for kind in ("exact", "held back", "slipped"):
            seeds = [seed for seed, found in outcomes.items() if found == kind]
            print(
                f"the reader sees {reader}, {kind}: {len(seeds)} of {len(outcomes)}",
                *(seeds if kind != "exact" else ()),
            )
