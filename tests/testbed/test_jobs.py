"""Runs side by side."""

import subprocess
import sys
from pathlib import Path

import pytest
from generated import build
from models import save
from running import cli_json, operators, stand_in

from bisect_onnx.runners import resources
from bisect_onnx.testbed import policy

BLOCKS = ["convolution", "branches", "activation", "pyramid", "residual"]
# It notes whether another run is going on at any moment of its own.
NEIGHBOURS = """
    import fcntl
    def has_company():
        lock = open({lock!r}, 'a')
        fcntl.flock(lock, fcntl.LOCK_SH)
        time.sleep(0.2)
        try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError: return print('crowded', file=lock, flush=True) or True
"""


def test_the_order_in_which_runs_end_changes_nothing():
    oracle = stand_in("import random\ntime.sleep(random.random() / 8)\nif has('Sigmoid', 'Resize'): segfault()")
    save(build(BLOCKS))
    first, second = (cli_json("model.onnx", "--oracle", oracle, "--jobs=4", "-o", name) for name in "ab")
    assert operators(first) == ["Sigmoid", "Resize"]
    assert first | {"seconds": 0} == second | {"seconds": 0}
    assert Path("a/minimal.onnx").read_bytes() == Path("b/minimal.onnx").read_bytes()


@pytest.mark.parametrize("jobs", [1, 4])
def test_a_run_that_dies_beside_others_is_tried_again_alone(jobs, tmp_path):
    lock = tmp_path / "lock"
    oracle = stand_in(f"""{NEIGHBOURS.format(lock=str(lock))}
    if has_company(): os.kill(os.getpid(), 9)
    if has('Sigmoid', 'Exp'): segfault()
    """)
    result = cli_json(save(), "--oracle", oracle, f"--jobs={jobs}", "--sandbox=off", "--strategy=quick")
    assert (operators(result), result["status"], result["others"]) == (["Sigmoid", "Exp"], "minimal", [])
    assert ("crowded" in lock.read_text()) == (jobs > 1)


def test_an_unconfined_command_gets_one_job_by_default(tmp_path):
    lock = tmp_path / "lock"
    oracle = stand_in(f"{NEIGHBOURS.format(lock=str(lock))}\n    has_company()\n    if has('Sigmoid'): segfault()")
    cli_json(save(), "--oracle", oracle, "--sandbox=off", "--strategy=quick")
    assert not lock.read_text()


def test_the_first_runs_memory_bounds_the_jobs():
    assert [policy.jobs_in(10 << 30, peak << 30) for peak in (1, 4, 5, 20)] == [8, 2, 1, 1]


@pytest.mark.parametrize(("limit", "most"), [("100000 100000", 1), ("50000 100000", 1), ("max 100000", None)])
def test_a_containers_quota_bounds_the_jobs(limit, most, monkeypatch):
    Path("cpu.max").write_text(limit)
    monkeypatch.setattr(resources, "limit_files", lambda name, *_: [Path(name)])
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: set(range(16)))
    assert resources.usable_cores() == (most or 16)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bisect_onnx", "reduce", "--help"]
    imported = {line.split("|")[-1].strip() for line in subprocess.getoutput(" ".join(command)).splitlines()}
    assert "argparse" in imported
    assert not imported & {"onnx", "numpy", "networkx", "onnxruntime", "rich", "psutil"}


def test_a_converter_can_start_before_we_import_onnx():
    code = "import sys, bisect_onnx.commands.setup; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "bisect_onnx.presets" in imported
    assert not imported & {"onnx", "networkx", "onnxruntime"}
