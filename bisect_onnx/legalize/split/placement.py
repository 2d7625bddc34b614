"""Decide which nodes run on the device. It needs only the graph and its costs, and no converter.

Each node gets a level, which never falls along an edge. Even levels are the host's, and odd ones the device's.
"At least level j" is then a yes or no for each node, and every rule is an implication between two such answers.
So the cheapest levels are a minimum cut.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import networkx as nx

LEAST_GAIN = 0.05  # the share of the work that a further device stage must bring
INPUTS, OUTPUTS = -1, -2  # stand for the nodes that give the model's inputs and take its outputs
Levels: TypeAlias = dict[int, int]
Bounds: TypeAlias = dict[int, tuple[int, int]]  # the lowest and the highest level of each node
YES, NO = "yes", "no"


@dataclass(frozen=True)
class Tensor:
    producer: int
    readers: Sequence[int]
    cost_to_device: int
    cost_from_device: int


@dataclass(frozen=True)
class Flow:
    """The nodes to place. `work` counts first, then the number of stages, and then the sum of the costs."""

    graph: "nx.DiGraph[int]"
    host_only: Collection[int]
    work: Mapping[int, int]
    cost_on_host: Mapping[int, int]
    cost_on_device: Mapping[int, int]
    tensors: Sequence[Tensor] = ()


def is_device(level: int) -> bool:
    return level % 2 == 1


def place(flow: Flow, only_first_stage: bool = False) -> Levels:
    """With `only_first_stage`, the device gets one stage, which starts at the model's inputs."""
    groups = _groups(flow)
    coarse = _merged(flow, groups)
    first, last, levels = _most_work(coarse, only_first_stage)
    busy = [node for node in flow.graph if flow.work.get(node) and is_device(levels[groups[node]])]
    bounds = dict.fromkeys(flow.graph, (first, last)) | {node: (levels[groups[node]],) * 2 for node in busy}
    found = _cheapest(flow, bounds)
    assert found is not None  # the groups' levels are within these bounds
    return found


def _groups(flow: Flow) -> dict[int, int]:
    """Nodes that lie between the same host nodes can share a level at no loss of work. That makes the graph small."""
    order = list(nx.topological_sort(flow.graph))
    bits = {node: 1 << position for position, node in enumerate(flow.host_only)}

    def reached(graph: "nx.DiGraph[int]", nodes: Iterable[int]) -> dict[int, int]:
        found: dict[int, int] = {}
        for node in nodes:
            found[node] = bits.get(node, 0)
            for other in graph.predecessors(node):
                found[node] |= found[other]
        return found

    before, behind = reached(flow.graph, order), reached(flow.graph.reverse(copy=False), reversed(order))
    first_of: dict[tuple[int, int], int] = {}
    return {node: first_of.setdefault((before[node], behind[node]), node) for node in order}


def _merged(flow: Flow, groups: Mapping[int, int]) -> Flow:
    """One node for each group. Its only cost is the work that it leaves to the host."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(groups.values())
    graph.add_edges_from((groups[a], groups[b]) for a, b in flow.graph.edges if groups[a] != groups[b])
    work = Counter[int]()
    for node, group in groups.items():
        work[group] += flow.work.get(node, 0)
    return Flow(graph, flow.host_only, work, work, {})


def _most_work(flow: Flow, only_first_stage: bool) -> tuple[int, int, Levels]:
    """The first and the last level that are worth having, and the levels with most work on the device."""

    def between(first: int, last: int) -> tuple[int, int, int, Levels]:
        levels = _cheapest(flow, dict.fromkeys(flow.graph, (first, last)))
        work = sum(flow.work[node] for node, level in (levels or {}).items() if is_device(level))
        return work if levels is not None else -1, first, last, levels or {}

    first, total = int(only_first_stage), sum(flow.work.values())
    best = between(first, 2)
    while not only_first_stage and total - best[0] >= LEAST_GAIN * total > 0:
        if (further := between(first, best[2] + 2))[0] - best[0] < LEAST_GAIN * total:
            break
        best = further
    work, _, last, _ = best
    # A host stage at either end is left out if the device loses no work by that. The head goes before the tail.
    shorter = (between(*ends) for ends in ((1, last - 1), (1, last), (first, last - 1)))
    return next((found for found in shorter if found[0] == work), best)[1:]


def _narrowed(flow: Flow, bounds: Bounds) -> Bounds | None:
    """The levels that each node's neighbours leave it. None if a node has none."""
    order, lowest, highest = list(nx.topological_sort(flow.graph)), Levels(), Levels()
    for node in order:
        level = max([bounds[node][0], *(lowest[other] for other in flow.graph.predecessors(node))])
        lowest[node] = level + (node in flow.host_only and is_device(level))
    for node in reversed(order):
        level = min([bounds[node][1], *(highest[other] for other in flow.graph.successors(node))])
        highest[node] = level - (node in flow.host_only and is_device(level))
    if any(lowest[node] > highest[node] for node in order):
        return None
    return {node: (lowest[node], highest[node]) for node in order}


def _cheapest(flow: Flow, given: Bounds) -> Levels | None:
    """None if no levels are within the bounds."""
    if (bounds := _narrowed(flow, given)) is None:
        return None
    top = max((high for _, high in bounds.values()), default=0)
    ends = {INPUTS: (0, 0), OUTPUTS: (top + is_device(top),) * 2}
    limits = bounds | ends
    network: nx.DiGraph[Hashable] = nx.DiGraph()
    network.add_nodes_from([YES, NO])

    def at_least(node: int, level: int) -> Hashable:
        low, high = limits[node]
        return YES if level <= low else NO if level > high else (node, level)

    def charge(true: Hashable, false: Hashable, cost: float) -> None:
        """The cost is due if the first answer is yes and the second no."""
        if cost and true != NO and false != YES and (true, false) != (YES, NO):
            network.add_edge(true, false, capacity=cost + network.get_edge_data(true, false, {}).get("capacity", 0))

    def may_be_at(node: int, device_level: int) -> bool:
        return node not in flow.host_only and limits[node][0] <= device_level <= limits[node][1]

    for node, (low, high) in bounds.items():
        on_device = math.inf if node in flow.host_only else flow.cost_on_device.get(node, 0)
        for level in range(low, high + 1):
            here, above = at_least(node, level), at_least(node, level + 1)
            charge(here, above, on_device if is_device(level) else flow.cost_on_host.get(node, 0))
            charge(above, here, math.inf)
            for reader in flow.graph.successors(node):
                charge(here, at_least(reader, level), math.inf)
    for position, tensor in enumerate(flow.tensors):
        start = limits[tensor.producer][0]
        for level in range(start + 1, max(limits[reader][1] for reader in tensor.readers) + 1):
            if is_device(level):
                readers, cost = [r for r in tensor.readers if may_be_at(r, level)], tensor.cost_to_device
            else:
                readers = list(tensor.readers) if may_be_at(tensor.producer, level - 1) else []
                cost = tensor.cost_from_device
            is_read = "is read at or above", position, level
            for reader in readers:
                charge(at_least(reader, level), is_read, math.inf)
            charge(is_read, at_least(tensor.producer, level), cost if readers else 0)
    _, (true, _) = nx.minimum_cut(network, YES, NO)
    return {
        node: low + sum((node, level) in true for level in range(low + 1, high + 1))
        for node, (low, high) in bounds.items()
    }
