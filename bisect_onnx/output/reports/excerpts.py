"""Choose the parts of a long log, of many runs and of a large graph that a report shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...model.graph.scopes import node_id
from ...model.graph.topology import Topology
from ..results.night import BlockerRow, Summary
from ..results.outcome import Outcome, Peak
from ..text import first_few, shortened

LOG_LINES, MOST_PEAKS, MOST_NODES, MOST_NEIGHBOURS, MOST_ROWS = 25, 20, 50, 3, 200


def log_end(log: str) -> list[str]:
    """The last lines. A passage that comes again later, as a traceback often does, is shown only there."""
    lines = log.splitlines()[-20 * LOG_LINES :]
    passages = list(zip(lines, lines[1:], lines[2:], strict=False))
    last = {passage: index for index, passage in enumerate(passages)}
    repeated = {
        index + step for index, passage in enumerate(passages) if last[passage] > index + 2 for step in range(3)
    }
    return [line for index, line in enumerate(lines) if index not in repeated][-LOG_LINES:]


def peak_rows(peaks: Iterable[Peak]) -> Iterator[Sequence[str]]:
    """The highest peak for each number of nodes, among the runs that ran out of memory and among those that did not."""
    highest = {(peak.nodes, peak.fails): peak for peak in sorted(peaks, key=lambda peak: peak.memory)}
    for key in sorted(highest)[:: -(-len(highest) // MOST_PEAKS)]:
        peak = highest[key]
        sizes, memory = (f"{peak.nodes:,}", f"{peak.bytes:,}"), f"{peak.memory / 2**20:,.0f} MB"
        yield (*sizes, f"over {memory}", "yes") if peak.fails else (*sizes, memory, "no")


def place_rows(outcome: Outcome) -> Iterator[Sequence[object]]:
    """Each node of the repro, with its position, name, source and neighbours in the original."""
    topology = Topology(outcome.original.model.proto)

    def listed(numbers: Iterable[int]) -> str:
        labels = [f"{topology.nodes[number].op_type} {outcome.original_name(number)}" for number in numbers]
        return "\n".join(first_few(labels, MOST_NEIGHBOURS))

    for node in outcome.best.model.nodes[:MOST_NODES]:
        number = node_id(node)
        dag = topology.dag(topology.scope_of[number])
        before = (other for other in dag.predecessors(number) if topology.nodes[other].op_type != "Constant")
        name, source = outcome.original_name(number), outcome.provenance(node)
        yield number + 1, node.op_type, name, source, listed(before), listed(dag.successors(number))


def instance_lines(blocker: BlockerRow) -> list[str]:
    def described(node: Mapping[str, Any]) -> str:
        source = f" at {node['source']}" if node["source"] else ""
        source += f", through {node['library_source']}" if node["library_source"] else ""
        return f"{shortened(node['original_name'], 100)} ({node['op_type']}){source}"

    return first_few([" + ".join(first_few(list(map(described, place)))) for place in blocker.places])


def unjudged_rows(summary: Summary) -> Iterator[Sequence[str]]:
    for model in summary.unjudged[:MOST_ROWS]:
        yield model.model, model.oracle, model.result, shortened(model.detail.replace("\n", " "), 400)
    if len(summary.unjudged) > MOST_ROWS:
        yield f"and {len(summary.unjudged) - MOST_ROWS:,} more", "", "", ""
