"""Replace If, Loop and Scan by the nodes of their bodies."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto

from ..model.graph.operators import is_standard, may_be_random
from ..model.graph.scopes import defined_names, nodes_within, reads, scopes, subgraphs
from ..model.running.bodies import facts_inside, scan_setting, scan_states, taken_branch, truth
from ..model.running.facts import Facts
from ..model.tensors.fills import is_float
from ..model.tensors.weights import Inapplicable
from .rewriter import Rewriter
from .site import Site, need, operator_of

MOST_UNROLLED_NODES = 10_000  # in the whole model
# These fail on some values of this operand, which may be what a branch is there to avoid.
GUARDED_OPERANDS = dict.fromkeys(
    ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND", "Div", "Mod", "MaxUnpool"), 1
) | {"ReverseSequence": 1, "RoiAlign": 2, "GRU": 4, "LSTM": 4, "RNN": 4}


class BodySite(Site):
    """A site at which bodies are copied into the graph around them."""

    def __init__(self, rewriter: Rewriter, node: NodeProto, uses: Counter[str], room: int) -> None:
        super().__init__(rewriter, node)
        self._uses, self._room = uses, room  # how many graphs define each name, and how many nodes may be written
        self._given: set[str] = set()
        self._stored: dict[str, str] = {}  # what all copies of a loop's body share

    def copy(self, body: GraphProto, operands: Sequence[str]) -> list[str]:
        """Write the body's nodes for these operands, and return its results."""
        need(len(operands) == len(body.input) and not body.sparse_initializer)
        self._room -= max(1, sum(node.op_type != "Constant" for node in nodes_within(body.node)))
        need(self._room >= 0)
        names, shared = {value.name: name for value, name in zip(body.input, operands, strict=True)}, self._stored
        constants = [(tensor.name, tensor) for tensor in body.initializer]
        nodes = [node for node in body.node if not _is_plain_constant(node)]
        constants += [(node.output[0], node.attribute[0].t) for node in body.node if _is_plain_constant(node)]
        for name, tensor in constants:
            if name not in shared or self.op == "If":
                shared[name] = self._new_name(name)
                self.rewriter.add_result(self.node, shared[name], tensor)
            names[name] = shared[name]
        model = self.rewriter.model()
        for node in GraphProto(node=nodes).node:
            self._rename(node, names)
            self.facts.learn(node, model)
            self.nodes.append(node)
        return [names.get(value.name, value.name) for value in body.output]

    def finish(self, results: str | Sequence[str]) -> None:
        captured = {name for node in self.nodes if subgraphs(node) for name in reads(node)}
        results = [self.write("Identity", [name], fold=False)[0] if name in captured else name for name in results]
        names = [node.name for node in self.nodes]
        super().finish(results)
        for node, name in zip(self.nodes, names, strict=False):
            node.name = name

    def stack(self, slices: Sequence[str], axis: int) -> str:
        need(slices)
        return self.Concat(*(self.along("Unsqueeze", name, [axis]) for name in slices), axis=axis)

    def _new_name(self, name: str) -> str:
        """The name itself for its first copy, unless another graph has it too."""
        if not name or (self._uses[name] == 1 and name not in self._given):
            self._given.add(name)
            return name
        return self.rewriter.fresh_name(f"{name}_")

    def _rename(self, node: NodeProto, names: dict[str, str]) -> None:
        node.input[:] = [names.get(name, name) for name in node.input]
        for _, body in subgraphs(node):
            declared: list[ValueInfoProto] = [*body.input, *body.output, *body.value_info]
            entering = defined_names(body).difference(*(inner.output for inner in body.node))
            inside = names | {name: self._new_name(name) for name in sorted(entering)}
            for inner in body.node:
                self._rename(inner, inside)
            for value in declared:
                value.name = inside.get(value.name, value.name)
            for tensor in (*body.initializer, *(sparse.values for sparse in body.sparse_initializer)):
                tensor.name = inside[tensor.name]
        names |= {name: self._new_name(name) for name in node.output}
        node.output[:] = [names[name] for name in node.output]
        node.name = node.name and self._new_node_name(node.name)

    def _new_node_name(self, name: str) -> str:
        label = _node_label(name)
        is_free = self._uses[label] == 1 and label not in self._given
        self._given.add(label)
        return name if is_free else self.rewriter.fresh_name(f"{name}_")


def _node_label(name: str) -> str:
    """Keeps a node's name apart from a tensor that is called the same."""
    return f"\0{name}"


def _is_plain_constant(node: NodeProto) -> bool:
    return operator_of(node) == "Constant" and [found.name for found in node.attribute] == ["value"]


