"""Cases for the rules in recurrent.py."""

import numpy as np
from rewrite_cases import NOT_FINITE, case

GATES, STEPS, BATCH, FEATURES, HIDDEN = {"LSTM": 4, "GRU": 3, "RNN": 1}, 4, 2, 5, 3
LENGTHS = np.int32([4, 2])
CHOSEN = (
    'activations=["HardSigmoid","Elu","Softsign","LeakyRelu"], activation_alpha=[0.3,0.5,0.1], activation_beta=[0.4]'
)


def small(*shape):
    return lambda rng: rng.normal(0, 0.5, shape).astype(np.float32)


def layer(op, rest="", direction="forward", attributes="", **given):
    """All outputs of the node, as one. `rest` names the operands after the weights."""
    count, rows = 1 + (direction == "bidirectional"), GATES[op] * HIDDEN
    state = small(count, BATCH, HIDDEN)
    known = {
        "B": small(count, 2 * rows),
        "L": LENGTHS,
        "l": LENGTHS,
        "h": state,
        "c": state,
        "P": small(count, 3 * HIDDEN),
    }
    operands = {
        "x": small(STEPS, BATCH, FEATURES),
        "W": small(count, rows, FEATURES),
        "R": small(count, rows, HIDDEN),
        **{name: spec for name, spec in known.items() if name in rest},
    }
    results = ["o", "p", "q"] if op == "LSTM" else ["o", "p"]
    settings = filter(None, [f'hidden_size={HIDDEN}, direction="{direction}"', attributes])
    text = f"{', '.join(results)} = {op}<{', '.join(settings)}>({', '.join(filter(None, ['x, W, R', rest]))})"
    text += "".join(f" flat_{name} = Flatten<axis=0>({name})" for name in results)
    text += f" y = Concat<axis=1>({', '.join(f'flat_{name}' for name in results)})"
    return case(text, **operands | given)


CASES = {
    "recurrent-with-time-first": [],  # onnxruntime does not run that layout: see test_newer_operators.py
    "recurrent-by-direction": [
        layer("LSTM", "B, L, h, c, P", "bidirectional"),
        layer("GRU", "B", "bidirectional", CHOSEN),
        layer("RNN", "", "bidirectional"),
    ],
    "recurrent-forwards": [layer("GRU", 'B, "", h', "reverse")],
    "recurrent-with-zero-operands": [layer("LSTM", "", "bidirectional"), layer("GRU", "B")],
    "recurrent-without-idle-operands": [
        layer("GRU", "B, L, H", L=np.int32([STEPS] * BATCH), H=np.zeros((1, BATCH, HIDDEN), np.float32))
    ],
    "recurrent-unrolled": [
        layer("LSTM", "B, L, h, c, P", "bidirectional", "clip=0.7"),
        layer("LSTM", "", "reverse", "input_forget=1"),
        layer("GRU", "B, l, h", "bidirectional", "linear_before_reset=1, clip=0.7"),
        layer("GRU", "B", "bidirectional", CHOSEN),
        layer("RNN", "B, L, h", "reverse"),
    ],
}
INEXACT = {
    "recurrent-with-zero-operands": NOT_FINITE,
    "recurrent-unrolled": {"beyond about ±N, infinite or NaN", *NOT_FINITE},
}
