"""The model that is to be split: what its nodes and edges cost, and the stages that a placement comes to."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import networkx as nx
from onnx import TypeProto, helper

from ...model.editor import Editor
from ...model.graph.scopes import MAIN, all_nodes, node_id, nodes_within, reads, remove_where
from ...model.model import Model
from ...model.running.facts import Facts
from ...model.running.work import multiply_adds_in, operations
from ...model.tensors.values import Value, is_tensor
from ...rewrites.kinds import is_unusual
from ...rewrites.whole import FREEZE_INPUTS
from ..reviser import Reviser
from .placement import INPUTS, OUTPUTS, Flow, Tensor, is_device, place

OPERATIONS_PER_BYTE = 16  # that the host may do so that one byte less crosses
BYTES_PER_TENSOR = 256  # that it costs to hand over a tensor, whatever its size


class Edge(NamedTuple):
    """A tensor as an input or as an output of a device stage."""

    name: str
    is_input: bool


class EdgeKind(NamedTuple):
    element: int
    rank: int
    is_input: bool


@dataclass
class Limits:
    """What is known so far about what the device cannot have."""

    host_only: dict[int, str] = field(default_factory=dict)  # with the reason for each node
    shunned: dict[int, str] = field(default_factory=dict)  # these go to the host if that costs no work and no stage
    refused: dict[EdgeKind, str] = field(default_factory=dict)  # with the failure
    takes_varying: bool = True  # inputs whose size depends on values
    only_first_stage: bool = False  # it takes no inputs but the model's own


@dataclass(frozen=True)
class Part:
    """The nodes of one stage, and the tensors that it takes and gives."""

    is_device: bool
    numbers: frozenset[int]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    copied: frozenset[int]  # nodes that compute its constants. Other stages may have them too
    stored: tuple[str, ...]  # constants that follow from static shapes

    @property
    def edges(self) -> list[Edge]:
        return [*(Edge(name, True) for name in self.inputs), *(Edge(name, False) for name in self.outputs)]


class Cutting:
    """Only the nodes of the main graph are placed. An If or a Loop goes to one side as a whole."""

    def __init__(self, model: Model, reviser: Reviser) -> None:
        self.model, self._reviser, self._facts = model, reviser, reviser.facts(model)
        analysis = reviser.analysis(model)
        self._topology, self._trace = analysis.topology, analysis.trace
        main = self._topology.scopes[MAIN]
        self._graph = self._topology.dag(main)
        self._inputs, self._outputs = [value.name for value in model.inputs], main.outputs
        self.nodes = {number: self._topology.nodes[number] for number in self._topology.order(main)}
        self.owners = {node_id(inner): n for n, node in self.nodes.items() for inner in nodes_within([node])}
        self._traced = Facts({name: fact.type for (scope, name), fact in self._trace.facts.items() if scope == MAIN})
        self._operations = {number: operations([node], self._traced) or 0 for number, node in self.nodes.items()}
        self.unit, self.work = self._measured()

    def _measured(self) -> tuple[str, dict[int, int]]:
        """The unit of work, and each node's work on the first sample. A later unit is for models without the others."""
        main, numbers = self._topology.scopes[MAIN], self._to_place(())
        measures = {
            "multiply-adds": {n: multiply_adds_in(self.nodes[n], main, self._trace) for n in numbers},
            "arithmetic": {n: self._operations[n] for n in numbers},
        }
        return next((item for item in measures.items() if any(item[1].values())), ("nodes", dict.fromkeys(numbers, 1)))

    def share(self, parts: Iterable[Part]) -> float:
        return sum(self.work.get(n, 0) for part in parts for n in part.numbers) / max(1, sum(self.work.values()))

    @cached_property
    def _frozen(self) -> Model:
        return self._reviser.rewritten(self.model, FREEZE_INPUTS).model if self.model.dynamic_dims else self.model

    @cached_property
    def _fixed(self) -> set[str]:
        """The tensors whose shapes follow from those of the inputs. onnx's inference knows more of sequences."""
        hints = self._reviser.analysis(self._frozen).trace.hints if self.model.dynamic_dims else self._trace.hints
        inferred = Facts({name: kind for (scope, name), kind in hints.items() if scope == MAIN})
        sources = self._reviser.facts(self._frozen), inferred
        return {name for facts in sources for name in facts.types if facts.shape(name) is not None}

    def is_varying(self, edge: Edge) -> bool:
        """Whether it is a new input whose size may depend on values, as that of NonZero's result does."""
        return edge.is_input and self.is_cut(edge) and edge.name not in self._fixed

    def is_cut(self, edge: Edge) -> bool:
        """Whether the model itself lacks this input or output."""
        return edge.name not in (self._inputs if edge.is_input else self._outputs)

    def has_new_inputs(self, part: Part) -> bool:
        return any(name not in self._inputs for name in part.inputs)

    def kind(self, edge: Edge) -> EdgeKind:
        kind = self.type_of(edge).tensor_type
        return EdgeKind(kind.elem_type, len(kind.shape.dim), edge.is_input)

    def is_unusual(self, edge: Edge) -> bool:
        """Whether it is a new edge with a type or a rank that many devices refuse."""
        return self.is_cut(edge) and is_unusual(self.type_of(edge))

    def type_of(self, edge: Edge) -> TypeProto:
        """On the first sample."""
        return self._traced.types[edge.name]

    def objection(self, edge: Edge, limits: Limits) -> str | None:
        """Why a device stage cannot have this edge."""
        if not is_tensor(self.type_of(edge)) and self.is_cut(edge):
            return "only tensors can cross to and from the device"
        if not limits.takes_varying and self.is_varying(edge):
            return "the size of its operand may depend on values, and the converter needs it fixed"
        return limits.refused.get(self.kind(edge))

    def nodes_at(self, edge: Edge, part: Part) -> set[int]:
        numbers = self._topology.readers((MAIN, edge.name)) if edge.is_input else [self._producer(edge.name)]
        return set(numbers) & part.numbers

    def cheap_ends(self) -> tuple[set[int], set[int]]:
        """The nodes with no work that give the model's outputs, and those that read its inputs."""
        last = {self._producer(name) for name in self._outputs}
        first = {number for name in self._inputs for number in self._topology.readers((MAIN, name))}
        cheap = {number for number, amount in self.work.items() if not amount}
        return last & cheap, first & cheap

    def relation(self, causes: Collection[int], others: Collection[int]) -> str:
        """Where the `others` are, seen from the `causes`."""
        for word, find in (("behind", nx.descendants), ("before", nx.ancestors)):
            if set[int]().union(*(find(self._graph, number) for number in causes)).issuperset(others):
                return word
        return "beside"

    def parts(self, limits: Limits) -> list[Part]:
        numbers = self._to_place(limits.host_only)
        levels = place(self._flow(numbers, limits), limits.only_first_stage)
        by_level = itertools.groupby(sorted(numbers, key=levels.__getitem__), lambda n: is_device(levels[n]))
        sides = [(side, frozenset(members)) for side, members in by_level]
        made = {name for number in numbers for name in self.nodes[number].output}
        # An output that is a constant comes from the host, if that has a stage.
        giver = max(range(len(sides)), key=lambda position: (not sides[position][0], position), default=None)
        constants = [name for name in self._outputs if name not in made and name not in self._inputs]
        wanted, parts = set(self._outputs), list[Part]()
        for position, (side, members) in reversed(list(enumerate(sides))):
            parts.append(self._part(side, members, made, wanted, constants if position == giver else []))
            wanted.update(parts[-1].inputs)
        return parts[::-1]

    def _producer(self, name: str) -> int:
        number = self._topology.producer((MAIN, name))
        return INPUTS if number is None else number

    def _to_place(self, host_only: Collection[int]) -> list[int]:
        """The nodes that the outputs need, in order, without those that compute constants."""
        changing, needed, found = set[str](), set(self._outputs), list[int]()
        for number, node in self.nodes.items():
            results = list(filter(None, node.output))
            is_constant = all(self._facts.is_constant(n) or (MAIN, n) in self._topology.constants for n in results)
            reads_host = (MAIN, results[0]) in self._topology.constants and not changing.isdisjoint(reads(node))
            if number in host_only or reads_host or not is_constant:
                changing.update(results)
        for number, node in reversed(self.nodes.items()):
            if not needed.isdisjoint(node.output) and not changing.isdisjoint(node.output):
                needed.update(reads(node))
                found.append(number)
        return found[::-1]

    def _flow(self, numbers: Collection[int], limits: Limits) -> Flow:
        graph = nx.DiGraph(self._graph.subgraph(numbers))
        readers: dict[str, list[int]] = {}
        for name in (*self._inputs, *(name for number in numbers for name in self.nodes[number].output if name)):
            found = [number for number in self._topology.readers((MAIN, name)) if number in graph]
            if found := found + [OUTPUTS] * (name in self._outputs):
                readers[name] = found
        on_host = {number: 1 + self._operations[number] for number in numbers}
        sizes = {name: OPERATIONS_PER_BYTE * (BYTES_PER_TENSOR + self._bytes(name)) for name in readers}
        # Each of these outweighs all costs of the kind before it.
        shunned = sum(on_host.values()) + 2 * sum(sizes.values())
        unusual = shunned * (1 + len(numbers))
        refused = unusual * (1 + 2 * len(readers))

        def cost(edge: Edge) -> int:
            penalty = refused if self.objection(edge, limits) else unusual if self.is_unusual(edge) else 0
            return sizes[edge.name] + penalty

        tensors = [
            Tensor(self._producer(name), found, cost(Edge(name, True)), cost(Edge(name, False)))
            for name, found in readers.items()
        ]
        host_only = {number for number in limits.host_only if number in graph}
        return Flow(graph, host_only, self.work, on_host, dict.fromkeys(limits.shunned, shunned), tensors)

    def _bytes(self, name: str) -> int:
        return self._traced.bytes(name) if is_tensor(self._traced.types[name]) else 0

    def _part(
        self, side: bool, numbers: frozenset[int], made: Collection[str], wanted: Collection[str], constants: list[str]
    ) -> Part:
        nodes = [node for number, node in self.nodes.items() if number in numbers]
        own = [name for node in nodes for name in node.output if name]
        read = dict.fromkeys(name for node in nodes for name in reads(node))
        inner = [name for name in read if name in made and self._producer(name) not in numbers]
        inputs = [name for name in self._inputs if name in read] + inner
        given = {name for name in own if name in wanted}.union(constants)
        outputs = [name for name in dict.fromkeys([*self._outputs, *own]) if name in given]
        copied, stored, pending = set[int](), dict[str, None](), [*read, *constants]
        while pending:
            if (name := pending.pop()) in made or (number := self._producer(name)) == INPUTS or number in copied:
                continue
            if (MAIN, name) in self._topology.constants:
                copied.add(number)
                pending += reads(self.nodes[number])
            else:
                stored[name] = None
        return Part(side, numbers, tuple(inputs), tuple(outputs), frozenset(copied), tuple(stored))

    def model_of(self, part: Part, samples: Mapping[str, Value]) -> tuple[Model, list[int]]:
        """The part as a model, and the id that each of its nodes has in the whole."""
        editor = Editor(self.model)
        graph, main = editor.proto.graph, editor.scopes[MAIN]
        editor.remove_nodes(main, self.nodes.keys() - part.numbers - part.copied)
        used = {name for node in graph.node for name in reads(node)}.union(part.outputs)
        remove_where(graph.initializer, lambda tensor: tensor.name not in used)
        remove_where(graph.sparse_initializer, lambda sparse: sparse.values.name not in used)
        listed = [value for value in graph.input if value.name in used and value.name not in part.inputs]
        inputs = [helper.make_value_info(name, self._declared(name)) for name in part.inputs]
        inputs += [helper.make_value_info(value.name, value.type) for value in listed]
        del graph.input[:], graph.output[:]
        graph.input.extend(inputs)
        graph.output.extend(helper.make_value_info(name, self._declared(name)) for name in part.outputs)
        for name in part.stored:
            editor.add_constant(main, name, self._facts.value(name))
        inner = {name for node in graph.node for name in node.output}.difference(part.outputs)
        remove_where(graph.value_info, lambda value: value.name not in inner)
        numbers = []
        for position, node in enumerate(all_nodes(editor.proto)):
            numbers.append(node_id(node))
            node.metadata_props[-1].value = str(position)
        return replace(editor.model(), samples=samples), numbers

    def _declared(self, name: str) -> TypeProto:
        if self._facts.shape(name) is not None:
            return self._facts.types[name]
        return self._own_types.get(name) or self._trace.declared((MAIN, name), loose=True)

    @cached_property
    def _own_types(self) -> Mapping[str, TypeProto]:
        outputs = [v for v in self.model.proto.graph.output if v.type.tensor_type.HasField("shape")]
        return {value.name: value.type for value in (*outputs, *self.model.inputs)}
