import re
import shlex
import shutil
from pathlib import Path

import healthy
import pytest
from generated import build
from models import op_types, parse, save
from PIL import Image
from real import MODELS, TORCH, assert_standalone, checker, keeping, reduce_case
from running import cli, cli_json, contents, operators, run_repro, unzip

from benchmarks import cases
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter
RKNN = ("--oracle", "rknn-build@2.5.0", "--with", TORCH)


def test_672_nodes_end_at_the_cubic_resize():
    result = reduce_case("rknn-resize", "--jobs=2")
    assert (result["original"]["nodes"], operators(result)) == (672, ["Resize"])
    assert result["signature"]["site"][0].startswith("librknnc.so+0x")
    assert result["oracle_calls"] <= 39
    linear = {"subject": "mode=cubic on Resize (n0)", "change": "mode=linear", "verdict": "pass"}
    assert linear in result["what_matters"]
    python = assert_standalone("rknn-resize", result)
    assert op_types("model.repro/passing.onnx") == ["Resize"]
    assert run_repro(unzip(), "passing.onnx", python=python).returncode == 0
    cli("replay", "model.repro/repro.zip", exits=1)


def test_the_gram_matrix_fails_in_one_release_and_not_the_next():
    assert operators(reduce_case("rknn-gram", "--strategy", "quick")) == ["Transpose", "MatMul"]
    cli("replay", "model.repro", *RKNN, exits=0)


def test_options_quantization_and_dynamic_shapes():
    options = ["target_platform=rk3566", "quantize=true", "mean_values=[[1,2,3]]", "std_values=[[2,2,2]]"]
    model = save(build(["convolution", "activation"], dynamic=True))
    cli("check", model, *RKNN, *(f"-O{option}" for option in options))
    assert "fails like this on any model" in cli(model, *RKNN, "-O", "target_platform=rk0000", exits=4).stderr


SCRIPT = """from rknn.api import RKNN
rknn = RKNN()
rknn.config(target_platform='rk3588', {config})
rknn.load_onnx(model='./model.onnx', {load})
rknn.build(do_quantization=False, dataset='./dataset.txt')
rknn.export_rknn('./model.rknn')
"""


def unchanged_script(config="", load=""):
    """Returns the command."""
    case = cases.CASES["rknn-resize"]
    shutil.copy(cases.model_path(case, MODELS), "model.onnx")
    Path("convert.py").write_text(SCRIPT.format(config=config, load=load))
    Path("dataset.txt").write_text("bus.jpg")
    Path("model.rknn").write_text("of yesterday")
    return f"{environments.obtain(PRESETS['rknn-build'], '2.5.0', [TORCH], print).python} convert.py"


def test_an_unchanged_script_ends_at_one_node_and_leaves_the_folder_as_it_was():
    oracle, before = unchanged_script(), contents()
    result = cli_json("model.onnx", "--oracle", oracle, "-o", "../out", "--strategy=quick")
    assert (operators(result), result["status"]) == (["Resize"], "minimal")
    assert contents() == before


def test_a_script_whose_settings_block_the_cuts_is_given_the_preset_command():
    oracle = unchanged_script("mean_values=[[1, 2, 3]], std_values=[[4, 4, 4]]")
    stopped = cli("model.onnx", "--oracle", oracle, "--preload=rknn.api", "--strategy=quick").stdout
    assert "Status: stopped, because the script's own settings" in stopped
    advice = shlex.split(re.search("onnx-bisect (.*)", stopped)[1])
    result = cli_json(*advice, "--strategy=quick")
    assert (operators(result), result["status"]) == (["Resize"], "minimal")


def test_inputs_and_outputs_are_fitted_to_each_candidate():
    model = parse("""g (float[n,3,8,8] x) => (float[n,3,16,16] z) <float[4] s = {1,1,2,2}> {
        a = Relu(x) b = Sigmoid(a) c = Resize <mode = "cubic"> (b, "", s) y = Relu(c) z = Sigmoid(y) }""")
    sizes = "-Oinputs=['x']", "-Oinput_size_list=[[1,3,8,8]]"
    cli("check", save(model), *RKNN, *sizes, "-Ooutputs=['b']")
    assert operators(cli_json("model.onnx", *RKNN, *sizes, "-Ooutputs=['y']", "--strategy=quick")) == ["Resize"]


def test_a_dataset_of_images_is_shrunk_and_carried():
    model = parse("""g (float[1,3,8,8] x) => (float[1,3,16,16] z) <float[4] s = {1,1,2,2}> {
        a = Sigmoid(x) b = Resize <mode = "cubic"> (a, "", s) z = Relu(b) }""")
    for n in range(4):
        Image.new("RGB", (8, 8), (n * 50, 9, 200)).save(f"{n}.png")
    Path("dataset.txt").write_text("".join(f"./{n}.png\n" for n in range(4)))
    options = "-Odataset=dataset.txt", "-Omean_values=[[0,0,0]]", "-Ostd_values=[[255,255,255]]"
    done = cli(save(model), *RKNN, *options, "--strategy=quick")
    assert ("needs 1 of the 4" in done.stderr, op_types("model.repro/minimal.onnx")) == (True, ["Resize"])
    cli("replay", "model.repro", exits=1)


def test_the_simulator_agrees_with_onnxruntime():
    arguments = "check", save(build(["convolution", "residual"])), *RKNN, "--compare"
    cli(*arguments, "-Omean_values=[[1,2,3,4]]", "-Ostd_values=[[0.5,0.5,0.5,0.5]]")
    assert cli_json(*arguments, "-Oquantize=true", "--rtol=0", "--atol=0", exits=1)["signature"]["kind"] == "mismatch"


BRANCHES = """g (float[1,2,4,4] w, float[1,3,4,4] x) => (float[1,2,4,4] z, float[1,3,4,4] y) {
    a = Sigmoid(x) b = Add(a, x) c = Tanh(b) y = Mul(c, c) z = Relu(w) }"""
HEALTHY = [
    {"outputs": "c,a"},
    {"outputs": "c", "std_values": "[[2,3,4]]", "quantize": "true"},
    {"inputs": "b", "input_size_list": "[[1,3,4,4]]", "outputs": "y", "quantize": "true", "mean_values": "[[1,2,3]]"},
    {"inputs": "x,w", "input_size_list": "[[1,3,4,4],[1,2,4,4]]", "std_values": "[[2,3,4],[5,6]]"},
    {"op_target": "{'c': 'cpu', 'Add': 'cpu'}"},
    {"rknn_batch_size": "2"},
]


def test_no_option_makes_a_healthy_model_or_its_cuts_fail():
    found, model = {}, parse(BRANCHES)
    cuts = {kept: keeping(*kept, samples=healthy.made_up(model)) for kept in ((0, 1), (2, 3, 4))}
    with checker(RKNN[1], [TORCH], compare=True) as check:
        for options in HEALTHY:
            for kept, cut in {"all": None, **cuts}.items():
                slack = {"atol": 0.1} if "quantize" in options else {}
                found[str(options), kept] = check(save(model), cut, options, **slack)[0]
        preprocessing = {"mean_values": "[[120,110,100]]", "std_values": "[[58,57,56]]"}
        for name in ("rank 2", "rank 3", "rank 4", "rank 5", "float16", "int32"):
            found[name] = check(save(healthy.MODELS[name]), None, preprocessing)[0]
    assert not "\n".join(f"{key}: {failure}" for key, failure in found.items() if failure)
