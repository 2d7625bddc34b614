"""`--preload`: one import for all runs, with nothing else changed."""

import os
import socket
import uuid
from pathlib import Path

import psutil
import pytest
from hosts import BARE, HOSTS, lingering_child, without
from models import chain, save
from running import cli, cli_json, operators, running, stand_in, start, wait_until

QUICK = ("--strategy", "quick")
WARM = (*QUICK, "--preload", "library")
IS_WARM = "is_warm = 'library' in sys.modules\n"


@pytest.fixture(autouse=True)
def library():
    Path("library.py").write_text("import os\nimporter = os.getpid()\nstate = []\n")


def test_it_imports_once_and_only_the_confirmation_and_the_bundles_script_are_cold(tmp_path):
    oracle = stand_in(f"""
        import library
        print(int(library.importer == os.getpid()), file=open({str(tmp_path / "runs")!r}, 'a'), flush=True)
        if has('Sigmoid', 'Exp'): segfault()
    """)
    result = cli_json(save(), "--oracle", oracle, *WARM, "--sandbox=off", "--jobs=1")
    cold = (tmp_path / "runs").read_text().split()
    assert operators(result) == ["Sigmoid", "Exp"]
    assert (len(cold), cold.count("1")) == (result["oracle_calls"], 2)


@pytest.mark.parametrize(
    "failure", ["segfault()", "os.abort()", "raise ValueError('no such layer')", "sys.exit('error: no')", "sys.exit(3)"]
)
def test_warm_and_cold_runs_have_one_signature(failure):
    oracle = stand_in(f"import library\nif has('Sigmoid'): {failure}")
    done = cli(save(), "--oracle", oracle, *WARM)
    assert "Starting again" not in done.stderr
    assert cli_json("check", "model.onnx", "--oracle", oracle, exits=1)["signature"]["id"] in (
        Path("model.repro/result.json").read_text()
    )


@pytest.mark.parametrize("denied", HOSTS)
def test_a_warm_run_is_confined_and_leaves_nothing_to_the_next(denied, tmp_path):
    marker = uuid.uuid4().hex
    with socket.create_server(("127.0.0.1", 0)) as server:
        trespass = f"""
import contextlib, socket
with contextlib.suppress(OSError): open({str(tmp_path / "elsewhere.txt")!r}, 'w').write('changed')
with contextlib.suppress(OSError): socket.create_connection({server.getsockname()}, 5)
"""
        Path("library.py").write_text(f"{trespass}\nstate = []")
        own = "import library\nassert not library.state\nlibrary.state.append(open('output', 'x'))"
        oracle = stand_in(f"{own}\n{trespass}\n{lingering_child(marker)}\nif has('Sigmoid'): segfault()")
        done = cli(save(), "--oracle", oracle, *WARM, "--sandbox=strict", launcher=without(denied))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "(Sigmoid)" in done.stdout
    assert "Starting again" not in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["tmp", "work"]
    assert not os.listdir(tmp_path / "tmp")
    assert not running(marker)


@pytest.mark.parametrize("denied", ["nothing", BARE])
def test_no_warm_process_survives_when_onnx_bisect_is_killed(denied):
    marker = uuid.uuid4().hex
    oracle = stand_in(f"{lingering_child(marker)}\ntime.sleep(600)")
    with start(save(), "--oracle", oracle, *WARM, launcher=without(denied)) as process:
        wait_until(lambda: running(marker))
        below = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_until(
        lambda: not {p.pid for p in below} & {p.pid for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"]}
    )


@pytest.mark.parametrize(
    "behaviour",
    [
        "if has('Sigmoid') or (is_warm and has('Exp')): segfault()",
        "if has('Sigmoid') and not is_warm: segfault()",
        "if has('Sigmoid'): segfault() if is_warm else os.abort()",
        "if has('Sigmoid') or is_warm: segfault()",
    ],
)
def test_a_difference_between_warm_and_cold_falls_back_to_cold(behaviour):
    oracle = stand_in(IS_WARM + behaviour)
    result = cli_json(save(chain("Exp", "Neg", "Abs", "Sigmoid")), "--oracle", oracle, *WARM)
    assert (operators(result), result["status"]) == (["Sigmoid"], "minimal")
    assert result["signature"] == cli_json("check", "model.onnx", "--oracle", oracle, exits=1)["signature"]


def test_a_module_that_cannot_be_imported_costs_only_speed():
    assert operators(cli_json(save(), "--oracle", stand_in(), *QUICK, "--preload", "no_such_module")) == ["Sigmoid"]


def test_a_changed_module_drops_what_was_stored():
    oracle = stand_in("import library\nif has('Sigmoid') and has(*library.state): segfault()")
    Path("library.py").write_text("state = ['Exp']")
    assert operators(cli_json(save(), "--oracle", oracle, *WARM)) == ["Sigmoid", "Exp"]
    Path("library.py").write_text("state = []")
    assert operators(cli_json("model.onnx", "--oracle", oracle, *WARM)) == ["Sigmoid"]
