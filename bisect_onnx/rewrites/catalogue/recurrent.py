"""LSTM, GRU and RNN in plainer forms, and unrolled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..rule import rule
from ..site import Site, need
from .axes import joined, permuted, take

RECURRENT = ("LSTM", "GRU", "RNN")
MOST_STEPS = 512  # of all directions together
WEIGHTS, RECURRENCE, BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES = range(1, 8)  # the slots of the operands
USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# The defaults of alpha and beta, for the activations that have them.
PARAMETERS = {
    "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "Elu": (1.0,),
}
KNOWN_ACTIVATIONS = {name.lower(): name for name in (*PARAMETERS, "Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")}


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float, ...]

    def write(self, g: Site, x: str) -> str:
        if self.name == "Affine":
            return g.Add(g.Mul(x, self.parameters[0]), self.parameters[1])
        if self.name == "ScaledTanh":
            return g.Mul(g.Tanh(g.Mul(x, self.parameters[1])), self.parameters[0])
        return g.write(self.name, [x], 1, True, **dict(zip(("alpha", "beta"), self.parameters, strict=False)))[0]


def _activations(g: Site, direction: int) -> list[Activation]:
    """Each activation that has an alpha or a beta takes the next one from the node's lists."""
    usual, found = USUAL_ACTIVATIONS[g.op], []
    given = [iter(g.get(name) or ()) for name in ("activation_alpha", "activation_beta")]
    for written in [name.decode() for name in g.attributes.get("activations", ())] or usual * 2:
        need(written.lower() in KNOWN_ACTIVATIONS)
        name = KNOWN_ACTIVATIONS[written.lower()]
        found.append(Activation(name, tuple(map(next, given, PARAMETERS.get(name, ())))))
    need(len(found) >= (direction + 1) * len(usual))
    return found[direction * len(usual) : (direction + 1) * len(usual)]


def _directions(g: Site) -> list[str]:
    return ["forward", "reverse"] if g.get("direction") == "bidirectional" else [g.get("direction")]


def _state_slots(g: Site) -> list[int]:
    return [HIDDEN, CELL] if g.op == "LSTM" else [HIDDEN]


def _with(g: Site, changed: dict[int, str]) -> list[str]:
    """The node's operands, with others in some slots."""
    names = [changed.get(slot, g.operand(slot)) for slot in range(PEEPHOLES + 1)]
    while not names[-1]:
        names.pop()
    return names


@rule(*RECURRENT)
def recurrent_with_time_first(g: Site) -> list[str]:
    """Transpose around it, so that it has the usual layout, with time before the batch."""
    need(g.get("layout"))
    moved = {slot: g.Transpose(g.inputs[slot], perm=[1, 0, 2]) for slot in (0, *_state_slots(g)) if g.operand(slot)}
    results = g.again(*_with(g, moved), layout=None)
    return [name and g.Transpose(name, perm=[1, 0, 2] if slot else [2, 0, 1, 3]) for slot, name in enumerate(results)]


@rule(*RECURRENT)
def recurrent_by_direction(g: Site) -> list[str]:
    """Give each direction a node of its own."""
    need(g.get("direction") == "bidirectional" and not g.get("layout"))
    halves, slots = [], [slot for slot in (WEIGHTS, RECURRENCE, BIAS, HIDDEN, CELL, PEEPHOLES) if g.operand(slot)]
    for index, direction in enumerate(_directions(g)):
        own, activations = {s: g.slice(g.inputs[s], 0, index, index + 1) for s in slots}, _activations(g, index)
        changes = {
            "direction": direction,
            "activations": [found.name for found in activations] if "activations" in g.attributes else None,
            "activation_alpha": [value for found in activations for value in found.parameters[:1]] or None,
            "activation_beta": [value for found in activations for value in found.parameters[1:]] or None,
        }
        halves.append(g.again(*_with(g, own), **changes))
    pairs = enumerate(zip(*halves, strict=True))
    return [first and g.Concat(first, second, axis=0 if slot else 1) for slot, (first, second) in pairs]


