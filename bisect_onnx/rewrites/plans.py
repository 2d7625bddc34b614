"""Carry out a plan of rules, and find out beforehand what each rule would write. Runs in the worker process."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import NodeProto, helper

from ..model.graph.scopes import node_id
from ..model.model import Model
from ..model.running.facts import Facts
from ..model.running.work import operations
from ..model.tensors.weights import Inapplicable
from . import RULES, Rewritten, Trade
from .kinds import Kind, kind_of
from .rewriter import Rewriter
from .site import Site, need, operator_of

MOST_STEPS = 10  # in a chain
Address: TypeAlias = tuple[str, int]  # a node's first result, and how many nodes before it have one of that name
Route: TypeAlias = tuple[int, tuple[tuple[str, Kind], ...]]  # a node, then rules, each with the kind that it leads to


@dataclass(frozen=True)
class Plan:
    choices: Mapping[Address, str]  # the rule for each of the model's nodes that is to change
    chains: Mapping[Kind, str] = field(default_factory=dict)  # and for each kind that rules write and that cannot stay


@dataclass(frozen=True)
class Option:
    """What a rule writes for a node."""

    rule: str
    writes: Mapping[Kind, int]
    takes_in: frozenset[int] = frozenset()  # the nodes before it, which it no longer reads


def addresses(model: Model) -> dict[int, Address]:
    """Unlike an id, an address still finds its node after other changes to the model."""
    seen, found = Counter[str](), {}
    for node in model.nodes:
        name = next(filter(None, node.output), "")
        found[node_id(node)] = name, seen[name]
        seen[name] += 1
    return found


def apply_plan(model: Model, facts: Facts, plan: Plan) -> Rewritten:
    """Apply each rule that fits its node, outside functions. Raises `Inapplicable` if none does."""
    rules = {number: plan.choices[at] for number, at in addresses(model).items() if at in plan.choices}
    rewriter, trades = Rewriter(model, facts), dict[int, Trade]()
    for node in rewriter.visit(rules):
        with suppress(Inapplicable):
            steps = [(rules[node_id(node)], kind_of(node, rewriter.facts, model.proto))]
            written = list(_lowered(rewriter, _written(rewriter, node, steps[0][0]), plan.chains, steps, 1))
            rewriter.put(node, written)
            trades[node_id(node)] = _trade(rewriter, node, written, tuple(dict.fromkeys(steps)))
    need(trades)
    return Rewritten(rewriter.finish(), list(trades), trades)


def options(
    model: Model, facts: Facts, wanted: Mapping[Route, Sequence[str]]
) -> tuple[dict[Route, list[Option]], dict[str, str]]:
    """Try these rules on the node that each route leads to. Also returns the errors that rules raised."""
    rewriter, found, faults = Rewriter(model, facts), {route: list[Option]() for route in wanted}, {}
    for start in rewriter.visit({number for number, _ in wanted}):
        for route in (route for route in wanted if route[0] == node_id(start)):
            node = _end_of(rewriter, start, route)
            for name in (name for name in wanted[route] if node and RULES[name].fits(node)):
                assert node
                try:
                    written = _written(rewriter, node, name)
                    kinds = Counter(kind_of(new, rewriter.facts, model.proto) for new in written)
                    taken = _taken_in(rewriter, node, written, name)
                    found[route].append(Option(name, kinds, frozenset(map(node_id, taken))))
                except Inapplicable:
                    continue
                except Exception as error:
                    faults[name] = repr(error)
    return found, faults


def _end_of(rewriter: Rewriter, node: NodeProto, route: Route) -> NodeProto | None:
    with suppress(Inapplicable, StopIteration):
        for name, kind in route[1]:
            written = _written(rewriter, node, name)
            node = next(new for new in written if kind_of(new, rewriter.facts, rewriter.proto) == kind)
        return node
    return None


def _written(rewriter: Rewriter, node: NodeProto, rule: str) -> list[NodeProto]:
    """The nodes that the rule writes and that the results need. They are not put into the graph."""
    RULES[rule].apply(Site(rewriter, node))
    needed, kept = set(node.output), []
    for new in reversed(rewriter.replaced.pop(node_id(node))):
        if not needed.isdisjoint(filter(None, new.output)):
            needed.update(new.input)
            kept.append(new)
    return kept[::-1]


def _lowered(
    rewriter: Rewriter, nodes: list[NodeProto], chains: Mapping[Kind, str], steps: list[tuple[str, Kind]], depth: int
) -> Iterator[NodeProto]:
    for node in nodes:
        if chains and depth < MOST_STEPS and (kind := kind_of(node, rewriter.facts, rewriter.proto)) in chains:
            with suppress(Inapplicable):
                written = _written(rewriter, node, chains[kind])
                steps.append((chains[kind], kind))
                yield from _lowered(rewriter, written, chains, steps, depth + 1)
                continue
        yield node


def _taken_in(rewriter: Rewriter, node: NodeProto, written: Sequence[NodeProto], rule: str) -> list[NodeProto]:
    """The nodes between `node` and the tensors that the rule read in its place."""
    read, found, pending = {name for new in written for name in new.input}, dict[int, NodeProto](), list(node.input)
    while pending:
        earlier = None if (name := pending.pop()) in read else rewriter.producers.get(name)
        if earlier is not None and node_id(earlier) not in found and operator_of(earlier) in RULES[rule].through:
            found[node_id(earlier)] = earlier
            pending += filter(None, earlier.input)
    return list(found.values())


def _trade(rewriter: Rewriter, node: NodeProto, written: list[NodeProto], steps: tuple[tuple[str, Kind], ...]) -> Trade:
    old, facts = [node, *_taken_in(rewriter, node, written, steps[0][0])], rewriter.facts

    def constants(nodes: Sequence[NodeProto]) -> int:
        names = {name for found in nodes for name in found.input if facts.is_constant(name)}
        sizes = (helper.tensor_dtype_to_np_dtype(facts.types[name].tensor_type.elem_type).itemsize for name in names)
        return sum(size * math.prod(facts.shape(name) or ()) for name, size in zip(names, sizes, strict=True))

    theirs, ours = operations(old, facts), operations(written, facts)
    work = None if theirs is None or ours is None else ours - theirs
    numbers, operators = tuple(map(node_id, old)), tuple(map(operator_of, written))
    return Trade(steps, numbers, operators, work, constants(written) - constants(old))
