"""The bundle holds nothing of the original, or says exactly what it holds."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from generated import build
from models import chain, op_types, parse, save
from onnx import helper, numpy_helper
from running import cli, on_path, stand_in, unzip

from benchmarks.planted import fails_if, fails_on_chain, nodes_of
from bisect_onnx import reduce

WEIGHT, SAMPLE = np.float32(0.7315297), np.float32(0.6241833)
NUMBERS = [form for value in (WEIGHT, SAMPLE) for form in (value.tobytes(), str(value)[:7].encode())]
STACK_TRACE = 'File "/data/zebra/net.py", line 7, in forward'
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


def test_an_unfinished_bundle_has_no_stack_traces():
    model = chain("Relu", "Sigmoid", "Abs")
    for node in model.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=STACK_TRACE)
    for number, options in enumerate([{"strategy": "quick"}, {"max_time": 1e-9}]):
        reduce(model, fails_on_chain("Sigmoid"), output=f"out{number}", **options)
        assert [name for name, data in bundle(f"out{number}").items() if b"zebra" in data] == []


def test_a_stack_trace_that_the_failure_needs_is_listed():
    model = chain("Sigmoid")
    model.graph.node[0].doc_string = STACK_TRACE
    left = reduce(model, lambda path: b"forward" in path.read_bytes(), strategy="quick").details["left_of_original"]
    assert {"kind": "metadata", "what": "doc_string of a node (with paths of source files)"} in left


@pytest.mark.parametrize("needed", [False, True])
def test_a_dimension_in_an_attribute_and_an_unknown_field(needed):
    model = parse("g () => (bool y) { o = Optional() y = OptionalHasElement(o) }", 18)
    model.graph.node[0].attribute.append(helper.make_attribute("type", helper.make_tensor_type_proto(1, ["zebra_n"])))
    model.graph.node[0].MergeFromString(b"\xfa\x07\x09zebra_new")
    marks = 2 * needed

    def oracle(path):
        return op_types(path) == ["Optional", "OptionalHasElement"] and path.read_bytes().count(b"zebra") >= marks

    left = [item["what"] for item in reduce(model, oracle, output="out").details["left_of_original"]]
    assert bundle("out")["minimal.onnx"].count(b"zebra") == marks
    assert left == ["dimension zebra_n", "fields that this release of onnx does not know"] * needed


def test_the_search_finds_what_no_pass_knows_of():
    """Two attributes hold a copy of a weight and a tensor's name."""
    weight = np.random.default_rng(7).random(300, np.float32)
    model = parse("g (float[300] x) => (float[300] y) { zebra_sum = Add(x, w) y = Relu(zebra_sum) }")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    model.graph.node[1].attribute.append(helper.make_attribute("after", "zebra_sum"))
    model.graph.node[1].attribute.append(helper.make_attribute("folded", b"\xff" + weight.tobytes()))
    oracle = fails_if(lambda model: any(len(node.attribute) == 2 for node in model.graph.node))
    left = reduce(model, oracle, output="out").details["left_of_original"]
    assert left == json.loads(Path("out/result.json").read_text())["left_of_original"]
    assert [(item["kind"], item["what"].partition(".onnx")[0]) for item in left] == [
        ("name", "zebra_sum (in minimal"),
        ("weight", "w (in minimal"),
    ]
    assert b"- weight: `in minimal.onnx`" in bundle("out")["report.md"]


def test_the_search_takes_no_ordinary_word_for_a_name():
    text = "model (float[batch] input) => (float[batch] output) { [relu] input_0=Relu(input) output=Abs(input_0) }"
    model = parse(text)
    model.producer_name, model.doc_string = "onnx", "The model"
    result = reduce(save(model, "repro.onnx"), fails_on_chain("Relu"), output="out")
    assert result.details["left_of_original"] == []


def test_a_presets_own_words_stay_though_the_original_has_them_as_names(monkeypatch):
    on_path(monkeypatch, "connxr", "if b'Abs' in open(sys.argv[1], 'rb').read(): sys.exit('error: no F.zebra_pool')")
    model = parse("g (float[2] x) => (float[2] y) { zebra_pool = Relu(x) y = Abs(zebra_pool) }")
    assert reduce(model, "connxr", output="out").details["left_of_original"] == []
    assert bundle("out")["log.txt"] == b"error: no F.zebra_pool\n"


def test_needed_files_elsewhere_lose_their_folder(tmp_path):
    (tools := tmp_path / "zebra-tools").mkdir()
    (tools / "convert.sh").write_text('if grep -aq Sigmoid "$1"; then echo "error: in $0"; exit 3; fi')
    reduce(chain("Sigmoid"), f"sh {tools}/convert.sh {{model}}", output="out", strategy="quick")
    assert [name for name, data in bundle("out").items() if b"zebra" in data or bytes(tmp_path) in data] == []
    assert b"- `<folder>/convert.sh`" in bundle("out")["report.md"]
    assert subprocess.run(["bash", unzip("out") / "repro.sh"], cwd=tools, check=False).returncode == 3


@pytest.mark.parametrize(
    "printed", ["clients/zorbex/net.onnx", "./clients/zorbex/", "zorbex/net.onnx", "build/zorbex_v2.bin", "for zorbex"]
)
def test_the_name_of_the_models_folder_is_hidden_in_any_form(printed):
    oracle = stand_in(f"print('loading', {printed!r})\nif has('Sigmoid'): sys.exit('error: bad axis')")
    cli(save(name="clients/zorbex/net.onnx"), "--oracle", oracle, "--strategy=quick", "-o", "out")
    files = bundle("out")
    assert b"loading" in files["log.txt"] and [name for name, data in files.items() if b"zorbex" in data] == []


def test_a_folder_that_is_called_after_the_converter_does_not_hide_its_name(monkeypatch):
    on_path(
        monkeypatch, "zorbconv", "sys.exit('zorbconv: bad axis' if b'Sigmoid' in open(sys.argv[1], 'rb').read() else 0)"
    )
    cli(save(name="zorbconv/net.onnx"), "--oracle", "zorbconv {model}", "--strategy=quick", "-o", "out")
    assert b"zorbconv: bad axis" in bundle("out")["log.txt"]