@rule(*RECURRENT)
def recurrent_forwards(g: Site) -> list[str]:
    """Reverse the sequence before and after it, so that it runs forwards."""
    need(g.get("direction") == "reverse" and not g.get("layout") and not g.operand(LENGTHS))
    backwards = np.arange(g.size(g.x, 0))[::-1]
    sequence, *states = g.again(take(g, g.x, 0, backwards), *g.inputs[1:], direction="forward")
    return [sequence and take(g, sequence, 0, backwards), *states]


@rule(*RECURRENT)
def recurrent_with_zero_operands(g: Site) -> list[str]:
    """Give it the bias and the initial states of zeros that it assumes."""
    (directions, rows, _), hidden = g.shape(g.inputs[RECURRENCE]), g.size(g.inputs[RECURRENCE], 2)
    state = [g.size(g.x, 0), directions, hidden] if g.get("layout") else [directions, g.size(g.x, 1), hidden]
    shapes = {BIAS: [directions, 2 * rows]} | dict.fromkeys(_state_slots(g), state)
    added = {slot: g.constant(np.zeros(shape), g.dtype(g.x)) for slot, shape in shapes.items() if not g.operand(slot)}
    need(added)
    return g.again(*_with(g, added))


@rule(*RECURRENT)
def recurrent_without_idle_operands(g: Site) -> list[str]:
    """Leave out initial states and peepholes of zeros, and lengths that are those of the whole sequence."""
    idle = [
        s for s in (HIDDEN, CELL, PEEPHOLES) if g.facts.is_constant(g.operand(s)) and not g.value(g.inputs[s]).any()
    ]
    if (
        g.facts.is_constant(g.operand(LENGTHS))
        and (g.value(g.inputs[LENGTHS]) == g.dims(g.x)[g.get("layout", 0)]).all()
    ):
        idle.append(LENGTHS)
    need(idle)
    return g.again(*_with(g, dict.fromkeys(idle, "")))


class Cell:
    """One direction of a recurrent node. Its states are [batch, hidden]."""

    def __init__(self, g: Site, direction: int) -> None:
        self.g, self.direction, self.hidden = g, direction, g.size(g.inputs[RECURRENCE], 2)
        self.activations: list[Callable[[str], str]] = [partial(found.write, g) for found in _activations(g, direction)]
        self.recurrence = g.Transpose(self.own(RECURRENCE), perm=[1, 0])
        self.peepholes = self.parts(self.own(PEEPHOLES), 3) if g.operand(PEEPHOLES) else []
        self.bias = self.late_bias = ""
        if g.operand(BIAS):
            rows = g.size(self.recurrence, 1)
            first, second = (g.slice(self.own(BIAS), 0, start, start + rows) for start in (0, rows))
            if g.get("linear_before_reset"):  # the reset gate scales a part of the bias
                self.bias, self.late_bias = first, second
            else:
                self.bias = g.Add(first, second)
        if g.op == "GRU" and not g.get("linear_before_reset"):
            self.candidate_recurrence = self.columns(self.recurrence, 2, 3)
            self.recurrence = self.columns(self.recurrence, 0, 2)

    def own(self, slot: int) -> str:
        """This direction's share of an operand."""
        g, axis = self.g, self.g.get("layout", 0) if slot in (HIDDEN, CELL) else 0
        shape = g.shape(g.inputs[slot])
        return g.reshape(take(g, g.inputs[slot], axis, [self.direction]), shape[:axis] + shape[axis + 1 :])

    def columns(self, x: str, first: int, end: int) -> str:
        return self.g.slice(x, self.g.rank(x) - 1, first * self.hidden, end * self.hidden)

    def parts(self, x: str, count: int) -> list[str]:
        return [self.columns(x, gate, gate + 1) for gate in range(count)]

    def activated(self, which: int, x: str) -> str:
        limit = self.g.get("clip")
        return self.activations[which](self.g.clip(x, -limit, limit) if limit else x)

    def step(self, given: str, states: list[str]) -> list[str]:
        """The next states. `given` is the step's input, already multiplied by its weights."""
        g, recalled = self.g, self.g.MatMul(states[0], self.recurrence)
        if g.op == "LSTM":
            return self._lstm(g.Add(given, recalled), states[1])
        if g.op == "GRU":
            return [self._gru(given, g.Add(recalled, self.late_bias) if self.late_bias else recalled, states[0])]
        return [self.activated(0, g.Add(given, recalled))]

    def _lstm(self, sums: str, cell: str) -> list[str]:
        g, (entering, leaving, staying, candidate) = self.g, self.parts(sums, 4)

        def gate(x: str, number: int, seen: str) -> str:
            return self.activated(0, g.Add(x, g.Mul(seen, self.peepholes[number])) if self.peepholes else x)

        entering = gate(entering, 0, cell)
        staying = g.Sub(1, entering) if g.get("input_forget") else gate(staying, 2, cell)
        cell = g.Add(g.Mul(staying, cell), g.Mul(entering, self.activated(1, candidate)))
        return [g.Mul(gate(leaving, 1, cell), self.activations[2](cell)), cell]

    def _gru(self, given: str, recalled: str, state: str) -> str:
        g, is_linear = self.g, self.g.get("linear_before_reset")
        sums = g.Add(self.columns(given, 0, 2), self.columns(recalled, 0, 2) if is_linear else recalled)
        update, reset = self.parts(self.activated(0, sums), 2)
        if is_linear:
            recalled = g.Mul(reset, self.columns(recalled, 2, 3))
        else:
            recalled = g.MatMul(g.Mul(reset, state), self.candidate_recurrence)
        candidate = self.activated(1, g.Add(self.columns(given, 2, 3), recalled))
        return g.Add(candidate, g.Mul(update, g.Sub(state, candidate)))


