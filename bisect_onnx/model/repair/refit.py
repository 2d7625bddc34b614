"""Make a graph consistent again after shapes changed somewhere in it. Runs in the worker process.

It goes through the nodes in order, and into their bodies. Each node's rule adapts its weights, shape operands and
attributes to the operands that it now gets, and running the node gives the next one's.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TypeProto

from ..analysis import Analysis
from ..editor import Editor
from ..graph.operators import DATA_DEPENDENT_SHAPES, is_standard
from ..graph.scopes import MAIN, Key, Scope, node_id, reads
from ..graph.topology import Topology
from ..model import Model
from ..running.evaluate import Evaluator, last_uses
from ..running.runtime import is_out_of_memory
from ..tensors.values import Value, is_tensor, redeclare, shape_of, symbol, without_shapes
from ..tensors.weights import Inapplicable
from .fit import Fit
from .rules import RULES


@dataclass(frozen=True)
class Before:
    """What each node read and gave before the edits."""

    operands: Mapping[int, list[TypeProto | None]]
    results: Mapping[int, list[TypeProto | None]]
    hints: Mapping[str, TypeProto]
    cannot_run: Collection[int]
    avoid: Collection[str]

    @classmethod
    def of(cls, analysis: Analysis) -> "Before":
        operands, results, cannot_run = {}, {}, set()
        for scope, node in analysis.topology.in_order():
            read, given = (
                [analysis.trace.facts.get(scope.key(n)) for n in names] for names in (node.input, node.output)
            )
            operands[node_id(node)] = [fact.type if fact else None for fact in read]
            results[node_id(node)] = [fact.type if fact else None for fact in given]
            if any(fact and fact.invented for fact in given):
                cannot_run.add(node_id(node))
        hints = {name: without_shapes(kind) for (_, name), kind in analysis.trace.hints.items()}
        return cls(operands, results, hints, cannot_run, analysis.trace.avoid)


def refit(model: Model, before: Before, misfits: Collection[int]) -> Model:
    editor = Editor(model)
    _loosen_bodies(editor)
    topology = Topology(editor.proto)
    settled: set[Key] = set()

    def visit(scope: Scope, outer: Evaluator | None, inputs: Mapping[str, Value]) -> Evaluator:
        assert scope.graph
        state = Evaluator(editor.model(), before.hints, before.avoid, outer=outer)
        state.enter(scope.graph, inputs)
        nodes = [editor.find(number)[1] for number in topology.order(scope)]
        for node, spent in zip(nodes, last_uses(nodes, list(map(reads, nodes))), strict=True):
            number = node_id(node)
            fit = Fit(editor, state, scope, node, before.operands[number], before.results[number], settled)
            if number in misfits or fit.changed:
                _adapt(fit, node)
            settled.update(map(scope.key, node.input))
            for body in scope.bodies(node):
                visit(body, state, state.first_iteration(node, body))
            if not state.attempt([node]):
                if number not in before.cannot_run:
                    raise MemoryError if is_out_of_memory(state.error) else Inapplicable(f"{node.op_type} does not run")
                state.invent(node)
            # Runtimes let an empty tensor through where its other dimensions do not fit, and it would be another bug.
            if _any_empty(map(state.types.get, node.output)) and not _any_empty(before.results[number]):
                raise Inapplicable
            state.release(spent)
        return state

    state = visit(editor.scopes[MAIN], None, dict(editor.samples))
    loose = bool(model.dynamic_dims) or any(node.op_type in DATA_DEPENDENT_SHAPES for node in model.nodes)
    for value in (*editor.proto.graph.output, *editor.proto.graph.value_info):
        if value.name in state.types:
            redeclare(value.type, state.types[value.name], keep_dynamic=loose)
    _untie_dimensions(editor.proto.graph, state.types)
    return editor.model()


def _untie_dimensions(graph: GraphProto, types: Mapping[str, TypeProto]) -> None:
    """Runtimes take dimensions with one name to be equal, so one that now has another size loses the name."""
    sizes: dict[str, int] = {}
    for value in (*graph.input, *graph.output, *graph.value_info):
        actual = shape_of(types.get(value.name, TypeProto()))
        for dim, size in zip(value.type.tensor_type.shape.dim, actual, strict=False):
            if (name := symbol(dim)) and sizes.setdefault(name, size) != size:
                dim.Clear()


def _any_empty(kinds: Iterable[TypeProto | None]) -> bool:
    return any(kind is not None and 0 in shape_of(kind) for kind in kinds)


def _adapt(fit: Fit, node: NodeProto) -> None:
    try:
        fit.match_types()
        if rule := RULES.get(node.op_type) if is_standard(node) else None:
            rule(fit)
    except (IndexError, KeyError, ValueError, ZeroDivisionError):  # operands of a rank that the rule cannot work with
        raise Inapplicable from None


def _loosen_bodies(editor: Editor) -> None:
    """Shapes declared inside bodies would be stale, and none are required there."""
    for scope in editor.scopes.values():
        if scope.id != MAIN:
            scope.body.ClearField("value_info")
            for value in (*scope.graph.input, *scope.graph.output) if scope.graph else ():
                if not is_tensor(value.type) or value.type.tensor_type.shape.dim:
                    value.type.CopyFrom(without_shapes(value.type))
