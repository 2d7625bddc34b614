"""Every kind of model that people bring reduces, and stays as valid as it was."""

import hashlib
import os
import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated import build
from model_kinds import KINDS
from models import assert_valid, chain, op_types, parse, save, shapes
from onnx import TensorProto, helper, numpy_helper
from running import cli_json, operators, stand_in

from benchmarks import large
from benchmarks.planted import fails_if, fails_on_chain, fails_on_nodes
from bisect_onnx import check, reduce

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS)
def test_reduces_to_one_valid_node(kind):
    model, operator = KINDS[kind]
    assert_valid(model)
    result = reduce(model, fails_on_chain(operator), output="out")
    assert (op_types(result.model), result.status) == ([operator], "minimal")
    assert all(result.details["checks"].values())
    assert result.details["left_of_original"] == []
    assert reduce(model, fails_on_chain(operator), output="out").model == result.model
    # The samples are in a form that the preset's driver can feed.
    assert not check("out/minimal.onnx", "onnxruntime", inputs="out/inputs" if result.model.graph.input else None).fails


@pytest.mark.parametrize("name", ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "INT4"])
@pytest.mark.parametrize("source", ["weight", "edge"])
def test_narrow_types_keep_their_type(name, source):
    kind = getattr(TensorProto, name)
    widen = "DequantizeLinear(n, s)" if name == "INT4" else "Cast<to=1>(n)"
    narrow = f"QuantizeLinear<output_dtype={kind}>(x, s)" if name == "INT4" else f"Cast<to={kind}>(x)"
    nodes = f"{f'n = {narrow}' * (source == 'edge')} [culprit] w = {widen} y = Add(w, x)"
    model = parse(f"g (float[3,5] x) => (float[3,5] y) <float s={{0.5}}> {{ {nodes} }}", 21, 10)
    if source == "weight":
        values = (np.arange(15).reshape(3, 5) % 7).astype(helper.tensor_dtype_to_np_dtype(kind))
        model.graph.initializer.append(numpy_helper.from_array(values, "n"))

    def condition(model):
        has_type = all(node.attribute for node in model.graph.node if node.op_type == "QuantizeLinear")
        return has_type and any(node.name == "culprit" and node.input[0] == "n" for node in model.graph.node)

    result = reduce(model, fails_if(condition), output="out")
    graph = result.model.graph
    assert kind in [t.data_type for t in graph.initializer] + [v.type.tensor_type.elem_type for v in graph.input]
    assert (len(graph.node), shapes(graph.output)) == (1, [[1, 1]])
    assert all(result.details["checks"].values())
    assert not check("out/minimal.onnx", "onnxruntime", compare=True).fails


@pytest.mark.parametrize("change", ["unnamed", "duplicate names", "unsorted", "newest"])
def test_irregular_graphs(change):
    model = chain()
    for node in model.graph.node:
        node.name = {"unnamed": "", "duplicate names": "same"}.get(change, node.name)
    if change == "unsorted":
        model.graph.node.reverse()
    if change == "newest":
        model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, onnx.defs.onnx_opset_version()
    result = reduce(model, fails_on_chain("Sigmoid", "Abs"))
    assert op_types(result.model) == ["Sigmoid", "Abs"]
    assert (result.model.ir_version, result.model.opset_import) == (model.ir_version, model.opset_import)
    assert result.details["checks"]["full_check"]


@pytest.mark.parametrize(("operator", "runs"), [("Mystery", False), ("Abs", True)])
def test_an_operator_that_onnxruntime_lacks(operator, runs):
    text = "g (float[2,8] x) => (float[2,8] y) { a = Neg(x) b = acme.Mystery<gain=2.0>(a) c = Abs(b) y = Sin(c) }"
    result = reduce(parse(text, acme=1), fails_on_chain(operator))
    assert op_types(result.model) == [operator]
    assert result.details["checks"]["onnxruntime_run"] is runs


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap an overflowing division")
def test_a_model_that_crashes_onnxruntime():
    text = """g (int32[2] x) => (int32[2] y) <int32 low={-2147483648}, int32 minus={-1}>
        { a = Abs(x) q = Div(low, minus) b = Add(a, q) y = Neg(b) }"""
    model = parse(text)
    signature = check(model, "onnxruntime").signature
    assert signature["ending"] == "SIGFPE"
    result = reduce(model, "onnxruntime")
    assert (op_types(result.model), result.signature["id"]) == (["Div"], signature["id"])
    assert op_types(reduce(model, fails_on_chain("Neg")).model) == ["Neg"]


