"""Put the nodes into the order in which they are worth keeping in float."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import networkx as nx

from ..model.graph.scopes import node_id, reads
from ..model.model import Model
from .simulation import FUSED, Estimate

LEAST_JUMP = 0.25  # of the largest one, for a rise of the error to make its nodes suspects
FEW, MANY = 7, 24  # nodes: few are never most of the model, and many are if they do most of its work
RINGS = 4  # of neighbours around a guess
MOST_BETWEEN = 16  # nodes between two probes that share the blame for a rise


@dataclass(frozen=True)
class Ranking:
    order: list[int]  # all nodes but constants, by their ids
    guess: int  # how many of the first are likely to be enough, or 0 if there is no telling
    rounded: int  # how many nodes the quantizer is taken to change
    work: Mapping[int, float]  # each node's share of the multiply-adds

    def is_most(self, chances: Mapping[int, float]) -> bool:
        """Whether these nodes are most of the model. Each counts by the chance that it is kept."""
        count, work = sum(chances.values()), sum(self.work.get(number, 0) * p for number, p in chances.items())
        return count > max(FEW, self.rounded / 2) or (count > MANY and work > 0.5)


class Wiring:
    """Which nodes of the main graph give and read each tensor."""

    def __init__(self, model: Model) -> None:
        self.nodes = [node for node in model.proto.graph.node if node.op_type != "Constant"]
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[int]] = {}
        self.graph: nx.Graph[int] = nx.Graph()
        self.graph.add_nodes_from(model.ids)
        for node in self.nodes:
            for name in reads(node):
                self.readers.setdefault(name, []).append(node_id(node))
                if name in self.producers:
                    self.graph.add_edge(node_id(self.producers[name]), node_id(node))
        self._model = model

    def around(self, tensor: str) -> list[int]:
        """The nodes that may each have this tensor rounded."""
        producer = self.producers.get(tensor)
        return [*([node_id(producer)] if producer else []), *self.readers.get(tensor, ())]

    def to_keep(self, tensor: str, is_dynamic: bool) -> list[int]:
        """The nodes that it may take to leave this tensor in float.

        A quantizer may make one layer of a node and the next, and then knows it by either.
        """
        if is_dynamic:
            return self.readers.get(tensor, [])
        if producer := self.producers.get(tensor):
            before = self.producers.get(producer.input[0]) if producer.op_type in FUSED else None
            return [*self.around(tensor), *([node_id(before)] if before else [])]
        results = (name for number in self.around(tensor) for name in self._model.nodes[number].output)
        return [*self.around(tensor), *(number for name in results for number in self.readers.get(name, ()))]


def rank(model: Model, estimate: Estimate | None, along: Mapping[str, float], work: Mapping[int, float]) -> Ranking:
    """`along` has the errors that a quantized run showed inside the model. They tell what the estimate cannot."""
    wiring, everything = Wiring(model), [node_id(node) for node in model.nodes if node.op_type != "Constant"]
    groups = [wiring.to_keep(name, estimate.scheme.is_dynamic) for name in estimate.harms] if estimate else []
    enough, rises = estimate.enough if estimate else 0, list(_rises(wiring, along))
    guess = _merged(groups[:enough] or rises[:1])
    if not guess:  # nothing points anywhere, and neighbours are best tried together
        return Ranking(everything, 0, len(everything), work)
    # Where a small guess fails, the quantizer has most likely tied its nodes to their neighbours.
    rings = list(nx.bfs_layers(wiring.graph, guess))[1 : 1 + RINGS] if len(guess) <= FEW else []
    later = itertools.zip_longest(rings, rises, groups[enough:] if enough else [], fillvalue=list[int]())
    order = _merged([guess, *itertools.chain.from_iterable(later), everything])
    return Ranking(order, len(guess), len(_merged(groups)) if enough else len(order), work)


def _rises(wiring: Wiring, along: Mapping[str, float]) -> Iterator[list[int]]:
    """The nodes at which the error rises steeply, the steepest first.

    A probe may be taken before its tensor is rounded, so the nodes that give the operands share the blame.
    """
    levels, behind, found = dict(along), dict[str, list[int]](), []
    for node in wiring.nodes:
        before = max((levels.get(name, 0.0) for name in reads(node)), default=0.0)
        nodes = _merged([[node_id(node)], *(behind.get(name, []) for name in reads(node))])[:MOST_BETWEEN]
        for name in node.output:
            if name in along:
                found.append((along[name] - before, nodes))
            levels[name], behind[name] = along.get(name, before), nodes[:1] if name in along else nodes
    found.sort(key=lambda item: -item[0])
    return (nodes for rise, nodes in found if rise > max(0, LEAST_JUMP * found[0][0]))


def _merged(groups: Iterable[Iterable[int]]) -> list[int]:
    return list(dict.fromkeys(itertools.chain.from_iterable(groups)))
