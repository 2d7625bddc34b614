"""Fused attention, of onnx and of onnxruntime, as MatMuls and a Softmax in four dimensions."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, joined, padded, permuted, take
from .formulas import as_type

RAW, CAPPED, MASKED, WEIGHTS = range(4)  # what the fourth output of Attention holds
FILTER_VALUE = -10000.0  # what onnxruntime adds to the score of a padded key


def split_heads(g: Site, x: str, heads: int) -> str:
    """[batch, time, heads * size] as [batch, heads, time, size]. An operand with four dimensions is that already."""
    if g.rank(x) == 4:
        return x
    need(g.rank(x) == 3 and heads)
    batch, time, width = g.shape(x)
    return permuted(g, g.reshape(x, [batch, time, heads, width // heads]), [0, 2, 1, 3])


def join_heads(g: Site, x: str) -> str:
    batch, heads, time, size = g.shape(x)
    return g.reshape(permuted(g, x, [0, 2, 1, 3]), [batch, time, heads * size])


def repeat_heads(g: Site, x: str, heads: int) -> str:
    """Give each query head a copy of the head that its group shares."""
    batch, own, time, size = g.shape(x)
    if own == heads:
        return x
    copies = [g.reshape(x, [batch, own, time * size])] * (heads // own)
    return g.reshape(g.Concat(*copies, axis=2), [batch, heads, time, size])


def _after_past(g: Site, past: str, x: str) -> str:
    return g.Concat(past, x, axis=2) if past and g.dims(past)[2] != 0 else x


def _scores(g: Site, query: str, key: str) -> str:
    scale = g.get("scale") or 1 / math.sqrt(g.size(query, 3))
    return g.MatMul(g.Mul(query, scale), g.Transpose(repeat_heads(g, key, g.size(query, 1)), perm=[0, 1, 3, 2]))


def _capped(g: Site, scores: str) -> str:
    cap = g.get("softcap")
    return g.Mul(g.Tanh(g.Div(scores, cap)), cap) if cap else scores


def _weighted(g: Site, weights: str, value: str) -> str:
    return g.MatMul(weights, repeat_heads(g, value, g.size(weights, 1)))


def _distances(g: Site, scores: str, offset: int) -> str:
    """How far each key lies before each query, in float32. The first query is at `offset`."""
    queries, keys = g.shape(scores)[2:]
    need(queries * keys <= 4 * MOST_ELEMENTS)
    return g.constant(offset + np.arange(queries)[:, None] - np.arange(keys), np.float32)


def _within(g: Site, distances: str, least: int | None, most: int | None) -> list[str]:
    """Masks of 0 and 1 for the keys at these distances."""
    masks = [] if least is None else [g.clip(g.Sub(distances, least - 1), 0, 1)]
    return masks if most is None else [*masks, g.clip(g.Sub(most + 1, distances), 0, 1)]


def _bias(g: Site, scores: str, past: int) -> str:
    """All masks of onnx's Attention as one term that is added to the scores, or "" if it has none."""
    (batch, _, queries, keys), dtype = g.shape(scores), g.dtype(scores)
    left, right = g.get("left_window_size", -1), 0 if g.get("is_causal") else g.get("right_window_size", -1)
    kept, bias = list[str](), ""
    if g.operand(6):
        lengths = g.reshape(g.cast(g.inputs[6], np.float32), [batch, 1, 1, 1])
        kept.append(g.clip(g.Sub(lengths, np.arange(keys)), 0, 1))
    if max(left, right) >= 0:
        distances = g.Add(_distances(g, scores, -queries), lengths) if g.operand(6) else _distances(g, scores, past)
        kept += _within(g, distances, -right if right >= 0 else None, left if left >= 0 else None)
    if mask := g.operand(3):
        given, numbers = g.size(mask, -1), as_type(g, mask, dtype)
        numbers = padded(g, numbers, g.rank(mask) - 1, 0, keys - given)
        if g.dtype(mask) == np.bool_:
            kept.append(numbers)
        else:
            bias = numbers
            kept += [g.constant(np.arange(keys) < given, dtype)] if given < keys else []
    for own in kept:
        term = g.Log(as_type(g, own, dtype))  # 0 or minus infinity
        bias = g.Add(bias, term) if bias else term
    return bias


def _masked_softmax(g: Site, scores: str, bias: str) -> str:
    """A query for which all keys are masked gets weights of 0."""
    need(g.dtype(bias).kind == "f")
    limits = np.finfo(g.dtype(bias))
    is_open = g.Less(-np.inf, g.along("ReduceMax", bias, [-1]))
    if not g.facts.is_constant(bias):
        bias = g.clip(bias, float(limits.min), float(limits.max))
    elif g.value(is_open).all():
        return g.Softmax(g.Add(scores, bias), axis=3)
    else:
        bias = g.constant(np.where(g.value(is_open), g.value(bias), 0), limits.dtype)
    return g.Mul(g.Softmax(g.Add(scores, bias), axis=3), g.cast(is_open, limits.dtype))


