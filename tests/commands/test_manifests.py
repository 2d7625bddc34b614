"""The TOML manifest of `nightly`."""

import codecs
from pathlib import Path

import numpy as np
import pytest
from models import parse, save
from running import cli_json, stand_in

from bisect_onnx.commands.nightly.model_list import model_list
from bisect_onnx.errors import BadInput

MANIFEST = """format = 1

[[models]]
path = "modèle.onnx"
input_shapes = { x = "7x3" }

[[models]]
path = "given.onnx"
inputs = "x.npy"
timeout = 30
memory_limit = "1G"
"""


def read(data):
    Path("zoo.toml").write_bytes(data)
    return model_list(["zoo.toml"], Path("out"))


def test_each_model_gets_its_own_inputs_from_paths_beside_the_manifest():
    model = parse("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
    for name in ("modèle", "given", "plain"):
        save(model, f"zoo/{name}.onnx")
    np.save("zoo/x.npy", np.ones((9, 3), np.float32))
    Path("zoo/zoo.toml").write_text(MANIFEST)
    rows = "header = open(sys.argv[2] + '/input_0.npy', 'rb').read()\n"
    oracle = stand_in(f"{rows}if b'(7, 3)' in header: segfault()\nif b'(9, 3)' in header: os.abort()") + " {inputs}"
    summary = cli_json("nightly", "zoo", "zoo/zoo.toml", "--oracle", oracle, "--strategy=quick", exits=1)
    found = {failure["signature"]["ending"]: failure["models"] for failure in summary["failures"]}
    assert (found, summary["judged"]) == ({"SIGSEGV": ["zoo/modèle.onnx"], "SIGABRT": ["zoo/given.onnx"]}, 3)


def test_options_give_a_model_a_history_of_its_own():
    Path("zoo.toml").write_text(f'[[models]]\npath = "{save()}"\noptions = {{ optimization = "none" }}\n' * 2)
    summary = cli_json("nightly", "zoo.toml", save(name="other.onnx"), "--oracle", "onnxruntime")
    assert [model["oracle"] for model in summary["models"]] == ["onnxruntime", "onnxruntime -O optimization=none"]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").encode(),
        MANIFEST.replace("\n", "\r").encode(),
        MANIFEST.encode("utf-16"),
        MANIFEST.rstrip().encode(),
    ],
    ids=["byte order mark", "CRLF", "CR", "UTF-16", "no last newline"],
)
def test_it_reads_the_same_however_it_was_saved(saved):
    assert read(saved) == read(MANIFEST.encode())


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("format = 1", "format = 2", "format = 2"),
        ("format = 1", "fromat = 1", "fromat"),
        ('"7x3"', '"7 by 3"', "models[0].input_shapes"),
        ('"7x3"', "[7, -3]", "models[0].input_shapes"),
        ("timeout = 30", "timeout = -1", "models[1].timeout"),
        ("timeout = 30", "timeout = true", "models[1].timeout"),
        ("timeout", "time_out", "models[1]: there is no key 'time_out'"),
        ('"1G"', '"much"', "models[1].memory_limit"),
        ('path = "given.onnx"', "", "models[1].path"),
        ('"x.npy"', "x.npy", "line 9"),
    ],
)
def test_a_mistake_is_reported_by_key(right, wrong, named):
    with pytest.raises(BadInput) as raised:
        read(MANIFEST.replace(right, wrong).encode())
    assert named in str(raised.value)