def _replace(rewriter: Rewriter, ways: Mapping[str, Callable[[BodySite], list[str]]]) -> None:
    source = rewriter.source
    need(any(operator_of(node) in ways for node in source.nodes))
    uses = Counter(name for scope in scopes(source.proto) for name in scope.defined)
    uses.update(_node_label(node.name) for node in source.nodes)
    room = MOST_UNROLLED_NODES - len(source.nodes)
    for node in rewriter.visit(set(source.ids)):
        if operator_of(node) in ways:
            with suppress(Inapplicable):
                g = BodySite(rewriter, node, uses, len(source.nodes) if node.op_type == "If" else room)
                g.finish(ways[node.op_type](g))
                room -= len(g.nodes)
    need(rewriter.replaced)


def take_decided_branches(rewriter: Rewriter) -> None:
    _replace(rewriter, {"If": _decided})


def take_only_possible_branches(rewriter: Rewriter) -> None:
    """Where one branch cannot run on the static shapes, the model gives results only when it takes the other."""
    _replace(rewriter, {"If": _only_possible})


def select_between_branches(rewriter: Rewriter) -> None:
    _replace(rewriter, {"If": _selected})


def unroll_counted_loops(rewriter: Rewriter) -> None:
    _replace(rewriter, {"Loop": _unrolled_loop, "Scan": _unrolled_scan})


def _decided(g: BodySite) -> list[str]:
    if (body := taken_branch(g.node, g.facts)) is None:
        raise Inapplicable
    return g.copy(body, [])


def _only_possible(g: BodySite) -> list[str]:
    model, possible = g.rewriter.source, []
    for _, body in subgraphs(g.node):
        inside = facts_inside(g.node, body, g.facts, model)
        if not any(inside.cannot_run(node, model) for node in body.node):
            possible.append(body)
    need(len(possible) == 1)
    return g.copy(possible[0], [])


def _selected(g: BodySite) -> list[str]:
    chosen, other = (g.copy(g.get(name), []) for name in ("then_branch", "else_branch"))
    need(all(_cannot_fail(node, g.facts) for node in g.nodes))
    condition, results = g.reshape(g.x, []), []
    for first, second in zip(chosen, other, strict=True):
        need(g.facts.shape(first) is not None and g.facts.shape(first) == g.facts.shape(second))
        if g.dtype(first) == np.bool_:  # runtimes have no Where for these
            results.append(g.Or(g.And(condition, first), g.And(g.Not(condition), second)))
        else:
            results.append(g.Where(condition, first, second))
    return results


def _cannot_fail(node: NodeProto, facts: Facts) -> bool:
    """Whether the node runs on any values, also where its branch would not have been taken."""
    if not is_standard(node) or subgraphs(node) or may_be_random(node):
        return False
    if any(facts.shape(name) is None for name in (*node.input, *node.output) if name):
        return False
    if node.op_type == "Reshape":
        return facts.elements(node.input[0]) == facts.elements(node.output[0])
    guarded = node.input[GUARDED_OPERANDS.get(node.op_type, len(node.input)) :][:1]
    if not any(guarded):
        return True
    if node.op_type in ("Div", "Mod"):
        is_real = is_float(facts.dtype(guarded[0]))
        return is_real or (facts.is_constant(guarded[0]) and bool(facts.value(guarded[0]).all()))
    return facts.is_constant(guarded[0])


def _unrolled_loop(g: BodySite) -> list[str]:
    body, carried = g.get("body"), g.inputs[2:]
    passes = range(g.value(g.x).item()) if g.x else itertools.count()
    condition, slices = g.operand(1) or g.constant(True, np.bool_), list[list[str]]()
    is_scalar = not body.input[0].type.tensor_type.shape.dim
    for number in passes:
        goes_on = truth(condition, g.facts)
        need(goes_on or (goes_on is False and g.operand(1)))  # runtimes differ on a loop that was given no condition
        if not goes_on:
            break
        condition, *results = g.copy(body, [g.constant(number if is_scalar else [number]), condition, *carried])
        carried = results[: len(carried)]
        slices.append(results[len(carried) :])
    scanned = len(body.output) - 1 - len(carried)
    return [*carried, *(g.stack([found[position] for found in slices], 0) for position in range(scanned))]


def _unrolled_scan(g: BodySite) -> list[str]:
    need(g.opset >= 9)
    body, states = g.get("body"), scan_states(g.node)
    carried, scanned, slices = g.inputs[:states], g.inputs[states:], []
    axes = [scan_setting(g.node, "scan_input_axes", slot) % g.rank(name) for slot, name in enumerate(scanned)]
    count = g.size(scanned[0], axes[0])
    for number in range(count):
        items = []
        for slot, (name, axis) in enumerate(zip(scanned, axes, strict=True)):
            index = count - 1 - number if scan_setting(g.node, "scan_input_directions", slot) else number
            items.append(g.along("Squeeze", g.slice(name, axis, index, index + 1), [axis]))
        results = g.copy(body, [*carried, *items])
        carried = results[:states]
        slices.append(results[states:])
    for slot, column in enumerate(zip(*slices, strict=True)):
        step = -1 if scan_setting(g.node, "scan_output_directions", slot) else 1
        carried.append(g.stack(column[::step], scan_setting(g.node, "scan_output_axes", slot)))
    return carried
