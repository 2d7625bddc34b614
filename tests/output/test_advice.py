"""What the user is told to do next, and where in their code a node comes from."""

import zipfile
from pathlib import Path

import pytest
from models import chain, parse
from onnx import helper
from planted_logs import TRACEBACK
from scripted import error, passes, reduce, segfault

from bisect_onnx.model.provenance import provenance
from bisect_onnx.oracles.recognise import converter_among

pytestmark = pytest.mark.quick
TRACE = """File "/home/ada/secret_project/net.py", line 12, in forward
    return self.block(x)
  File "/env/site-packages/transformers/models/vit.py", line 80, in forward
    return self.act(x)
  File "/env/site-packages/torch/nn/modules/activation.py", line 359, in forward"""


@pytest.mark.parametrize(
    ("ending", "advice"),
    [
        (segfault(log="error: unsupported type"), "report"),
        (error("error: the tile is too large"), "report"),
        (error(TRACEBACK.format("a", 1) + "TypeError: unsupported operand type(s) for +"), "report"),
        (error("layer Abs not exists or registered"), "unsupported"),
        (error(TRACEBACK.format("a", 1) + "NotImplementedError: Abs"), "unsupported"),
    ],
)
def test_only_a_bug_is_to_be_filed(ending, advice):
    result = reduce(lambda run: run.has("Abs") and ending)
    assert result.details["advice"] == advice
    assert ("file this" in result.summary) == (advice == "report") == ("newest release" in result.summary)
    assert result.summary.splitlines()[-1].startswith("Next:" if advice == "report" else "Change")


def test_a_stopped_run_is_unfinished(clock):
    result = reduce(lambda run: segfault(seconds=100) if run.has("Abs") else passes(seconds=100), max_time=250)
    assert result.details["advice"] == "unfinished" and "file this" not in result.summary


def is_dynamic(model):
    return any(not dim.dim_value for value in model.graph.input for dim in value.type.tensor_type.shape.dim)


@pytest.mark.parametrize(
    ("refuses", "has", "passes_with"),
    [
        (lambda model: model.opset_import[0].version > 18, "opset 20", "opset 18 or lower"),
        (lambda model: model.ir_version > 8, "IR version 10", "IR version 8 or lower"),
        (is_dynamic, "dynamic shapes", "static shapes"),
    ],
)
def test_a_failure_of_any_such_model_blames_no_node(refuses, has, passes_with):
    model = parse("g (float[n,3] x) => (float[n,3] z) { y = Relu(x) z = Abs(y) }", opset=20, ir=10)
    result = reduce(lambda run: refuses(run.model) and error("error: this is not supported"), model, strategy="default")
    assert result.details["advice"] == "whole-model"
    assert has in result.summary and passes_with in result.summary
    assert not any(word in result.summary for word in ("Relu", "Abs", "file this"))
    assert f"any model with {has}" in Path("out/report.md").read_text()


def test_an_operator_that_fails_in_one_opset_is_still_to_blame():
    model = parse("g (float[3] x) => (float[3] y) { y = Abs(x) }", opset=20, ir=10)
    result = reduce(lambda run: run.has("Abs") and run.model.opset_import[0].version > 18 and segfault(), model)
    assert result.details["advice"] == "report"


def test_the_source_is_shown_to_the_user_alone():
    model = chain("Relu", "Abs", "Neg", "Abs")
    notes = {"stack_trace": TRACE, "name_scopes": "['', 'head', 'head.act', 'abs_1']"}
    notes["fx_node"] = "%abs_1 : [num_users=1] = call_function[target=torch.ops.aten.abs.default](args = (%x,))"
    for node in model.graph.node:
        helper.set_metadata_props(node, {f"pkg.torch.onnx.{key}": value for key, value in notes.items()})
    result = reduce(
        lambda run: run.has("Abs") and error(f"error: {run.model.graph.node[0].name}"), model, strategy="default"
    )
    [node], where = result.details["nodes"], "/home/ada/secret_project/net.py:12"
    assert (node["module"], node["operator"], node["source"]) == ("head.act", "aten.abs.default", where)
    library = "/env/site-packages/transformers/models/vit.py:80"
    assert node["library_source"] == library and f"{where}, through {library}" in result.summary
    assert result.details["instances"] == 2
    assert where in result.summary and where in Path("out/report.html").read_text()
    assert f"error: {node['original_name']}" in result.summary and node["name"] not in result.summary.split()
    with zipfile.ZipFile("out/repro.zip") as bundle:
        assert not any(
            word in bundle.read(name) for name in bundle.namelist() for word in (b"net.py", b"vit.py", b"head.act")
        )


def test_without_own_code_it_is_the_librarys_and_without_notes_the_name_tells():
    node = helper.make_node("Abs", [], [], "/backbone/layer1/layer1.0/act/Abs", TRACE.split("\n", 2)[2])
    found = provenance(node)
    assert (found.module, found.source) == ("backbone.layer1.0.act", "/env/site-packages/transformers/models/vit.py:80")
    assert str(provenance(helper.make_node("Abs", [], [], "node_Abs_3"))) == ""


def test_a_scripts_converter_is_known_by_the_files_that_it_read():
    packages = Path("env/site-packages").absolute()
    for name, needs in (("tool", "helper"), ("helper", "numpy"), ("numpy", "none"), ("plots", "numpy")):
        (folder := packages / f"{name}-1.5.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.5\nRequires-Dist: {needs}\n")
        (folder / "RECORD").write_text(f"{name}/core.py,,\n")
    *read, plots = (
        packages / name / "__pycache__/core.cpython-311.pyc" for name in ("tool", "helper", "numpy", "plots")
    )
    assert converter_among(read, []) == "tool 1.5"
    assert converter_among([*read, plots], []) is None
    assert converter_among([*read, plots], [f"{packages}/numpy/core.py", f"{packages}/tool/core.py"]) == "tool 1.5"
