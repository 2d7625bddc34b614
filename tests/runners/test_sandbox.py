"""The sandbox, on this host and on hosts that allow less. All that it is tried against belongs to the test."""

import os
import socket
import uuid
from pathlib import Path

import pytest
from hosts import BARE, HOSTS, lingering_child, without
from models import save
from running import cli, cli_json, operators, running, stand_in, start, unzip, wait_until

from bisect_onnx.runners import scratch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("denied", HOSTS)
def test_a_converter_is_confined(denied, tmp_path):
    marker = uuid.uuid4().hex
    Path("notes.txt").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        oracle = stand_in(f"""
            import contextlib, resource, socket
            for path in ('notes.txt', 'new.txt', {str(tmp_path / "elsewhere.txt")!r}):
                with contextlib.suppress(OSError): open(path, 'w').write('changed')
            with contextlib.suppress(OSError): socket.create_connection({server.getsockname()}, 5)
            assert resource.getrlimit(resource.RLIMIT_CORE) == (0, 0)
            open(os.path.join(os.environ['TMPDIR'], 'own'), 'x')
            {lingering_child(marker)}
            if has('Sigmoid'): segfault()
        """)
        result = cli_json(save(), "--oracle", oracle, "--strategy=quick", "--sandbox=strict", launcher=without(denied))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert operators(result) == ["Sigmoid"]
    assert bool(result["signature"]["site"]) == ("ptrace" not in denied)
    assert sorted(os.listdir()) == ["convert.py", "model.onnx", "model.repro", "notes.txt"]
    assert Path("notes.txt").read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == ["tmp", "work"]
    assert not os.listdir(tmp_path / "tmp")
    assert not running(marker)


def test_a_host_that_allows_nothing_is_told_so():
    done = cli(save(), "--oracle", stand_in(), "--strategy", "quick", launcher=without(BARE))
    assert "NOT enforced: no writes elsewhere" in done.stderr
    assert "Crash sites cannot be read" in done.stderr
    assert "(Sigmoid)" in done.stdout
    strict = cli(save(), "--oracle", stand_in(), "--sandbox", "strict", launcher=without(BARE), exits=4)
    assert "no writes elsewhere" in strict.stderr and "Allow user namespaces" in strict.stderr


@pytest.mark.parametrize("denied", [*HOSTS, BARE])
def test_no_process_survives_when_onnx_bisect_is_killed(denied, tmp_path):
    marker = uuid.uuid4().hex
    oracle = stand_in(f"{lingering_child(marker)}\ntime.sleep(600)")
    with start(save(), "--oracle", oracle, launcher=without(denied)) as process:
        wait_until(lambda: running(marker))
        process.kill()
    wait_until(lambda: not running(marker))
    assert os.listdir(tmp_path / "tmp")
    cli("check", save(), "--oracle", "true {model}")
    assert not os.listdir(tmp_path / "tmp")


@pytest.mark.parametrize("denied", HOSTS)
def test_a_refused_connection_is_not_taken_for_the_bug(denied):
    with socket.create_server(("127.0.0.1", 0)) as server:
        oracle = stand_in(f"import socket\nif has('Sigmoid'): socket.create_connection({server.getsockname()})")
        assert "--sandbox off" in cli(save(), "--oracle", oracle, launcher=without(denied), exits=4).stderr
        cli(save(), "--oracle", oracle, "--sandbox", "network", launcher=without(denied), exits=3)


@pytest.mark.parametrize("condition", ["True", "has('Sigmoid')"])
def test_a_crash_after_a_refused_write_is_not_taken_for_the_bug(condition, tmp_path):
    oracle = stand_in(f"if {condition} and ctypes.CDLL(None).creat({bytes(tmp_path / 'cache')}, 0o600) < 0: segfault()")
    assert "--sandbox off" in cli(save(), "--oracle", oracle, launcher=without("namespaces"), exits=4).stderr


def test_a_converter_that_changes_its_model_changes_no_result():
    original = save().read_bytes()
    oracle = stand_in("open(sys.argv[1], 'wb').close()\nif has('Sigmoid'): segfault()")
    assert operators(cli_json("model.onnx", "--oracle", oracle, "--strategy", "quick")) == ["Sigmoid"]
    assert Path("model.onnx").read_bytes() == original


def test_the_log_is_bounded_and_keeps_its_end():
    oracle = stand_in("if has('Sigmoid'): print('chatter chatter chatter\\n' * 200_000 + 'last words'); segfault()")
    assert cli_json(save(), "--oracle", oracle, "--strategy", "quick")["signature"]["ending"] == "SIGSEGV"
    log = (unzip() / "log.txt").read_text()
    assert len(log) < 400_000 and log.endswith("last words\n")


def test_a_live_scratch_folder_is_not_swept():
    with scratch.scratch_folder() as folder:
        (folder / "file").touch()
        assert scratch.sweep() == []
        assert folder.exists()
