"""Shapes, samples and folders in the forms that people have them."""

import io
import os
import re
import resource
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from models import chain, parse, save
from onnx import TensorProto, helper
from running import cli

import bisect_onnx
from bisect_onnx.cli import arguments
from bisect_onnx.commands.nightly.model_list import model_list
from bisect_onnx.errors import BadInput
from bisect_onnx.model.files import parse as files
from bisect_onnx.model.samples.given import read_inputs
from bisect_onnx.model.tensors import values
from bisect_onnx.output.reports.junit import junit
from bisect_onnx.output.results.night import ModelRow, OracleRow, Summary

DYNAMIC = parse("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
TEXT_SUFFIXES = ["json", "onnxjson", "txtpb", "textproto", "prototxt", "pbtxt", "onnxtxt", "onnxtext"]


def shapes_of(*given):
    words = ["check", "m.onnx", "--oracle=x", *(f"--input-shape={text}" for text in given)]
    return arguments.settings_of(arguments.parse(words))["input_shapes"]


@pytest.mark.parametrize("sizes", ["7x3", "7,3", "[7,3]", "[7, 3]", "(7, 3)", "7 3", "7X3", "7*3", "7\u00d73"])
def test_a_shape_however_it_is_typed(sizes):
    assert shapes_of(sizes) == {"": (7, 3)}
    assert shapes_of(f"x:{sizes}") == shapes_of(f"x={sizes}") == {"x": (7, 3)}


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("input:0:7x3", {"input:0": (7, 3)}),
        ("'input:0':7x3", {"input:0": (7, 3)}),
        ("input:0=7,3", {"input:0": (7, 3)}),
        ("my input[0]:7", {"my input[0]": (7,)}),
        ("x:", {"x": ()}),
        ("x=(7,)", {"x": (7,)}),
        ("x:7x3,y:2", {"x": (7, 3), "y": (2,)}),
        ("0:7x3,12:2", {"0": (7, 3), "12": (2,)}),
        ("x=7,3 y=2", {"x": (7, 3), "y": (2,)}),
        ("x[7,3],y[]", {"x": (7, 3), "y": ()}),
    ],
)
def test_names_with_shapes(text, shapes):
    assert shapes_of(text) == shapes


@pytest.mark.parametrize("text", ["", "x", "x:-1x3", "x:Nx3", "7.5,3", "x:7x3,y"])
def test_what_is_no_shape(text, capsys):
    with pytest.raises(SystemExit):
        shapes_of(text)
    assert "a number for each size" in capsys.readouterr().err


def test_a_shape_without_a_name_is_the_lone_inputs():
    oracle = "grep -aq '(7, 3)' {inputs}/input_0.npy # {model}"
    assert not bisect_onnx.check(DYNAMIC, oracle, input_shapes=shapes_of("7,3")).fails
    two = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    with pytest.raises(BadInput, match=r"(?s)has a, b.*--input-shape a:7"):
        bisect_onnx.check(two, oracle, input_shapes=shapes_of("7"))


@pytest.mark.parametrize("shape", ['"7,3"', "[7, 3]"])
def test_a_manifest_takes_a_lone_shape_too(shape):
    Path("zoo.toml").write_text(f'[[models]]\npath = "m.onnx"\ninput_shapes = {shape}')
    assert model_list(["zoo.toml"], Path("out"))[0].settings == {"input_shapes": {"": [7, 3]}}


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_a_model_in_text_form(suffix):
    onnx.save(DYNAMIC, path := Path(f"m.{suffix}"))
    text = path.read_text()
    assert files.parse(path).proto.graph == DYNAMIC.graph
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        Path("m.onnx").write_bytes(saved)
        assert files.parse(Path("m.onnx")).proto.graph == DYNAMIC.graph
    assert files.parse(save(DYNAMIC, path)).proto == DYNAMIC  # older releases of onnx wrote binary under any name


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.json", '{"hidden_size": 4}', 'in JSON.*no field named "hidden_size"'),
        ("m.json", '{"ir_version": "8",\n "graph": {', "in JSON.*line 2"),
        ("m.json", "{}", "lacks a graph"),
        ("m.json", "[1]", "in JSON"),
        ("m.json", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("caffe.prototxt", 'name: "LeNet"\nlayer {}', "text format: 1:1"),
        ("m.txtpb", "ir_version: 8 graph {" + "node { attribute { g {" * 500, "limit of 24 levels"),
        ("m.onnxtxt", "<ir_version: 8>\ng (float[2] x) => (float[2] y) {\n y = Neg(x }", "own syntax.*line: 3"),
        ("m.onnxtxt", f"<ir_version: {'9' * 30}> g () => () {{}}", "own syntax"),
        ("m.onnxtxt", "<ir_version: 8> g (" + "seq(" * 200_000, "own syntax"),
    ],
    ids=lambda value: value[:20],
)
def test_text_that_is_no_model(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(BadInput, match=cause) as raised:
        files.parse(Path(name))
    assert len(str(raised.value)) < 600


def packed(write, *array, **arrays):
    write(file := io.BytesIO(), *array, **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.npz", packed(np.savez_compressed, x=np.ones((7, 3), "f"))),
        ("x.npz", packed(np.savez, x=np.ones((1, 3), "f"))),
        ("x.npy", packed(np.save, np.ones((1, 3), "f"))),
        ("x.pb", onnx.numpy_helper.from_array(np.ones((1, 3), "f")).SerializeToString()),
    ],
    ids=["compressed", "npz", "npy", "pb"],
)
@pytest.mark.filterwarnings("ignore")
def test_samples_that_are_damaged_anywhere(name, data):
    refused = 0
    for place in range(len(data)):
        for rest in (b"", b"\xff" + data[place + 1 :], b"\x01" + data[place + 1 :], b"(" + data[place + 1 :]):
            Path(name).write_bytes(data[:place] + rest)
            try:
                read_inputs(Path(name), DYNAMIC.graph.input)
            except BadInput:
                refused += 1
    assert refused >= len(data)


