"""Bad input gets the exit code of the contract, and a message with the cause and the way on."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated import build
from models import chain, parse, save
from onnx import helper
from running import cli, stand_in

from bisect_onnx.cli.main import main

WHOLE = build(["convolution"]).SerializeToString()
NEVER_RUN = "false {model}"


@pytest.fixture
def refusal(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, exits=2):
        before = set(Path().rglob("*"))
        assert main([*map(str, arguments)]) == exits
        assert set(Path().rglob("*")) == before
        message = capsys.readouterr().err.partition("error: ")[2]
        assert len(message.splitlines()) >= 2
        return message

    return run


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (WHOLE[: len(WHOLE) // 2], "truncated"),
        (WHOLE[:-6], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html></html>", "an HTML page"),
        (b"PK\x03\x04" + bytes(30), "PyTorch"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (b"\x1c\0\0\0TFL3" + bytes(30), "TensorFlow Lite"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "another framework"),
        (parse("g (float[2] x) => (float[2] y) { y = Add(x, z) z = Neg(y) }").SerializeToString(), "has a cycle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(refusal, content, cause):
    Path("model.onnx").write_bytes(content)
    assert cause in refusal("model.onnx", "--oracle", NEVER_RUN)
    assert cause in refusal("check", "model.onnx", "--oracle", NEVER_RUN)


def test_a_path_that_is_no_file(refusal):
    os.mkfifo("pipe")
    assert "does not exist" in refusal("absent.onnx", "--oracle", NEVER_RUN)
    assert "is a folder" in refusal(".", "--oracle", NEVER_RUN)
    assert "not a regular file" in refusal("pipe", "--oracle", NEVER_RUN)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("absent.bin", "is missing"),
        ("short.bin", "truncated"),
        ("../outside.bin", "leads outside"),
        ("{cwd}/outside.bin", "leads outside"),
        ("link.bin", "leads outside"),
    ],
)
def test_bad_external_data(refusal, location, cause):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location.format(cwd=Path.cwd()))
    weight.external_data.add(key="length", value="8")
    save(model, "in/model.onnx")
    Path("outside.bin").write_bytes(bytes(8))
    Path("in/short.bin").write_bytes(bytes(4))
    Path("in/link.bin").symlink_to("../outside.bin")
    assert cause in refusal("in/model.onnx", "--oracle", NEVER_RUN)


def nested(levels):
    model = chain()
    graph = model.graph
    for _ in range(levels):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    return model


def doubling_functions(levels):
    model = parse("g (float[2] x) => (float[2] y) { y = local.F0(x) }", local=1)
    for level in range(levels):
        calls = [helper.make_node(f"F{level + 1}", [a], [b], domain="local") for a, b in ("xa", "ay")]
        model.functions.append(helper.make_function("local", f"F{level}", ["x"], ["y"], calls, model.opset_import))
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(26), "limit of 24 levels"),
        (lambda: nested(200), "limit of 24 levels"),
        (lambda: doubling_functions(60), "expand beyond the limit"),
        (lambda: parse("g (float[99999,99999,99] x) => (float[?,?,?] y) { y = Neg(x) }"), "limit for sample inputs"),
    ],
)
def test_beyond_the_limits(refusal, make, cause):
    assert cause in refusal(save(make()), "--oracle", NEVER_RUN)


def test_a_file_over_two_gigabytes(refusal):
    os.truncate(save(), 1 << 31)
    assert "external data" in refusal("model.onnx", "--oracle", NEVER_RUN)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--oracle", "rknn"], "Did you mean rknn-build?"),
        (["--oracle", "true model.onnx", "--remote", "board"], "{model}"),
        (["--oracle", NEVER_RUN, "--remote=-oProxyCommand=x"], "is not a host"),
        (["--oracle", NEVER_RUN, "--jobs", "0"], "--jobs"),
        (["--oracle", "python3 x.py {model} | cat", "--preload", "json"], "one plain Python command"),
        (["--oracle", "python3 x.py {model}", "--preload", "a b"], "name of a module"),
        (["--oracle", "trtexec@10"], "cannot be installed"),
        (["--oracle", "trtexec", "-O", "flags=--optShapes=x"], "names and shapes"),
        (["--oracle", "ncnn", "-O", "stages=inference"], "no pipeline"),
        (["--oracle", "rknn-build", "-O", "mean_values=grey"], "list of numbers"),
        (["--oracle", "sh 'x {model}"], "quotes"),
        (["--oracle", "pnnx@newest"], "not a version"),
        (["--oracle", "pnnx", "-O", "speed=2"], "no option 'speed'"),
        (["--oracle", "pnnx", "--with", "torch"], "managed environments"),
        (["--oracle", NEVER_RUN, "-O", "a=b"], "for presets"),
        (["--oracle", NEVER_RUN, "--input-shape", "x:1x2"], "Its inputs are: value_0"),
        (["--oracle", NEVER_RUN, "--input-shape", "value_0:9x9"], "declares 2x3"),
        (["--oracle", NEVER_RUN, "--inputs", "absent.npz"], "does not exist"),
        (["--oracle", NEVER_RUN, "--inputs", "objects.npy"], "cannot be read"),
        (["--oracle", NEVER_RUN, "--expect", "("], "regular expression"),
        (["--oracle", NEVER_RUN, "--timeout", "0"], "--timeout"),
        (["--oracle", NEVER_RUN, "--compare"], "{outputs}"),
        (["--oracle", NEVER_RUN, "--strategy", "fast"], "default, quick"),
        (["--oracle", NEVER_RUN, "-o", "."], "holds the model itself"),
        (["--oracle", NEVER_RUN, "-o", "objects.npy"], "it is a file"),
        (["--oracle", NEVER_RUN, "-o", "photos"], "is not empty"),
    ],
)
def test_bad_arguments(refusal, arguments, cause):
    np.save("objects.npy", np.array([{}]))
    save(name="photos/holiday.jpg")
    assert cause in refusal(save(), *arguments)


def test_a_script_cannot_open_a_text_model_by_itself(refusal):
    onnx.save(chain(), "model.txtpb")
    assert "candidates are binary" in refusal("check", "model.txtpb", "--oracle", "cat model.txtpb")


def test_a_model_that_does_not_fail_names_the_assumptions(refusal):
    message = refusal(save(), "--oracle", "onnxruntime", "-O", "optimization=basic", exits=3)
    assert all(part in message for part in ("optimization=basic", "value_0:2x3", "--compare"))


@pytest.mark.usefixtures("nothing_installed")
@pytest.mark.parametrize(
    ("oracle", "way_on"), [("rknn-build", "--oracle rknn-build@latest"), ("no-such-program {model}", "Install it")]
)
def test_a_missing_converter(refusal, oracle, way_on):
    assert way_on in refusal(save(), "--oracle", oracle, exits=4)
    assert way_on in refusal("check", save(), "--oracle", oracle, exits=125)


def test_a_bug_in_conv_alone_is_not_blamed_on_the_environment():
    oracle = stand_in("if has('Conv'): segfault()")
    assert "(Conv)" in cli(save(build(["convolution", "gate"])), "--oracle", oracle, "--strategy", "quick").stdout
