"""The tables of docs/comparison.md, and its plot."""

import statistics
from typing import NamedTuple

PEER, LINEAR, QUICK, DEFAULT = "Polygraphy", "Polygraphy + linear", "quick", "default"
QUICK_ALONE = "quick -j1"
MARK = "<!-- `python -m benchmarks` writes all that follows. -->"
SPEEDS = "Speed: rknn", "Others, to the answer", "Others, to the end", "Others, at worst"
COLOURS = {PEER: "#d55e00", LINEAR: "#e69f00", QUICK: "#56b4e9", DEFAULT: "#0072b2"}


class Run(NamedTuple):
    case: str
    reducer: str
    nodes: int
    bytes: int
    failure: str
    calls: int
    seconds: float
    answer_seconds: float  # until the result was printed


def line(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def table(heads, rows):
    return "\n".join([line(*heads), "|---" * len(heads) + "|", *rows])


def row(run):
    failure = run.failure if run.failure == "same" else f"**{run.failure}**"
    seconds = (f"{seconds:.1f}" for seconds in (run.answer_seconds, run.seconds))
    return line(run.case, run.reducer, run.nodes, f"{run.bytes:,}", failure, run.calls, *seconds)


def overview(by_reducer):
    for reducer, runs in by_reducer.items():
        pairs = [(run, peer) for run, peer in zip(runs, by_reducer[PEER], strict=True) if peer.calls]
        rknn, others = ([pair for pair in pairs if pair[0].case.startswith("rknn") == side] for side in (True, False))
        speeds = [
            [peer.seconds / getattr(run, key) for run, peer in chosen]
            for chosen, key in ((rknn, "seconds"), (others, "answer_seconds"), (others, "seconds"))
        ]
        medians = (statistics.median(getattr(run, key) for run in runs) for key in ("nodes", "bytes", "calls"))
        yield line(
            reducer,
            f"{sum(run.failure == 'same' for run in runs)} of {len(runs)}",
            *(f"{median:,.1f}".removesuffix(".0") for median in medians),
            max(run.calls for run in runs),
            *(f"{statistics.geometric_mean(ratios):.2f}" for ratios in speeds),
            f"{min(speeds[-1]):.2f}",
        )


def plot(by_reducer, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onnx-bisect"})
    figure = Figure((10, 10), layout="constrained")
    axes, names = figure.subplots(1, 3, sharey=True), [run.case for run in by_reducer[PEER]]
    for axis, key in zip(axes, ("seconds", "nodes", "bytes"), strict=True):
        for offset, (reducer, colour) in enumerate(COLOURS.items()):
            for place, run in enumerate(by_reducer[reducer]):
                marker = "o" if run.failure == "same" else "x"
                axis.plot(getattr(run, key), place + (offset - 1.5) * 0.17, marker, color=colour, markersize=5)
        axis.set(xscale="log", xlabel=key, yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        axis.set_yticks([place + 0.5 for place in range(len(names))], minor=True)
        axis.grid(axis="y", which="minor", color="#dddddd")
        axis.tick_params(axis="y", which="both", length=0)
    for reducer, colour in COLOURS.items():
        axes[0].plot([], [], "o", color=colour, label=reducer)
    axes[0].plot([], [], "x", color="black", label="invalid, or not the same failure")
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(runs, docs):
    by_reducer = {name: [run for run in runs if run.reducer == name] for name in dict.fromkeys(r.reducer for r in runs)}
    plot(by_reducer, docs / "comparison.svg")
    heads = "Reducer", "Same failure", "Nodes", "Bytes", "Calls", "Most calls", *SPEEDS
    parts = [
        (docs / "comparison.md").read_text().partition(MARK)[0] + MARK,
        table(heads, overview(by_reducer)),
        "![Seconds, nodes and bytes for each case and reducer](comparison.svg)",
        table(("Case", "Reducer", "Nodes", "Bytes", "Failure", "Calls", "Answer, s", "End, s"), map(row, runs)),
    ]
    (docs / "comparison.md").write_text("\n\n".join(parts) + "\n")