def test_samples_under_the_wrong_suffix():
    Path("x.npy").write_bytes(packed(np.savez, x=np.ones((1, 3))))
    Path("x.npz").write_bytes(packed(np.save, np.ones((1, 3))))
    for name, right in (("x.npy", ".npz"), ("x.npz", ".npy")):
        with pytest.raises(BadInput, match=f"name end in {right}"):
            read_inputs(Path(name), DYNAMIC.graph.input)


@pytest.mark.parametrize(("key_type", "keys"), [(TensorProto.STRING, ["a", "café"]), (TensorProto.INT64, [3, -1])])
def test_a_map_keeps_its_keys_in_a_file(key_type, keys):
    kind = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    sequence, value = helper.make_sequence_type_proto(kind), dict(zip(keys, [0.5, 2.0], strict=True))
    for declared, given in ((kind, value), (sequence, [value]), (helper.make_optional_type_proto(sequence), [value])):
        Path("x.pb").write_bytes(values.to_bytes(given, declared, "x"))
        assert values.from_file(Path("x.pb"), declared) == given


@pytest.mark.parametrize("pattern", ["models", "models/**/*.onnx"])
def test_linked_folders_are_searched_once(pattern):
    for name in ("models/v3/a.onnx", "vendor/b.onnx"):
        save(name=name)
    for name, target in (("latest", "v3"), ("vendor", "../vendor"), ("v3/loop", ".")):
        os.symlink(target, f"models/{name}")
    assert [entry.name for entry in model_list([pattern], Path("out"))] == ["models/v3/a.onnx", "models/vendor/b.onnx"]


def test_a_link_that_leads_nowhere_gets_a_row_and_one_that_leads_up_is_left():
    for name in ("models/a.onnxtxt", "models/config.json", "other.onnx"):
        save(name=name)
    os.symlink("../unmounted", "models/share")
    os.symlink("..", "models/up")
    assert [entry.name for entry in model_list(["models"], Path("out"))] == ["models/a.onnxtxt", "models/share"]


def test_junit_has_only_what_jenkins_schema_allows():
    rows = [("pass", 1e-05), ("not reached", 0), ("unreadable", 1234.56789)]
    models = [ModelRow("m", "o", result, None, "", seconds) for result, seconds in rows]
    summary = Summary(seconds=0, reductions=0, oracles=[OracleRow("o", "")], failures=[], models=models)
    root = ElementTree.fromstring(junit(summary))
    assert root.attrib == {"tests": "3", "failures": "0", "errors": "1"}
    assert root[0].attrib == {"name": "o", "skipped": "1", **root.attrib}
    assert [case.get("time") for case in root[0]] == ["0.000", "0.000", "1234.568"]


def test_running_out_of_memory_is_no_bug_of_ours():
    os.truncate(save(chain()), 2_000_000_000)
    limit = (1536 << 20,) * 2
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, limit), "exits": 255}
    said = cli(
        "check", "model.onnx", "--oracle", "true {model}", **options, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    ).stderr
    assert re.search(r"(?s)itself ran out of memory.*1,536 MB that ulimit -v", said)
