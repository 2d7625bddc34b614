"""Rules that the cases of `rule_cases` cannot reach: for later opsets, between two opsets, or without onnxruntime."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import op_types, parse, save
from onnx.reference import ReferenceEvaluator
from rewrite_cases import apply_change, apply_rule, build, codes, ints, run
from rule_cases.recurrent import small

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.running.facts import Facts
from bisect_onnx.model.running.runtime import open_session

pytestmark = pytest.mark.quick

HEADS = {"q": small(2, 4, 3, 6), "k": small(2, 2, 5, 6), "v": small(2, 2, 5, 4)}
CACHE = {"m": small(2, 2, 2, 6), "n": small(2, 2, 2, 4)}
PACKED = {"q": small(2, 3, 16), "k": small(2, 3, 8), "v": small(2, 3, 6)}
GROUPED = "q_num_heads=4, kv_num_heads=2"
ONE_ROW_MASKED = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
TURNS = {"C": small(9, 2), "S": small(9, 2)}
CACHED = {"x": "f2,2,5,3", "u": "f2,2,2,3"}
LATER = {
    "attention-by-formula": [
        ("y = Attention<is_causal=1, softcap=0.5>(q, k, v)", 23, HEADS),
        (f"y = Attention<{GROUPED}, scale=0.7>(q, k, v, a)", 23, PACKED | {"a": "f3,3"}),
        ("y = Attention(q, k, v, a)", 24, HEADS | {"a": ONE_ROW_MASKED}),
        ("y = Attention(q, k, v, A)", 24, HEADS | {"A": ONE_ROW_MASKED}),
        ('y = Attention<is_causal=1>(q, k, v, "", "", "", l)', 24, HEADS | {"l": ints(4, 2)}),
        ('y = Attention<left_window_size=1, right_window_size=2>(q, k, v, "", m, n)', 25, HEADS | CACHE),
        ('o, y, c = Attention(q, k, v, "", m, n)', 23, HEADS | CACHE),
        *(
            (
                f"o, b, c, y = Attention<qk_matmul_output_mode={n}, softcap=0.5>(q, k, v, a, m, n)",
                24,
                HEADS | CACHE | {"a": "f3,7"},
            )
            for n in range(4)
        ),
    ],
    "rotary-embedding-by-formula": [
        (
            "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, C, S, p)",
            23,
            TURNS | {"x": "f2,3,12", "p": "i2,3"},
        ),
        ("y = RotaryEmbedding<interleaved=1>(x, c, s)", 23, {"x": "f2,2,3,4", "c": "f2,3,2", "s": "f2,3,2"}),
    ],
    "scatter-as-gather": [
        ("y = TensorScatter(x, u)", 24, CACHED),
        ('y = TensorScatter<mode="circular">(x, u, I)', 24, CACHED | {"I": ints(4, 1)}),
    ],
    "scatter-by-one-hot": [("y = TensorScatter(x, u, i)", 24, CACHED | {"i": ints(3, 1)})],
    "blocks-in-four-dims": [('y = SpaceToDepth<blocksize=2, mode="CRD">(x)', 28, {"x": "f2,3,4,6"})],
    "causal-conv-as-conv": [
        ('y, s = CausalConvWithState<activation="silu">(x, W, B)', 27, {"x": "f2,3,5", "W": "f3,1,4", "B": "f3"}),
        ('o, y = CausalConvWithState(x, W, "", p)', 27, {"x": "f2,3,2", "W": "f3,1,4", "p": "f2,3,3"}),
    ],
    "linear-attention-unrolled": [
        (
            f"y, s = LinearAttention<{GROUPED}>(q, k, v, p, d, b)",
            27,
            PACKED | {"p": "f2,2,4,3", "d": small(2, 3, 8), "b": small(2, 3, 1)},
        ),
        (f'o, y = LinearAttention<{GROUPED}, update_rule="linear">(q, k, v)', 27, PACKED),
    ],
}


def rewritten(model, feeds, apply, *arguments):
    loaded = replace(load(save(model), Path()), samples=feeds)
    new = onnx.ModelProto.FromString(render(apply(loaded, Facts.of(loaded), *arguments).model).data)
    onnx.checker.check_model(new, full_check=True)
    return new


def assert_same_result(model, new, feeds):
    np.testing.assert_allclose(run(new, feeds), run(model, feeds), rtol=2e-5, atol=2e-5, strict=True)


@pytest.mark.parametrize("name", LATER)
def test_a_rule_for_a_later_opset_keeps_the_results(name):
    for text, opset, operands in LATER[name]:
        model, feeds = build(text, opset, operands, 0, ir=11)
        new = rewritten(model, feeds, apply_rule, name, [0])
        assert op_types(model)[0] not in op_types(new)
        assert_same_result(model, new, feeds)


def test_packed_weights_keep_their_bias():
    text = 'y = com.microsoft.MatMulNBits<K=16, N=3, block_size=16, bits=4>(x, W, S, "", "", B)'
    model, feeds = build(text, 21, {"x": small(2, 16), "W": codes(3, 1, 8), "S": small(3, 1), "B": "f3"}, 0)
    assert_same_result(model, rewritten(model, feeds, apply_rule, "packed-weights-as-floats", [0]), feeds)


@pytest.mark.parametrize(
    ("text", "operands"),
    [
        *(
            (f'y = GridSample<mode="{m}">(x, z)', {"x": "f1,2,4,5", "z": small(1, 3, 3, 2)})
            for m in ("linear", "cubic")
        ),
        ("y = DFT(x)", {"x": "f2,3,4,1"}),
        ('y = DFT(x, "", A)', {"x": "f2,3,4,1", "A": np.int64(-3)}),
    ],
)
def test_an_older_opset_keeps_an_operator_that_it_spells_otherwise(text, operands):
    model, feeds = build(text, 20, operands, 0)
    new = rewritten(model, feeds, apply_change, "Use opset 19.")
    assert (new.opset_import[0].version, op_types(new)) == (19, op_types(model))
    assert_same_result(model, new, feeds)


@pytest.mark.parametrize("name", ["recurrent-with-time-first", "recurrent-unrolled"])
def test_a_recurrent_layer_with_the_batch_first_becomes_one_that_onnxruntime_runs(name):
    model = parse(
        """g (float[2,4,5] x, float[1,12,5] w, float[1,12,3] r) => (float[2,4,1,3] y, float[2,1,3] h) {
            y, h = LSTM<hidden_size=3, layout=1>(x, w, r) }"""
    )
    rng = np.random.default_rng(0)
    feeds = {"x": small(2, 4, 5)(rng), "w": small(1, 12, 5)(rng), "r": small(1, 12, 3)(rng)}
    results = open_session(rewritten(model, feeds, apply_rule, name, [0]).SerializeToString()).run(None, feeds)
    for actual, expected in zip(results, ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)
