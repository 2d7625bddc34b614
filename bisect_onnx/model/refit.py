"""Make a graph consistent again after shapes changed somewhere in it. Runs in the worker process.

It goes through the nodes in order. Each node's rule adapts its weights, shape operands and attributes to the operands
that it now gets, and running the node gives the next one's.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from onnx import NodeProto, TypeProto

from .evaluate import Evaluator
from .fit import Fit
from .fit_rules import RULES
from .model import Model
from .operators import DATA_DEPENDENT_SHAPES, is_standard
from .scopes import MAIN, node_id, reads
from .study import Study
from .topology import Topology
from .values import is_tensor, redeclare, shape_of, without_shapes
from .weights import Inapplicable
from .workpiece import Workpiece


@dataclass(frozen=True)
class Before:
    """What each node read and gave before the edits."""

    operands: Mapping[int, list[TypeProto | None]]
    results: Mapping[int, list[TypeProto | None]]
    hints: Mapping[str, TypeProto]
    cannot_run: Collection[int]
    avoid: Collection[str]

    @classmethod
    def of(cls, study: Study) -> "Before":
        operands, results, cannot_run = {}, {}, set()
        for scope, node in study.topology.in_order():
            read, given = ([study.trace.facts.get(scope.key(n)) for n in names] for names in (node.input, node.output))
            operands[node_id(node)] = [fact.type if fact else None for fact in read]
            results[node_id(node)] = [fact.type if fact else None for fact in given]
            if any(fact and fact.invented for fact in given):
                cannot_run.add(node_id(node))
        hints = {name: without_shapes(kind) for (_, name), kind in study.trace.hints.items()}
        return cls(operands, results, hints, cannot_run, study.trace.avoid)


def refit(model: Model, before: Before, misfits: Collection[int]) -> Model:
    piece = Workpiece(model)
    main = piece.scopes[MAIN]
    _loosen_bodies(piece)
    state = Evaluator(piece.model(), before.hints, before.avoid)
    state.add_initializers(piece.proto.graph)
    for value in model.inputs:
        state.set(value.name, piece.samples[value.name], value.type)
    settled: set[str] = set()
    for number in Topology(piece.proto).order(main):
        node = piece.find(number)[1]
        fit = Fit(piece, state, node, before.operands[number], before.results[number], settled)
        if number in misfits or fit.changed:
            _adapt(fit, node)
        if not state.attempt([node]):
            if number not in before.cannot_run:
                raise Inapplicable
            state.invent(node)
        # Runtimes let an empty tensor through where its other dimensions do not fit, and it would be another bug.
        if any(map(_is_empty, map(state.types.get, node.output))) and not any(map(_is_empty, before.results[number])):
            raise Inapplicable
        settled.update(reads(node))
    loose = bool(model.dynamic_dims) or any(node.op_type in DATA_DEPENDENT_SHAPES for node in model.nodes)
    for value in (*piece.proto.graph.output, *piece.proto.graph.value_info):
        if value.name in state.types:
            redeclare(value.type, state.types[value.name], keep_dynamic=loose)
    return piece.model()


def _is_empty(kind: TypeProto | None) -> bool:
    return kind is not None and 0 in shape_of(kind)


def _adapt(fit: Fit, node: NodeProto) -> None:
    try:
        fit.match_types()
        if rule := RULES.get(node.op_type) if is_standard(node) else None:
            rule(fit)
    except (IndexError, KeyError, ValueError, ZeroDivisionError):  # operands of a rank that the rule cannot work with
        raise Inapplicable from None


def _loosen_bodies(piece: Workpiece) -> None:
    """Shapes declared inside bodies would be stale, and none are required there."""
    for scope in piece.scopes.values():
        if scope.id != MAIN:
            scope.body.ClearField("value_info")
            for value in (*scope.graph.input, *scope.graph.output) if scope.graph else ():
                if not is_tensor(value.type) or value.type.tensor_type.shape.dim:
                    value.type.CopyFrom(without_shapes(value.type))
