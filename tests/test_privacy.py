"""The bundle holds nothing of the original, or says exactly what it holds."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from generated import build
from models import save
from onnx import numpy_helper
from running import cli, stand_in

from benchmarks.planted import fails_if, nodes_of
from bisect_onnx import reduce
from bisect_onnx.scrub import Scrubber

WEIGHT, SAMPLE = np.float32(0.7315297), np.float32(0.6241833)
NUMBERS = [form for value in (WEIGHT, SAMPLE) for form in (value.tobytes(), str(value)[:7].encode())]
# It needs a weight, a body and a function, and prints all that it can find out.
NOSY = """
    import getpass, re
    print(*re.findall(rb'[\\w/]{3,}', data), os.environ['API_TOKEN'], os.environ['COMPANY'], getpass.getuser())
    print(os.path.expanduser('~/.config'), os.environ['ONNX_BISECT_FOLDER'], os.path.realpath(__file__))
    if has('Conv', 'If', 'Abs', 'HardSigmoid'): segfault()
"""


def marked_model():
    model = build(["convolution", "choice", "call", "call"], dynamic=True)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(np.full(tensor.dims, WEIGHT), tensor.name))
    for part in (model, model.graph, *nodes_of(model), *model.functions, *model.graph.initializer, *model.graph.input):
        part.doc_string = "ZEBRA notes"
        part.metadata_props.add(key="ZEBRA key", value="ZEBRA value")
    model.producer_name = model.producer_version = model.domain = model.graph.name = "ZEBRA"
    data = model.SerializeToString()
    for old in (b"block", b"input", b"batch", b"Swish", b"swish", b"layer", b"slope"):
        data = data.replace(old, b"ZEBRA" if old in (b"block", b"swish") else b"ZEBR" + old[:1].lower())
    return type(model).FromString(data)


def bundle(folder):
    with zipfile.ZipFile(Path(folder, "repro.zip")) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return files | {"report beside it": Path(folder, "report.md").read_bytes()}


@pytest.fixture
def nosy_run(tmp_path, monkeypatch):
    home = tmp_path / "ZEBRA-home"
    (home / "ZEBRA project").mkdir(parents=True)
    monkeypatch.chdir(home / "ZEBRA project")
    secrets = {"HOME": str(home), "LOGNAME": "ZEBRAuser", "API_TOKEN": "ZEBRA-1", "COMPANY": "ZEBRA holdings"}
    np.save("sample.npy", np.full((1, 4, 6, 6), SAMPLE))
    oracle = stand_in(NOSY) + " --password=ZEBRAword https://ZEBRA:pw@example.org"
    arguments = (save(marked_model(), "ZEBRA.onnx"), "--oracle", oracle, "--inputs", "sample.npy", "-o", "out")
    return lambda *more: cli(*arguments, "--match", "signal", *more, env=os.environ | secrets)


def test_no_marker_reaches_the_bundle(nosy_run):
    assert "holds none of the original's" in nosy_run().stdout
    found = [(name, mark) for name, data in bundle("out").items() for mark in (b"ZEBR", *NUMBERS) if mark in data]
    assert found == []
    assert b"<user>" in bundle("out")["log.txt"]
    assert "ZEBRA0_Conv" in Path("out/result.json").read_text()


def test_quick_says_what_it_left(nosy_run):
    shown = nosy_run("--strategy", "quick").stdout
    assert WEIGHT.tobytes() in bundle("out")["minimal.onnx"]
    assert all(f"\n  {kind}: " in shown for kind in ("weights", "input values", "names", "metadata"))
    left = json.loads(Path("out/result.json").read_text())["left_of_original"]
    assert {"kind": "weight", "what": "ZEBRA0_const1 float[4, 4, 3, 3]"} in left


def test_keep_names_keeps_only_the_names():
    oracle = fails_if(lambda model: any(node.op_type == "BatchNormalization" for node in model.graph.node))
    result = reduce(marked_model(), oracle, keep_names=True)
    assert result.model.graph.node[0].name.startswith("ZEBRA0_BatchNormalization")
    assert {left["kind"] for left in result.details["left_of_original"]} == {"name"}


def test_a_name_that_the_failure_needs_is_listed_alone():
    oracle = fails_if(lambda model: any(node.name == "ZEBRA0_Conv3" for node in model.graph.node))
    assert reduce(marked_model(), oracle).details["left_of_original"] == [{"kind": "name", "what": "node ZEBRA0_Conv3"}]


def test_ordinary_words_and_versions_survive_scrubbing(monkeypatch):
    monkeypatch.setenv("CUDA_VERSION", "12.4.1-ubuntu")
    text = "input 0 of Conv has rank 3 with CUDA 12.4.1-ubuntu"
    assert Scrubber(["input", "0"])(text) == text
