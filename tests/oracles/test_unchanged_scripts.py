"""Commands without {model}, which open the model by themselves."""

import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hosts import BARE, without
from models import chain, save
from running import PRELUDE, cli, cli_json, contents, operators, run_repro, unzip

from bisect_onnx.presets.rknn import user_script

pytestmark = pytest.mark.slow
ELSEWHERE = ("-o", "../out", "--strategy", "quick")
HABITS = """
    assert open('dataset.txt').read() == 'mine' == open('./model.rknn').read() == open('build/log.txt').read()
    for path in ('./model.rknn', 'build/log.txt', 'dataset.txt'): open(path, 'w').write('converted')
    open('build/new.txt', 'x')
    os.remove('notes.txt')
    if has('Sigmoid'): segfault()
"""


def script(opens, body="if has('Sigmoid'): segfault()"):
    Path("convert.py").write_text(PRELUDE.replace("sys.argv[1]", repr(str(opens))) + textwrap.dedent(body))
    return shlex.join([sys.executable, "-S", "convert.py"])


@pytest.mark.parametrize("warm", [(), ("--preload", "json")], ids=["cold", "warm"])
@pytest.mark.parametrize("denied", ["nothing", "root", "root,namespaces", BARE])
def test_each_run_has_its_own_view_of_the_folder(denied, warm):
    Path("build").mkdir()
    for name in ("dataset.txt", "model.rknn", "build/log.txt", "notes.txt"):
        Path(name).write_text("mine")
    oracle, model = script("./weights/net.onnx", HABITS), save(name="weights/net.onnx")
    before = contents()
    done = cli(model, "--oracle", oracle, *ELSEWHERE, *warm, launcher=without(denied))
    assert "-> 1 node" in done.stdout
    assert "Starting again" not in done.stderr
    assert contents() == before


@pytest.mark.parametrize("denied", ["nothing", BARE])
def test_a_model_above_the_folder(denied):
    model = save(name="../model/net.onnx")
    before = contents("../model")
    assert operators(cli_json(model, "--oracle", script(model), *ELSEWHERE, launcher=without(denied))) == ["Sigmoid"]
    assert contents("../model") == before


def test_a_full_path_needs_namespaces():
    oracle = script(save().absolute())
    assert operators(cli_json("model.onnx", "--oracle", oracle, *ELSEWHERE, launcher=without("nothing"))) == ["Sigmoid"]
    assert "{model}" in cli("model.onnx", "--oracle", oracle, launcher=without("namespaces"), exits=4).stderr


def test_a_script_that_opens_another_file_is_told_so():
    save(name="copy.onnx")
    assert "convert.py {model}" in cli(save(), "--oracle", script("copy.onnx"), exits=4).stderr
    save(chain("Relu"), "copy.onnx")
    assert "convert.py {model}" in cli(save(), "--oracle", script("copy.onnx"), exits=3).stderr


def test_the_bundle_and_replay_leave_the_original_alone(monkeypatch):
    oracle, model = script("net.onnx"), save(name="net.onnx")
    before = contents()
    cli(model, "--oracle", oracle, "-o", "../out")
    cli("replay", "../out", "--yes", exits=1)
    assert "{model}" in cli("replay", "../out/repro.zip", "--yes", exits=125).stderr  # the file's name is private
    folder = unzip("../out", "../unpacked")
    assert "Set it to the relative path" in run_repro(folder).stderr
    monkeypatch.setenv("MODEL_PATH", "net.onnx")
    assert run_repro(folder).returncode in (139, -11)
    assert contents() == before


def test_the_oracle_sees_the_users_environment(tmp_path, monkeypatch):
    python = Path(sys.base_prefix, "bin", "python3")
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.setenv("CONDA_PREFIX", "/opt/conda/envs/rknn")
    packages = Path(subprocess.getoutput(f"{python} -m site --user-site"))
    os.makedirs(packages)
    (packages / "converter.py").write_text("import os\nassert os.environ['CONDA_PREFIX'].endswith('rknn')")
    script("model.onnx", "import converter\nif has('Sigmoid'): segfault()")
    done = cli(save(), "--oracle", f"{python} convert.py", "--preload", "converter", *ELSEWHERE)
    assert "(Sigmoid)" in done.stdout
    assert "Starting again" not in done.stderr


def test_the_preset_command_has_a_scripts_settings():
    Path("convert.py").write_text(
        "ENDS = ['326', '378']\n"
        "rknn.config([[0, 0, 0]], std_values=[[255, 255, 255]], target_platform=sys.argv[1])\n"
        "rknn.load_onnx(model='yolo.onnx', outputs=ENDS)\n"
        "rknn.build(do_quantization=True, dataset='./dataset.txt')\n"
    )
    words = shlex.split(user_script.preset_arguments([Path("convert.py")], ["The len of mean_values ([0]) is wrong"]))
    assert words[:2] + words[3::2] == [
        *("--oracle", "rknn-build", "mean_values=[[0, 0, 0]]", "std_values=[[255, 255, 255]]"),
        *("target_platform=...", "outputs=['326', '378']", "dataset=./dataset.txt"),
    ]