@rule("Attention")
def attention_by_formula(g: Site) -> list[str]:
    """Write it with MatMul and Softmax, and its masks as one term that is added."""
    query = split_heads(g, g.x, g.get("q_num_heads"))
    key, value = (_after_past(g, g.operand(n + 3), split_heads(g, g.inputs[n], g.get("kv_num_heads"))) for n in (1, 2))
    stages = {RAW: _scores(g, query, key)}
    stages[CAPPED] = stages[MASKED] = _capped(g, stages[RAW])
    bias, shown = _bias(g, stages[RAW], g.size(key, 2) - g.size(g.inputs[1], -2)), g.get("qk_matmul_output_mode")
    if bias and shown == MASKED:
        stages[MASKED] = g.Add(stages[CAPPED], bias)
    stages[WEIGHTS] = _masked_softmax(g, stages[CAPPED], bias) if bias else g.Softmax(stages[CAPPED], axis=3)
    result = _weighted(g, stages[WEIGHTS], value)
    return [join_heads(g, result) if g.rank(g.x) == 3 else result, key, value, stages[shown]]


def _padding_bias(g: Site, mask: str, scores: str) -> str:
    """onnxruntime's mask of keys as a term to add. It holds lengths, or ends and then starts, or 0 and 1."""
    (batch, _, _, keys), numbers = g.shape(scores), g.cast(mask, np.float32)
    if g.rank(mask) == 1:
        need(g.size(mask, 0) in (batch, 2 * batch))
        bounds = g.reshape(numbers, [g.size(mask, 0), 1, 1, 1])
        kept = g.clip(g.Sub(take(g, bounds, 0, range(batch)), np.arange(keys)), 0, 1)
        if g.size(mask, 0) > batch:
            kept = g.Mul(kept, g.clip(g.Sub(np.arange(keys) + 1, g.slice(bounds, 0, batch, 2 * batch)), 0, 1))
    else:
        need(g.rank(mask) <= 3 and g.size(mask, -1) == keys)
        kept = g.clip(g.reshape(numbers, [batch, 1, math.prod(g.shape(mask)[1:-1]), keys]), 0, 1)
    return as_type(g, g.Mul(g.Sub(1, kept), g.get("mask_filter_value", FILTER_VALUE)), g.dtype(scores))


def _causal(g: Site, scores: str, past: int, window: int | None = None) -> str:
    for kept in _within(g, _distances(g, scores, past), 0, window):
        scores = g.Add(scores, g.Log(as_type(g, kept, g.dtype(scores))))
    return scores


def _attended(g: Site, query: str, key: str, value: str, *, past: int, mask: str, bias: str) -> str:
    need(not g.get("do_rotary") and not g.get("past_present_share_buffer"))
    scores = _scores(g, query, key)
    scores = g.Add(scores, bias) if bias else scores
    scores = g.Add(scores, _padding_bias(g, mask, scores)) if mask else scores
    if g.get("unidirectional") and g.size(query, 2) > 1:
        scores = _causal(g, scores, past)
    return join_heads(g, _weighted(g, g.Softmax(scores, axis=3), value))


