"""Splits of models with dynamic shapes, sequences, bodies, functions and other special forms."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from curing import OUT, rejects, work_around
from models import op_types, parse, save, shapes
from onnx import TensorProto
from running import cli
from scripted import error, segfault
from splitting import MIDDLE, RANDOM, assert_chain_equals, layout, network

FLATTENED = "s = Shape<end=1>(x) a = MatMul(x, w) e = Exp(a) to = Concat<axis=0>(s, rest) y = Reshape(e, to)"
BATCHED = {"outputs": "float[N,4,4] y", "inputs": "float[N,16] x", "constants": "int64[2] rest = {4, 4}"}


def test_dynamic_shapes_stay_dynamic():
    result = work_around(rejects("Exp"), model := network(FLATTENED, **BATCHED))
    device = onnx.load(OUT / result["split"]["stages"][0]["model"])
    assert op_types(device) == ["MatMul"] and device.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert_chain_equals(result, model, x=np.ones((7, 16), np.float32))


def test_shapes_that_must_be_frozen_are_frozen_for_all_stages():
    def script(run):
        return rejects("Exp")(run) or (any("?" in shape for shape in shapes(run.model.graph.input)) and segfault())

    result = work_around(script, model := network(FLATTENED, **BATCHED), input_shapes={"x": (5, 16)})
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Exp", "Reshape"])]
    assert "frozen to x:5x16" in result["split"]["caveats"][0]
    assert_chain_equals(result, model, x=np.ones((5, 16), np.float32))


SELECTED = """a = MatMul(x, w) m = ReduceMax<axes=[1], keepdims=0>(a) g = Greater(m, least)
    [bad] r = Compress<axis=0>(a, g) y = MatMul(r, v)"""


@pytest.mark.parametrize("takes_any_size", [True, False])
def test_a_size_that_depends_on_values_is_never_frozen(takes_any_size):
    def script(run):
        is_dynamic = any("?" in shape for shape in shapes(run.model.graph.input))
        return rejects("Compress")(run) or (is_dynamic and not takes_any_size and segfault())

    result = work_around(script, model := network(SELECTED, "float[?,16] y", "float[8,16] x", "float least = {0.1}"))
    assert [side for side, _ in layout(result)] == ["device", "host", *["device"] * takes_any_size]
    assert ("The size of r may depend on values" in result["summary"]) == takes_any_size
    for rows in (1, 6):
        sample = np.zeros((8, 16), np.float32)
        sample[:rows] = 9 * RANDOM.normal(size=(rows, 16))
        assert_chain_equals(result, model, x=sample)


def test_a_sequence_stays_on_one_side_and_what_is_taken_from_it_has_a_fixed_size():
    body = "a = MatMul(x, w) q = SequenceConstruct(a, a) t = SequenceAt(q, one) e = Exp(t) y = MatMul(e, v)"
    result = work_around(
        rejects("Exp"), model := network(body, constants="int64 one = {1}"), input_shapes={"x": (2, 16)}
    )
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["t"], ["e"]]
    assert_chain_equals(result, model)


def test_ir_3_and_an_input_that_is_unread_or_handed_through():
    model = network(MIDDLE, "float[2,16] y, float[2,16] x", "float[2,16] x, float[3] unread")
    model.ir_version, model.opset_import[0].version = 3, 8
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    result = work_around(rejects("Exp"), model)
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["a"], ["b"]]
    assert_chain_equals(result, model, x=np.ones((2, 16), np.float32), unread=np.ones(3, np.float32))


def test_constants_that_both_sides_read_are_in_both():
    body = """k = Constant<value_float=2.0>() r = Sqrt(k) a = MatMul(x, w) b = Mul(a, r) c = MatMul(b, v)
        e = Exp(c) y = Mul(e, r)"""
    result = work_around(rejects("Exp"), model := network(body, "float[2,16] y, float r, float[2,16] b"))
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["c"]]
    assert_chain_equals(result, model)


def test_a_blocker_in_a_body_takes_its_loop_to_the_host_and_its_rounds_count():
    body = """a = MatMul(x, w) y = Loop(rounds, go, a)
        <body = b (int64 i, bool c, float[2,16] s) => (bool d, float[2,16] e) {
        d = Identity(c) m = MatMul(s, v) e = Exp(m) }>"""
    model = network(body, constants="int64 rounds = {2}, bool go = {1}")
    result = work_around(rejects("Exp"), model)
    assert [side for side, _ in layout(result)] == ["device", "host"] and result["split"]["device_share"] == 1 / 3
    assert_chain_equals(result, model)


def test_a_function_is_cut_through():
    model = network("y = local.block(x, w)")
    model.opset_import.add(domain="local", version=1)
    text = '<domain: "local", opset_import: ["": 17]> block (p, q) => (r) { m = MatMul(p, q) r = Exp(m) }'
    model.functions.append(onnx.parser.parse_function(text))
    result = work_around(lambda run: b'"\x03Exp' in run.model.SerializeToString() and error("error: no Exp"), model)
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Exp"])]
    assert_chain_equals(result, model)


def test_an_unchanged_script_and_external_data():
    model = network(MIDDLE)
    onnx.save(
        onnx.load(save(model)), "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0
    )
    Path("convert.sh").write_text(
        "test -s net.onnx.data || exit 2; if grep -aq '\"\x03Exp' net.onnx; then echo 'error: no Exp'; exit 1; fi"
    )
    result = json.loads(cli("workaround", "net.onnx", "--oracle", "sh convert.sh", "-o", OUT, "--json", exits=1).stdout)
    assert [(file.parent.name, file.stat().st_size) for file in sorted(OUT.glob("split/*/*.data"))] == [
        ("1-device", 1024),
        ("3-device", 1024),
    ]
    assert_chain_equals(result, model)


def test_half_precision_is_handed_on_in_the_type_that_each_stage_declares():
    def script(run):
        is_half = any(value.type.tensor_type.elem_type == TensorProto.FLOAT16 for value in run.model.graph.input)
        return rejects("Exp")(run) or (is_half and error("error: half precision"))

    model = parse("g (float16[2,2] x) => (float16[2,2] y) { a = MatMul(x, x) y = Exp(a) }")
    result = work_around(script, model)
    assert "float32 now" in result["split"]["caveats"][0]
    outputs = runpy.run_path(str(OUT / "split/run.py"))["run"]({"x": np.eye(2, dtype=np.float16)})
    np.testing.assert_allclose(outputs["y"], np.exp(np.eye(2)), rtol=1e-3)