@rule(*RECURRENT)
def recurrent_unrolled(g: Site) -> list[str]:
    """Write out each step of the sequence with MatMuls and activations."""
    sequence = permuted(g, g.x, [1, 0, 2]) if g.get("layout") else g.x
    (steps, batch, features), directions = g.shape(sequence), _directions(g)
    need(steps * len(directions) <= MOST_STEPS)
    rows, lengths, results = g.reshape(sequence, [steps * batch, features]), g.operand(LENGTHS), []
    if lengths and g.facts.is_constant(lengths) and (g.value(lengths) == steps).all():
        lengths = ""
    lengths = lengths and g.reshape(g.cast(lengths, g.dtype(g.x)), [batch, 1])
    for index, direction in enumerate(directions):
        cell = Cell(g, index)
        given = g.MatMul(rows, g.Transpose(cell.own(WEIGHTS), perm=[1, 0]))
        given = g.Add(given, cell.bias) if cell.bias else given
        zeros = g.constant(np.zeros([batch, cell.hidden]), g.dtype(g.x))
        states, outputs = [cell.own(slot) if g.operand(slot) else zeros for slot in _state_slots(g)], [""] * steps
        for time in range(steps) if direction == "forward" else reversed(range(steps)):
            new = cell.step(take(g, given, 0, range(time * batch, (time + 1) * batch)), states)
            outputs[time] = new[0]
            if lengths:  # after its end, a sequence keeps its states and gives zeros
                going = g.clip(g.Sub(lengths, time), 0, 1)
                ended, new = g.Sub(1, going), [g.Mul(state, going) for state in new]
                outputs[time] = new[0]
                new = [g.Add(state, g.Mul(old, ended)) for state, old in zip(new, states, strict=True)]
            states = new
        if lengths:  # an empty sequence does not return its initial states
            states = [g.Mul(state, g.clip(lengths, 0, 1)) for state in states]
        results.append([outputs, *([state] for state in states)])
    return [name and _stacked(g, [own[slot] for own in results], slot) for slot, name in enumerate(g.node.output)]


def _stacked(g: Site, by_direction: list[list[str]], slot: int) -> str:
    """One output of the node, from the states of each direction at each step."""
    steps, state = len(by_direction[0]), g.shape(by_direction[0][0])
    shape = [1, *state] if slot else [steps, 1, *state]
    whole = joined(g, [g.reshape(joined(g, own, 0), shape) for own in by_direction], 0 if slot else 1)
    return permuted(g, whole, [1, 0, 2] if slot else [2, 0, 1, 3]) if g.get("layout") else whole
