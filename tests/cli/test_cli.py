"""The contract of the command line and of the Python API."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from models import chain, op_types, save
from running import PROGRAM, cli, cli_json, operators, run_repro, stand_in, unzip

import bisect_onnx


def test_the_output_folder_and_the_json():
    done = cli(save(), "--oracle", stand_in(), "--json", "--jobs=2")
    result = json.loads(done.stdout)
    assert result == json.loads(Path("model.repro/result.json").read_text())
    assert (result["format"], result["status"], result["unresolved_nodes"]) == (1, "minimal", [])
    assert result["original"] == {"nodes": 8, "bytes": Path("model.onnx").stat().st_size}
    assert result["minimal"] == {"nodes": 1, "bytes": Path("model.repro/minimal.onnx").stat().st_size}
    assert re.fullmatch("[0-9a-f]{8}", result["signature"]["id"])
    assert 0 < result["oracle_calls"] <= 15
    assert result["seconds"] > 0
    assert {"inputs", "report.md", "report.html", "repro.zip"} <= set(os.listdir("model.repro"))
    assert all(part in done.stderr for part in ("8 nodes", "-> 1 node", "Failure: SIGSEGV at", "step_2 (Sigmoid)"))
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_a_live_display():
    reader, writer = os.openpty()
    command = [*PROGRAM, save(), "--oracle", stand_in("time.sleep(0.5)\nif has('Abs'): segfault()"), "--strategy=quick"]
    with subprocess.Popen(command, stdout=writer, stderr=writer, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(writer)
        shown = b""
        with pytest.raises(OSError), os.fdopen(reader, "rb", 0) as terminal:
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    assert re.search(rb"\x1b\[2K.{0,20}0:\d\d  \d nodes, \d+ bytes  \d+ calls  cut", shown)


def test_check():
    failing = cli_json("check", save(), "--oracle", stand_in(), exits=1)
    assert (failing["verdict"], failing["signature"]["kind"]) == ("fail", "signal")
    assert failing["signature"]["id"] in cli("check", save(), "--oracle", stand_in(), exits=1).stdout
    assert cli_json("check", save(chain("Abs")), "--oracle", stand_in())["verdict"] == "pass"
    assert sorted(os.listdir()) == ["convert.py", "model.onnx"]


@pytest.mark.usefixtures("nothing_installed")
def test_oracles_lists_presets_and_installs_nothing(tmp_path):
    presets = {preset["name"]: preset for preset in cli_json("oracles")["presets"]}
    assert {"rknn-build", "pnnx", "onnxruntime", "ncnn", "trtexec", "connxr", "nnpack", "tensorrt"} < set(presets)
    assert "target_platform" in presets["rknn-build"]["options"]
    assert presets["onnxruntime"]["installed"]
    assert "rknn-build@latest installs it" in cli("oracles").stdout
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_odd_paths_and_output(quote, monkeypatch, tmp_path):
    odd = """模型 "it's" $(touch ran) `touch ran`; *"""
    for folder in (odd, f"tmp {odd}"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / odd)
    monkeypatch.setenv("TMPDIR", str(tmp_path / f"tmp {odd}"))
    oracle = stand_in(
        "if has('Sigmoid'): os.write(1, '错误: 失败'.encode('gbk') + b'\\x1b]0;title\\x07\\n'); segfault()"
    )
    oracle = oracle.replace("{model}", f"{quote}{{model}}{quote}")
    done = cli(save(name=f"{odd}.onnx"), "--oracle", oracle, "--strategy", "quick")
    assert op_types(f"{odd}.repro/minimal.onnx") == ["Sigmoid"]
    assert "\x1b" not in done.stdout + done.stderr
    assert run_repro(unzip(f"{odd}.repro")).returncode == 139
    assert not list(tmp_path.rglob("ran"))


def test_a_file_name_that_is_not_utf8():
    name = os.fsdecode(b"caf\xe9.onnx")
    assert operators(cli_json(save(name=name), "--oracle", stand_in())) == ["Sigmoid"]


def test_a_script_in_the_parent_folder_and_files_written_beside_it():
    oracle = stand_in("os.mkdir('build'); open('build/log', 'w')\nif has('Sigmoid'): segfault()", "../convert.py")
    assert operators(cli_json(save(), "--oracle", oracle, "--strategy", "quick")) == ["Sigmoid"]
    assert not Path("build").exists()


def test_the_same_seed_gives_the_same_result():
    results = [bisect_onnx.reduce(chain(), lambda path: {"Neg", "Exp"} <= set(op_types(path))) for _ in range(2)]
    assert (results[0].model, results[0].oracle_calls) == (results[1].model, results[1].oracle_calls)


def test_oracle_calls_counts_every_call():
    calls = []
    result = bisect_onnx.reduce(chain(), lambda path: calls.append(path) or "Abs" in op_types(path), output="out")
    assert result.oracle_calls == len(calls)


def test_the_api_is_small_and_leaves_nothing_behind(tmp_path):
    public = [
        "CheckResult",
        "Error",
        "PrecisionResult",
        "Result",
        "WorkaroundResult",
        "check",
        "precision",
        "reduce",
        "workaround",
    ]
    assert sorted(bisect_onnx.__all__) == public
    assert bisect_onnx.check(chain(), lambda path: True).fails
    assert op_types(bisect_onnx.reduce(chain(), lambda path: "Abs" in op_types(path)).model) == ["Abs"]
    with pytest.raises(bisect_onnx.Error, match="does not fail") as caught:
        bisect_onnx.reduce(chain(), lambda path: False)
    assert caught.value.exit_code == 3
    assert os.listdir() == os.listdir(tmp_path / "tmp") == []


def test_nothing_is_written_into_the_home_folder(tmp_path):
    """onnxruntime's telemetry, if it were on, would keep a device id there."""
    (tmp_path / "home").mkdir()
    ours = ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI")
    environment = {k: v for k, v in os.environ.items() if k not in ours} | {"HOME": str(tmp_path / "home")}
    arguments = ("--oracle", "onnxruntime", "--oracle-python", sys.executable, "--sandbox", "off", "--compare")
    cli("check", save(), *arguments, env=environment)
    assert not os.listdir(tmp_path / "home")
