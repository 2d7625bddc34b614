from pathlib import Path

import healthy
import onnx
import pytest
from generated import build
from models import FIXTURES, parse, save
from real import MODELS, assert_standalone, checker, reduce_case
from running import cli, cli_json, operators, unzip

from benchmarks import cases
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS
from fixtures import make

pytestmark = pytest.mark.converter


@pytest.mark.parametrize(("name", "budget"), [("pnnx-magika", 40), ("pnnx-squeezenet", 47), ("pnnx-ocr-dynamic", 66)])
def test_published_models(name, budget):
    assert reduce_case(name, "--jobs=2")["oracle_calls"] <= budget


def test_the_ocr_model_passes_with_its_shape():
    with checker("pnnx@20261020") as check:
        model = cases.model_path(cases.CASES["pnnx-ocr-dynamic"], MODELS)
        assert check(model, input_shapes={"x": (1, 3, 48, 320)})[0] is None


@pytest.mark.everyday
def test_a_failure_that_needs_the_second_shape_keeps_it_to_the_end():
    """The Reshape takes the first shape only, and pnnx crashes where onnxruntime refuses one."""
    model = parse("""g (float[1,h,4] picture) => (float[1,8] y) <int64[2] s = {1,8}> {
        a = Relu(picture) b = Sigmoid(a) c = Reshape(b, s) y = Tanh(c) }""")
    oracle = "--oracle", "pnnx@20261020", "-Oinputshape=[1,2,4]"
    assert operators(cli_json(save(model), *oracle, "-Oinputshape2=[1,6,4]", "--strategy=quick")) == ["Reshape"]
    assert '"inputshape2": "[1,6,4]f32"' in (unzip() / "repro.sh").read_text()
    cli("replay", "model.repro", exits=1)


@pytest.mark.everyday
def test_unconverted_operators_are_named():
    body = "g (float[1,3,4] x) => (float[1,3,4] y) {{ a = Relu(x) b = {}(a) y = Tanh(b) }}"
    with checker("pnnx@20261020") as check:
        left, whole = (check(save(parse(body.format(name)), "a-b.c.onnx")) for name in ("Softsign", "Sigmoid"))
    assert (left[0], PRESETS["pnnx"].remarks(whole[1].log)) == (None, [])
    assert "Left unconverted: Softsign" in left[1].log
    assert "unconverted: Softsign." in PRESETS["pnnx"].remarks(left[1].log)[0]


def test_minilm_keeps_its_crash_site():
    assert_standalone("pnnx-minilm", reduce_case("pnnx-minilm"))


def test_replay_with_the_release_that_has_the_fix():
    reduce_case("pnnx-fp16")
    cli("replay", "model.repro", exits=1)
    cli("replay", "model.repro", "--oracle", "pnnx@20261020", exits=0)


@pytest.mark.usefixtures("nothing_installed")
def test_a_managed_environment_from_first_use_to_clean():
    model = FIXTURES / "pnnx_segfault.onnx"
    assert "Installing pnnx 9999 failed" in cli(model, "--oracle", "pnnx@9999", exits=4).stderr
    cli("check", model, "--oracle", "pnnx@20261020", exits=1)
    result = cli_json(model, "--oracle", "pnnx")
    assert (operators(result), result["signature"]["ending"]) == (["Max"], "SIGSEGV")
    [installed] = cli_json("oracles")["presets"][1]["installed"]
    cli("check", model, "--oracle", "pnnx", "--oracle-python", installed["python"], exits=1)
    assert "Installing" not in cli("replay", "pnnx_segfault.repro", exits=1).stderr
    assert len(cli_json("clean")["removed"]) == 1
    cli(model, "--oracle", "pnnx", exits=4)


def test_the_latest_release_converts_an_ordinary_model():
    cli("check", save(build(["convolution"])), "--oracle", "pnnx@latest", "-O", "fp16=0")


def test_the_fixtures_are_what_their_script_makes():
    make.main(Path.cwd())
    assert {p.name: p.read_bytes() for p in Path().iterdir()} == {
        p.name: p.read_bytes() for p in FIXTURES.glob("*.onnx")
    }


def test_the_users_own_command_takes_a_model_with_external_data():
    """pnnx crashes on it unless its path is a bare name."""
    onnx.save(healthy.network(), "model.onnx", save_as_external_data=True, location="model.onnx.data")
    python = environments.obtain(PRESETS["pnnx"], "20261020", (), print).python
    [binary] = python.parent.parent.glob("lib/*/site-packages/pnnx/pnnx")
    cli("check", "model.onnx", "--oracle", f"{binary} {{model}}")
    cli("check", Path("model.onnx").absolute(), "--oracle", f"{binary} {{model}}", exits=1)