def test_a_model_that_crashes_the_checker():
    """No model is known to crash today's checker, so one that aborts on Exp stands in for it."""
    Path("sitecustomize.py").write_text("""import os, onnx
check = onnx.checker.check_model
onnx.checker.check_model = lambda path, **more: os.abort() if b"Exp" in open(path, "rb").read() else check(path, **more)
""")
    oracle = stand_in("if has('Exp'): segfault()")
    arguments = (save(chain("Neg", "Exp")), "--oracle", oracle, "--strategy", "quick")
    result = cli_json(*arguments, env=os.environ | {"PYTHONPATH": str(Path.cwd())})
    assert operators(result) == ["Exp"]
    assert [name for name, passed in result["checks"].items() if not passed] == ["checker", "full_check"]


def test_sparse_weights_and_unusual_attributes_stay_as_they_are():
    model = parse("g (float[4] x) => (float[4] y) { a = Neg(x) b = acme.Mystery(a, w) y = Abs(b) }", acme=1)
    parts = numpy_helper.from_array(np.float32([3]), "w"), numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    odd = [helper.make_attribute("raw", b"\xff\xfe"), helper.make_attribute("none", [], attr_type=7)]
    model.graph.node[1].attribute.extend(odd)
    result = reduce(model, fails_on_chain("Mystery"), strategy="quick", output="out")
    assert [node.attribute for node in result.model.graph.node] == [model.graph.node[1].attribute]
    assert result.model.graph.sparse_initializer == model.graph.sparse_initializer


def test_dynamic_inputs_get_sizes_that_the_model_runs_on():
    text = "g (float[n,1,h,w] x) => (float[n,1,?,?] y) { a = MaxPool<kernel_shape=[9,9]>(x) y = Tanh(a) }"
    assert all(reduce(parse(text), fails_on_chain("MaxPool"), strategy="quick").details["checks"].values())


def test_input_shape_sizes_the_samples_and_leaves_the_model_dynamic():
    model = parse("g (float[n,m] x) => (float[n,m] y) { a = Relu(x) y = Tanh(a) }")
    result = reduce(model, fails_on_chain("Relu"), strategy="quick", input_shapes={"x": (3, 7)}, output="out")
    assert (shapes(result.model.graph.input), np.load("out/inputs/input_0.npy").shape) == ([["?", "?"]], (3, 7))


@pytest.mark.parametrize("form", ["given.npz", "given.npy", "test_data_set_0/input_0.pb", "test_data_set_0"])
def test_cut_edges_get_the_values_that_real_inputs_give(form):
    sample = np.arange(-3.0, 3.0, dtype=np.float32).reshape(2, 3)
    np.savez("given.npz", value_0=sample.astype(np.float64))
    np.save("given.npy", sample)
    Path("test_data_set_0").mkdir()
    for name in ("input_0.pb", "output_0.pb"):
        onnx.save_tensor(numpy_helper.from_array(sample), f"test_data_set_0/{name}")
    reduce(chain(), fails_on_chain("Sigmoid"), strategy="quick", inputs=form, output="out")
    assert np.array_equal(np.load("out/inputs/input_0.npy"), -np.maximum(sample, 0))


@pytest.mark.parametrize("needs_external", [False, True])
def test_external_data(needs_external):
    def condition(model):
        return "Gemm" in op_types(model) and bool(external(model)) >= needs_external

    def external(model):
        return [tensor for tensor in model.graph.initializer if tensor.external_data]

    Path("source").mkdir()
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 64}
    onnx.save(build(["convolution", "gate"]), "source/model.onnx", **options)
    before = {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("source").iterdir()}
    result = reduce("source/model.onnx", fails_if(lambda m: condition(m) and "Mul" in op_types(m)), output="out")
    assert op_types(result.model) == ["Gemm", "Mul"]
    assert bool(external(onnx.load("out/minimal.onnx", load_external_data=False))) is needs_external
    assert len(list(Path("out").glob("weights-*"))) == needs_external
    assert all(result.details["checks"].values())
    assert before == {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("source").iterdir()}


def test_candidates_share_one_copy_of_large_external_data(tmp_path):
    large.dense(Path.cwd(), gigabytes=0.2, layers=10, external=True)
    copies = []

    def oracle(path):
        files = [file for file in (tmp_path / "tmp").rglob("*") if file.is_file() and file.stat().st_size > 10**8]
        copies.append({(file.stat().st_ino, file.stat().st_mtime_ns) for file in files})
        return fails_on_nodes(["early_node", "late_node"])(path)

    result = reduce("large.onnx", oracle, output="out")
    assert len(set().union(*copies[1:])) == 1  # the first run has a copy of the user's own file
    assert (op_types(result.model), list(Path("out").glob("weights-*"))) == (["MatMul", "MatMul"], [])
    assert result.details["minimal"]["bytes"] < 300


def test_names_that_are_not_utf8():
    path = save()
    path.write_bytes(path.read_bytes().replace(b"value_3", b"value\xff3"))
    assert op_types(reduce(path, fails_on_chain("Sigmoid"), output="out").model) == ["Sigmoid"]
