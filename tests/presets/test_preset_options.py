"""A preset's options, as they are fitted to candidates. No converter runs."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from models import parse, save
from real import keeping

from bisect_onnx.errors import BadInput
from bisect_onnx.model.analysis import Analysis
from bisect_onnx.model.editing.edits import edited
from bisect_onnx.model.files.load import load
from bisect_onnx.model.samples import made_up
from bisect_onnx.oracles.preset import Converter
from bisect_onnx.oracles.preset_oracle import DriverOracle, ProgramOracle
from bisect_onnx.passes.names import rename
from bisect_onnx.presets import PRESETS
from bisect_onnx.presets.resolve import Circumstances, OracleRequest, resolve
from bisect_onnx.scrub import Scrubber

pytestmark = pytest.mark.quick
PAIR = """g (float[n,3,h,8] left, int64[n,5] ids) => (float[n,3,?,4] y, int64[n,5] z) {
    [first] a = Relu(left) [pool] b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    [gate] y = Sigmoid(b) [other] z = Neg(ids) }"""
RESHAPE = "g (float[n,6] x, int64[2] size) => (float[?,?] y) { a = Relu(x) b = Reshape(a, size) y = Neg(b) }"


def oracle_for(name, options):
    preset, converter = PRESETS[name], Converter(Path(sys.executable), "", "1", Path("/bin/true"))
    return (
        DriverOracle(preset, converter, options) if preset.driver else ProgramOracle(preset, converter, options, True)
    )


class Fitted:
    """An oracle that has been shown the original."""

    def __init__(self, preset, text=PAIR, shapes=None, **options):
        self.oracle = oracle_for(preset, options)
        model, implied = self.oracle.prepare(load(save(parse(text)), Path.cwd()), shapes or {})
        samples = next(made_up.guesses(model, {**implied, **(shapes or {})}, {}, "varied"))
        self.original = replace(model, samples=samples)

    def cut(self, *numbers, renamed=False):
        model = keeping(*numbers, samples=self.original.samples)(self.original)
        return edited(analysis := Analysis(model), rename(analysis)) if renamed else model

    def settings(self, model=None):
        return json.loads(self.oracle.job(model or self.original).argv[-1])

    def flags(self, model=None):
        return " ".join(self.oracle.job(model or self.original).argv[2:])


@pytest.mark.parametrize("preset", ["pnnx", "ncnn"])
def test_input_shape_reaches_pnnx_for_every_input_and_follows_cuts(preset):
    given = Fitted(preset, shapes={"left": (2, 3, 6, 8)})
    assert given.settings()["inputshape"] == "[2,3,6,8]f32,[2,5]i64"
    assert given.settings(given.cut(2))["inputshape"] == "[2,3,3,4]f32"
    assert given.oracle.needs_inputs(given.original)  # so a stored run with another shape is not taken for this one
    assert "inputshape" not in Fitted(preset).settings()


def test_the_second_shape_follows_cuts():
    given = Fitted("pnnx", inputshape="[1,3,6,8],[1,5]i64", inputshape2="[1, 3, 20, 8], [1,5]")
    assert given.settings(given.cut(2)) == {"inputshape": "[1,3,3,4]f32", "inputshape2": "[1,3,10,4]f32"}
    assert given.settings(given.cut(3)) == {"inputshape": "[1,5]i64"}


def test_a_second_shape_that_only_the_original_takes_is_left_out():
    text = "g (float[n,3] x) => (float[n,3] y) { s = Shape(x) a = Relu(x) y = Reshape(a, s) }"
    given = Fitted("pnnx", text, inputshape="[2,3]", inputshape2="[4,3]")
    frozen = replace(given.original, proto=type(given.original.proto)())
    frozen.proto.CopyFrom(given.original.proto)
    del frozen.proto.graph.node[0]
    frozen.proto.graph.initializer.add(name="s", dims=[2], data_type=7, int64_data=[2, 3])
    assert given.settings(frozen) == {"inputshape": "[2,3]f32"}


@pytest.mark.parametrize(
    ("preset", "options", "said"),
    [
        ("pnnx", {"inputshape": "1x3x6x8"}, "not a list of shapes"),
        ("pnnx", {"inputshape": "[1,3,6,8]"}, "1 shapes for 2 inputs"),
        ("ncnn", {"inputshape2": "[1,4,6,8],[1,5]"}, "the model declares"),
        ("rknn-build", {"op_target": "cpu"}, "no table"),
        ("rknn-build", {"dynamic_input": "7"}, "not a list"),
        ("rknn-build", {"inputs": "b", "dataset": "list.txt"}, "inside the model"),
    ],
)
def test_bad_options_are_named(preset, options, said):
    with pytest.raises(BadInput, match=said):
        Fitted(preset, **options)


def test_ncnnoptimize_stores_halves_when_asked():
    def flag(**options):
        settings = PRESETS["ncnn"].settings(options)
        return settings.get("optimize_flag") if "ncnnoptimize" in settings["stages"] else "not run"

    assert (flag(method="kl"), flag(method="kl", fp16="1"), flag(fp16="1")) == (None, "65536", "not run")
    assert flag(fp16="0", optimize_flag="1") == "1"


def test_rknn_gets_the_names_that_a_cut_has():
    targets = "{'a': 'cpu', 'b-rs': 'cpu', 'Relu': 'cpu', 'Sigmoid': 'npu', 'typo': 'cpu'}"
    given = Fitted("rknn-build", outputs="y,z", op_target=targets)
    assert given.settings()["outputs"] == ["y", "z"]
    cut = given.cut(1, 2, renamed=True)
    b, y = (node.output[0] for node in cut.nodes)
    assert given.settings(cut)["op_target"] == {f"{b}-rs": "cpu", "Sigmoid": "npu", "typo": "cpu"}
    assert given.settings(cut)["outputs"] == given.oracle.compared(cut) == [y]


def test_rknn_starts_inside_a_cut_only_while_the_tensor_is_inside():
    given = Fitted("rknn-build", inputs="['b']", input_size_list="[[1,3,16,4]]", outputs="['y']")
    assert given.settings(given.cut(1, 2))["input_size_list"] == [[1, 3, 16, 4]]
    assert "inputs" not in given.settings(given.cut(2))


def test_rknn_gets_each_set_of_shapes_for_a_cut():
    given = Fitted("rknn-build", dynamic_input="[[[1,3,6,8],[1,5]], [[2,3,10,8],[2,5]]]")
    assert given.settings(given.cut(2))["dynamic_input"] == [[[1, 3, 3, 4]], [[2, 3, 5, 4]]]


@pytest.mark.parametrize(
    ("flags", "kept", "expected"),
    [
        ("--shapes=left:2x3x6x8", (0, 1, 2, 3), "--shapes=left:2x3x6x8"),
        ("--shapes=left:2x3x6x8", (2,), "--shapes=b:2x3x3x4"),
        ("--shapes=left:2x3x6x8 --fp16", (3,), "--fp16"),
        ("--minShapes=l*:1x3x2x8,ids:1x5 --maxShapes=l*:4x3x6x8,*s:4x5", (2, 3), "b:1x3x1x4 ids:1x5 b:4x3x3x4 ids:4x5"),
        (
            "--profile=0 --optShapes=left:1x3x2x8 --profile=1 --optShapes=left:4x3x6x8 --useProfile=1",
            (2,),
            "--profile=0 --optShapes=b:1x3x1x4 --profile=1 --optShapes=b:4x3x3x4 --useProfile=1",
        ),
        ("--profile=0 --optShapes=left:1x3x2x8 --useProfile=0 --fp16", (3,), "--fp16"),
        ("--shapes=left:1x3x2x8 --inputIOFormats=fp16:hwc8,int64:chw", (3,), "--inputIOFormats=int64:chw"),
        ("--shapes=ids:1x5 --outputIOFormats=fp16:hwc8,int64:chw", (0,), "--outputIOFormats=fp16:hwc8"),
        ("--shapes=ids:1x5 --layerPrecisions=*:fp16,ga*:fp32,pool:fp32", (2,), "--layerPrecisions=*:fp16,gate:fp32"),
    ],
)
def test_trtexec_gets_the_users_flags_for_the_original_and_their_like_for_a_cut(flags, kept, expected):
    given = Fitted("trtexec", flags=flags)
    assert given.flags() == flags
    found = given.flags(given.cut(*kept))
    if expected.startswith("--"):
        assert expected in found
        assert all(word.partition("=")[0] in expected or "hapes" in word for word in found.split())
        assert ("left" in found) == (0 in kept and "left" in flags)
    else:
        assert all(entry in found for entry in expected.split())


def test_trtexec_keeps_the_values_of_a_shape_tensor_while_it_is_one():
    given = Fitted("trtexec", RESHAPE, flags="--optShapes=x:2x6,size:3x4")
    given.original.samples["size"] = np.array([3, 4])
    assert given.flags() == "--optShapes=x:2x6,size:3x4"
    assert given.flags(given.cut(1)) == "--optShapes=a:2x6,size:3x4"
    assert given.flags(given.cut(0)) == "--optShapes=x:2x6"


def test_trtexec_finds_the_users_files_and_the_bundle_says_that_it_needs_them():
    for name in ("my plugin.so", "calib.cache"):
        Path(name).touch()
    given = Fitted("trtexec", flags="'--plugins=my plugin.so' --plugins=libnv.so --calib=calib.cache --saveEngine=e")
    assert given.oracle.job(given.original).argv[2:6] == (
        *(f"--plugins={Path.cwd()}/my plugin.so", "--plugins=libnv.so"),
        *(f"--calib={Path.cwd()}/calib.cache", "--saveEngine=e"),
    )
    recipe = given.oracle.portable(given.original, [], Scrubber(folders={Path.cwd(): "."}))
    assert "--calib=$ONNX_BISECT_FOLDER/calib.cache" in shlex.split(recipe.run)
    assert recipe.own_files == ["./my plugin.so", "./calib.cache"]


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("trtexec", {"flags": "--minShapes=left:1x3x2x8 --maxShapes=left:4x3x6x8 --layerPrecisions=pool:fp32"}),
        ("rknn-build", {"inputs": "left", "outputs": "['b']", "op_target": "{'b':'cpu'}"}),
        ("pnnx", {"inputshape": "[1,3,6,8],[1,5]i64", "inputshape2": "[1,3,20,8],[1,5]i64"}),
    ],
)
def test_a_bundle_has_its_own_names_and_its_options_give_the_same_run(preset, options):
    given = Fitted(preset, **options)
    repro = given.cut(0, 1, renamed=True)
    recipe = given.oracle.portable(repro, [], Scrubber())
    shared = repr((recipe.spec, recipe.run, recipe.settings, given.oracle.describe()))
    assert not [name for name in ("left", "pool", "'b'", '"b"') if name in shared]
    replayed = oracle_for(preset, recipe.spec.options)
    loaded = replayed.prepare(replace(repro, origins={}))[0]
    assert replayed.job(loaded).argv == given.oracle.job(repro).argv


def test_one_oracle_keeps_two_models_apart(tmp_path):
    given = Fitted("pnnx", shapes={"left": (2, 3, 6, 8)})
    other = given.oracle.prepare(load(save(parse(RESHAPE)), tmp_path))[0]
    assert given.settings(other) == {}
    assert "inputshape" in given.settings(given.cut(2))


def test_tensorrts_profile_follows_cuts():
    given = Fitted("tensorrt", minShapes="left:1x3x4x8,ids:1x5", maxShapes="left:4x3x20x8,ids:4x5")
    assert given.settings()["maxShapes"] == {"left": [4, 3, 20, 8], "ids": [4, 5]}
    assert given.settings(given.cut(2)) == {"minShapes": {"b": [1, 3, 2, 4]}, "maxShapes": {"b": [4, 3, 10, 4]}}


def test_a_plugin_is_listed_in_the_bundle_and_found_from_any_folder():
    Path("libwarp.so").touch()
    given = Fitted("tensorrt", plugins="libwarp.so")
    assert given.settings()["plugins"] == [str(Path("libwarp.so").absolute())]
    [listed] = given.oracle.portable(given.original, (), Scrubber()).own_files
    assert listed.endswith("libwarp.so")


@pytest.mark.parametrize(
    ("preset", "options", "said"),
    [
        ("tensorrt", {"optShapes": "1x3"}, "does not give names and shapes"),
        ("mnn", {"weightQuantBits": "9"}, "from 2 to 8"),
        ("iree", {"backend": "cuda", "run": "true"}, "another device"),
        ("tvm", {"target": '{"kind": "llvm", "mtriple": "aarch64-linux-gnu"}', "run": "true"}, "another device"),
        ("onnxruntime-quantize", {"mode": "dynamic", "quant_format": "QDQ"}, "for static quantization"),
    ],
)
def test_options_that_cannot_work_are_refused(preset, options, said):
    with pytest.raises(BadInput, match=said):
        PRESETS[preset].settings(options)


@pytest.mark.parametrize(
    ("preset", "package", "installable"), [("opencv", "opencv-contrib-python", True), ("tensorrt", "tensorrt", False)]
)
def test_the_converter_may_be_another_distribution(preset, package, installable, monkeypatch):
    (about := Path(f"{package.replace('-', '_')}-10.3.dist-info")).mkdir()
    (about / "METADATA").write_text(f"Name: {package}\nVersion: 10.3\n")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    oracle = resolve(OracleRequest(preset, python=Path(sys.executable)), Circumstances(print, str))
    assert (oracle.label, oracle.traits.installable) == (f"{package} 10.3", installable)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_model_may_have_any_name(preset):
    given = Fitted(preset)
    words = given.oracle.job(given.original, "-my net.v2.onnx").argv
    assert [word.removeprefix("--onnx=") for word in words if ".onnx" in word] == ["./-my net.v2.onnx"]


@pytest.mark.parametrize(("device", "precision"), [("CPU", None), ("NPU", "auto"), ("AUTO", "auto")])
def test_openvino_leaves_the_precision_to_any_device_but_the_cpu(device, precision):
    given = Fitted("openvino", device=device)
    assert (given.settings().get("precision"), given.oracle.traits.half_precision) == (precision, bool(precision))


@pytest.mark.parametrize("has_gpu", [False, True])
def test_tensorrt_looks_for_a_gpu_where_it_runs(has_gpu):
    def ask(line):
        script = line.replace("/dev/", "dev/")
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False).stdout

    Path("dev").mkdir()
    Path("dev/nvidia0" if has_gpu else "dev/null").touch()
    traits = DriverOracle(PRESETS["tensorrt"], Converter(Path("python3"), "", "1", Path()), {}, ask).traits
    assert (traits.writes_outputs, traits.parallel) == (has_gpu, "never" if has_gpu else "always")
