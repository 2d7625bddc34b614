"""Cases for the rules in attention.py."""

import numpy as np
from rewrite_cases import case, ints

from .recurrent import small

PROJECTED = {"x": small(2, 3, 8), "W": small(8, 24), "B": small(24)}
QKV = {"q": small(2, 3, 8), "k": small(2, 3, 8), "v": small(2, 3, 8)}
TURNS = {"C": small(9, 2), "S": small(9, 2)}
KEPT = np.int32([[1, 1, 0], [1, 0, 1]])


def grouped(attributes="", rest="", *, past, steps):
    """A GroupQueryAttention with two heads of keys for four of queries, and its cache of keys in the result."""
    text = f"o, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>"
    text += f"(q, k, v, m, n, L, T{rest})"
    operands = {"q": small(1, steps, 64), "k": small(1, steps, 32), "v": small(1, steps, 32)}
    operands |= {
        "m": small(1, 2, past, 16),
        "n": small(1, 2, past, 16),
        "L": np.int32([past + steps - 1]),
        "T": np.int32(past + steps),
    }
    operands |= {"C": small(9, 8), "S": small(9, 8)} if rest else {}
    return case(f"{text} f = Flatten(o) g = Flatten(a) y = Concat<axis=1>(f, g)", 13, **operands)


CASES = {
    "attention-by-formula": [],  # the operator is newer than these cases' opsets: see test_newer_operators.py
    "projected-attention-by-formula": [
        *(
            case("y = com.microsoft.Attention<num_heads=2>(x, W, B, M)", 11, **PROJECTED, M=mask)
            for mask in (KEPT, np.int32([3, 1]), np.int32([3, 2, 1, 0]))
        ),
        case(
            'y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.3>(x, W, B, "", "", a)',
            11,
            **PROJECTED,
            a=small(1, 2, 3, 3),
        ),
        *(
            case(
                f'{outputs} = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, W, B, "", p)',
                11,
                **PROJECTED,
                p=small(2, 2, 2, 5, 4),
            )
            for outputs in ("y, c", "o, y")
        ),
    ],
    "multi-head-attention-by-formula": [
        case(
            "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, B, M, a)",
            11,
            **QKV,
            B=small(24),
            M=KEPT,
            a=small(2, 1, 3, 3),
        ),
        case(
            'y, a, b = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", m, n)',
            11,
            **QKV,
            m=small(2, 2, 5, 4),
            n=small(2, 2, 5, 4),
        ),
    ],
    "group-query-attention-by-formula": [
        grouped(past=0, steps=4),
        grouped(", do_rotary=1, local_window_size=3, softcap=2.0", ", C, S", past=5, steps=1),
        grouped(", do_rotary=1, rotary_interleaved=1", ", C, S", past=2, steps=3),
    ],
    "rotary-embedding-by-formula": [
        case("y = com.microsoft.RotaryEmbedding(x, p, C, S)", 11, x="f2,3,8", p="i2,3", **TURNS),
        case("y = com.microsoft.RotaryEmbedding<interleaved=1>(x, P, C, S)", 11, x="f2,2,3,4", P=ints(4), **TURNS),
        case(
            "y = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, p, C, S)",
            11,
            x="f2,3,12",
            p="i2,3",
            **TURNS,
        ),
    ],
}
INEXACT = {}
