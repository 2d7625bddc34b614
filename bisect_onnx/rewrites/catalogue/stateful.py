"""Layers of sequence models that carry a state from one call to the next."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .attention import join_heads, repeat_heads, split_heads
from .axes import joined, padded, take
from .recurrent import MOST_STEPS


@rule("CausalConvWithState")
def causal_conv_as_conv(g: Site) -> list[str]:
    """Put the state before the sequence, and write it as a depthwise Conv."""
    (channels, _, taps), dilation, length = g.shape(g.inputs[1]), g.get("dilation", 1), g.size(g.x, 2)
    history = (taps - 1) * dilation
    whole = g.Concat(g.inputs[3], g.x, axis=2) if g.operand(3) and history else padded(g, g.x, 2, history, 0)
    result = g.Conv(whole, g.inputs[1], g.operand(2), group=channels, kernel_shape=[taps], dilations=[dilation])
    if g.get("activation") != "none":
        result = g.Mul(result, g.Sigmoid(result))
    return [result, g.slice(whole, 2, length, length + history)]


@rule("LinearAttention")
def linear_attention_unrolled(g: Site) -> list[str]:
    """Write out the update of its state for each token."""
    need(all(g.dtype(name) == np.float32 for name in g.inputs if name) and g.size(g.x, 1) <= MOST_STEPS)
    query = split_heads(g, g.x, g.get("q_num_heads"))
    value = split_heads(g, g.inputs[2], g.get("v_num_heads") or g.get("kv_num_heads"))
    (batch, heads, steps, width), depth = g.shape(value), g.size(query, 3)
    query = g.Mul(repeat_heads(g, query, max(heads, g.size(query, 1))), g.get("scale") or 1 / math.sqrt(depth))
    key = repeat_heads(g, split_heads(g, g.inputs[1], g.get("kv_num_heads")), heads)
    decay = g.operand(4) and g.Exp(split_heads(g, g.inputs[4], heads))
    rate = g.operand(5) and split_heads(g, g.inputs[5], g.size(g.inputs[5], 2))
    state, outputs = g.operand(3) or g.constant(np.zeros([batch, heads, depth, width]), np.float32), []

    def column(row: str) -> str:
        return g.reshape(row, [batch, heads, g.size(row, 3), 1])

    for time in range(steps):
        own, update = take(g, key, 2, [time]), take(g, value, 2, [time])
        if decay:
            state = g.Mul(state, column(take(g, decay, 2, [time])))
        if rate:
            update = g.Mul(g.Sub(update, g.MatMul(own, state)), take(g, rate, 2, [time]))
        state = g.Add(state, g.Mul(column(own), update))
        asked = g.reshape(take(g, query, 2, [time]), [batch, heads, g.size(query, 1) // heads, depth])
        outputs.append(g.reshape(g.MatMul(asked, state), [batch, g.size(query, 1), 1, width]))
    return [join_heads(g, joined(g, outputs, 2)), state]
