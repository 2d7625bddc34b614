"""Count what makes a maintainer doubt a model: NaN, infinities, division by zero, and empty tensors."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...runners import worker
from ..graph.operators import is_standard, structural_names
from ..graph.scopes import MAIN
from ..graph.topology import Topology
from ..model import Model
from ..tensors.fills import Array, is_float
from ..tensors.values import bytes_in
from .evaluate import Evaluator

# A larger model is still on its way down, and each count costs a run of it.
MOST_NODES, MOST_BYTES, MOST_SECONDS = 64, 16 << 20, 5.0
# Operands whose wrong values need not show in a result.
DIVISORS = {"Div": (1,), "Mod": (1,)}
POSITIVE_OPERANDS = {
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], (1,)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul"], (1, 4, 6)),
    "BatchNormalization": (4,),
}


class Flaws(NamedTuple):
    undefined: int  # tensors with NaN or infinities, divisors with a zero, and scales or variances of 0 or less
    empty: int


_known: WeakKeyDictionary[Model, Flaws | None] = WeakKeyDictionary()


def flaws(model: Model) -> Flaws | None:
    """The main graph's flaws on the model's samples. None if they cannot be counted."""
    if model not in _known:
        found, fed = None, bytes_in(list(model.samples.values()))
        if len(model.nodes) <= MOST_NODES and fed + sum(held.length for held in model.held) <= MOST_BYTES:
            with suppress(worker.Died):
                found = worker.call(worker.Bound(MOST_SECONDS), _count, model)
        _known[model] = found
    return _known[model]


def operands_in(table: Mapping[str, tuple[int, ...]], model: Model) -> set[str]:
    """The tensors that some node reads in one of the table's slots."""
    slots = ((node, table.get(node.op_type, ())) for node in model.nodes if is_standard(node))
    return {name for node, wanted in slots for slot, name in enumerate(node.input) if slot in wanted}


def _count(model: Model) -> Flaws:
    topology, state = Topology(model.proto), Evaluator(model, {}, ())
    state.enter(model.proto.graph, model.samples)
    divisors, positive = operands_in(DIVISORS, model), operands_in(POSITIVE_OPERANDS, model)

    def is_undefined(name: str, array: Array) -> bool:
        if name in divisors and not array.all():
            return True
        with np.errstate(invalid="ignore"):
            return is_float(array.dtype) and not (
                np.isfinite(array).all() and (name not in positive or (array > 0).all())
            )

    def look_at(names: Iterable[str]) -> None:
        for name in names:
            if isinstance(array := state.values.get(name), np.ndarray) and name not in structure:
                found[name] = is_undefined(name, array), not array.size

    structure, found = structural_names(model.proto), dict[str, tuple[bool, bool]]()
    look_at(state.values)
    for node in state.each([topology.nodes[number] for number in topology.order(topology.scopes[MAIN])]):
        look_at(node.output)
    real = [flawed for name, flawed in found.items() if name not in state.invented]
    return Flaws(sum(undefined for undefined, _ in real), sum(empty for _, empty in real))