@rule("com.microsoft.Attention")
def projected_attention_by_formula(g: Site) -> list[str]:
    """Project the queries, keys and values, and attend with MatMul and Softmax."""
    need(not g.operand(6))
    widths, parts = g.get("qkv_hidden_sizes") or [g.size(g.inputs[1], 1) // 3] * 3, []
    for number, width in enumerate(widths):
        columns = range(sum(widths[:number]), sum(widths[:number]) + width)
        part = g.MatMul(g.x, take(g, g.inputs[1], 1, columns))
        part = g.Add(part, take(g, g.inputs[2], 0, columns)) if g.operand(2) else part
        parts.append(split_heads(g, part, g.get("num_heads")))
    query, *cached = parts
    if (past := g.operand(4)) and g.dims(past)[3] != 0:
        cached = [_after_past(g, g.reshape(take(g, past, 0, [n]), g.shape(past)[1:]), cached[n]) for n in (0, 1)]
    before = g.size(cached[0], 2) - g.size(query, 2)
    result = _attended(g, query, *cached, past=before, mask=g.operand(3), bias=g.operand(5))
    if not any(g.node.output[1:]):
        return [result]
    return [result, g.reshape(joined(g, cached, 0), [2, *g.shape(cached[0])])]


@rule("com.microsoft.MultiHeadAttention")
def multi_head_attention_by_formula(g: Site) -> list[str]:
    """Attend with MatMul and Softmax."""
    need(g.operand(2) and g.rank(g.x) == 3 and not any(g.inputs[8:]))
    parts, start = [], 0
    for part in g.inputs[:3]:
        if g.operand(3) and g.rank(part) == 3:  # keys and values that are split into heads have their bias already
            part = g.Add(part, take(g, g.inputs[3], 0, range(start, start := start + g.size(part, 2))))
        parts.append(split_heads(g, part, g.get("num_heads")))
    key, value = (_after_past(g, g.operand(slot + 5), parts[slot]) for slot in (1, 2))
    past = g.size(key, 2) - g.size(parts[1], 2)
    return [_attended(g, parts[0], key, value, past=past, mask=g.operand(4), bias=g.operand(5)), key, value]


@rule(
    "com.microsoft.GroupQueryAttention",
    caveat="No sequence of the GroupQueryAttention may be padded, and its cache must have no unused room.",
)
def group_query_attention_by_formula(g: Site) -> list[str]:
    """Append to the cache, and attend with MatMul and Softmax."""
    heads, shared = g.get("num_heads"), g.get("kv_num_heads")
    need(not any(g.inputs[11:]) and g.get("smooth_softmax", 0) <= 0)
    if g.operand(1):
        query, key, value = (split_heads(g, x, n) for x, n in zip(g.inputs, (heads, shared, shared), strict=False))
    else:
        packed, ends = split_heads(g, g.x, heads + 2 * shared), (0, heads, heads + shared, heads + 2 * shared)
        query, key, value = (g.slice(packed, 1, ends[n], ends[n + 1]) for n in range(3))
    value = _after_past(g, g.operand(4), value)
    past = g.size(value, 2) - g.size(query, 2)
    if g.get("do_rotary"):
        positions = g.operand(9) or g.constant([range(past, g.size(value, 2))])
        cos, sin = (g.Gather(g.operand(slot), positions, axis=0) for slot in (7, 8))
        query, key = (_rotated(g, x, cos, sin, g.get("rotary_interleaved")) for x in (query, key))
    key, window = _after_past(g, g.operand(3), key), g.get("local_window_size", -1)
    scores = _capped(g, _scores(g, query, key))
    scores = _causal(
        g, g.Add(scores, g.inputs[10]) if g.operand(10) else scores, past, window - 1 if window > 0 else None
    )
    return [join_heads(g, _weighted(g, g.Softmax(scores, axis=3), value)), key, value]


def _rotated(g: Site, x: str, cos: str, sin: str, is_interleaved: bool) -> str:
    """Turn pairs of each head's elements by angles that are given as [batch, time, pairs]."""
    (batch, heads, time, size), (rows, _, half) = g.shape(x), g.shape(cos)
    pairs = take(g, x, 3, range(2 * half))
    if is_interleaved:
        pairs, turn = g.reshape(pairs, [batch, heads, time * half, 2]), [rows, 1, time * half, 1]
    else:
        turn = [rows, 1, time, half]
    first, second = (g.slice(pairs, 3, start, start + turn[3]) for start in (0, turn[3]))
    cos, sin = g.reshape(cos, turn), g.reshape(sin, turn)
    turned = g.Concat(
        g.Sub(g.Mul(first, cos), g.Mul(second, sin)), g.Add(g.Mul(first, sin), g.Mul(second, cos)), axis=3
    )
    turned = g.reshape(turned, [batch, heads, time, 2 * half])
    return turned if 2 * half == size else g.Concat(turned, g.slice(x, 3, 2 * half, size), axis=3)


@rule("RotaryEmbedding", "com.microsoft.RotaryEmbedding")
def rotary_embedding_by_formula(g: Site) -> str:
    """Turn the pairs with Mul and Add."""
    need(not g.get("is_packed_batching") and g.get("scale", 1) == 1)
    if g.node.domain == "com.microsoft":
        positions, cos, sin = g.inputs[1:]
        if g.rank(positions) < 2:  # where the sequence starts
            positions = g.Add(g.reshape(positions, [1, 1]), np.arange(g.size(g.x, -2)))
    else:
        cos, sin, positions = (g.operand(slot) for slot in (1, 2, 3))
    x = split_heads(g, g.x, g.get("num_heads") or g.size(g.x, -1) // (2 * g.size(cos, -1)))
    half = (g.get("rotary_embedding_dim") or g.size(x, 3)) // 2
    cos, sin = (take(g, g.Gather(t, positions, axis=0) if positions else t, 2, range(half)) for t in (cos, sin))
    result = _rotated(g, x, cos, sin, g.get("interleaved"))
    return join_heads(g, result) if g.rank(g.x) == 3 else result
