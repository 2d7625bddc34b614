"""Hangs, memory, and failures that come and go."""

import json
import random
from pathlib import Path

import pytest
from models import chain, op_types, save
from running import cli, cli_json, operators, stand_in

import bisect_onnx
from benchmarks.planted import fails_on_chain

pytestmark = pytest.mark.slow


def stored():
    lines = Path("model.repro/.state/observations.jsonl").read_text().split("\n")
    return [json.loads(line)["observation"] for line in lines if line]


def test_a_hang_is_reduced_and_confirmed_under_the_full_limit():
    oracle = stand_in("if has('Sigmoid', 'Abs'): time.sleep(600)")
    result = cli_json(save(), "--oracle", oracle, "--timeout=4", "--strategy=quick")
    assert (operators(result), result["status"]) == (["Sigmoid", "Abs"], "minimal")
    assert result["signature"]["kind"] == "timeout"
    assert (stored()[-1]["ending"], stored()[-1]["seconds"] >= 4) == ("timeout", True)


def test_a_slow_run_is_not_delivered_as_a_hang():
    oracle = stand_in("time.sleep(600 if has('Sigmoid', 'Abs') else 3.2 if has('Sigmoid') and not has('Neg') else 0)")
    result = cli_json(
        save(chain("Sigmoid", "Neg", "Abs", "Exp")), "--oracle", oracle, "--timeout=6", "--strategy=quick"
    )
    assert operators(result) == ["Sigmoid", "Abs"]


@pytest.mark.parametrize(
    ("ending", "options"),
    [("block = b'x' * (400 << 20); time.sleep(5)", ["--memory-limit=200M"]), ("os.kill(os.getpid(), 9)", [])],
    ids=["our limit", "the kernel's kill"],
)
def test_running_out_of_memory_is_a_failure(ending, options):
    result = cli_json(save(), "--oracle", stand_in(f"if has('Sigmoid', 'Abs'): {ending}"), *options)
    assert (operators(result), result["status"]) == (["Sigmoid", "Abs"], "minimal")
    assert result["signature"]["kind"] == "memory"
    cli("replay", "model.repro", "--yes", exits=1)


def test_memory_that_adds_up_blames_no_single_node():
    oracle = stand_in("""block = b'x' * (data.count(b'"\\x04Tanh') * 60 << 20); time.sleep(0.2)""")
    done = cli(save(chain(*["Tanh", "Neg"] * 6)), "--oracle", oracle, "--memory-limit=220M")
    assert op_types("model.repro/minimal.onnx") == ["Tanh"] * 4
    assert "adds up" in done.stdout or "add up" in done.stdout
    assert "It passes after" not in done.stdout
    for name in ("report.md", "report.html"):
        assert "peak memory" in Path("model.repro", name).read_text().lower()


def test_a_crash_that_shows_half_the_time_is_found_in_95_of_100_runs():
    planted, exact = fails_on_chain("Sigmoid", "Abs"), 0
    for seed in range(100):
        rng = random.Random(seed)
        result = bisect_onnx.reduce(
            chain(), lambda path, rng=rng: planted(path) and rng.random() < 0.5, strategy="quick"
        )
        exact += op_types(result.model) == ["Sigmoid", "Abs"]
    assert exact >= 95


def every_other_time(tmp_path):
    """The first run of each failing model passes."""
    return stand_in(f"""
        import hashlib
        with open({str(tmp_path)!r} + '/' + hashlib.md5(data).hexdigest(), 'a') as runs:
            runs.write('x'), runs.flush()
            if has('Sigmoid', 'Abs') and runs.tell() % 2 == 0: segfault()
    """)


def test_it_is_noticed_without_being_told_and_the_rate_is_reported(tmp_path):
    done = cli(save(), "--oracle", every_other_time(tmp_path), "--sandbox=off", "--strategy=quick")
    result = json.loads(Path("model.repro/result.json").read_text())
    failed, runs = result["reproduced"].values()
    assert (operators(result), result["status"]) == (["Sigmoid", "Abs"], "minimal")
    assert (runs >= 12, failed) == (True, runs // 2)
    assert f"{failed} of {runs} runs" in done.stdout
    assert f"{failed} of {runs} runs" in Path("model.repro/report.md").read_text()
    cli("replay", "model.repro", "--sandbox=off", "--yes", exits=1)
    cli("replay", "model.repro", "--sandbox=off", "--yes", exits=1)


def test_repeat_sets_the_runs_by_hand(tmp_path):
    arguments = save(), "--oracle", every_other_time(tmp_path), "--sandbox=off"
    cli("check", *arguments, "--repeat=2", exits=1)
    cli(*arguments, "--repeat=1", "-o", "once", exits=3)
    assert operators(cli_json(*arguments, "--repeat=2", "--strategy=quick")) == ["Sigmoid", "Abs"]


def test_a_steady_failure_is_not_repeated_on_the_way():
    seen = []
    planted = fails_on_chain("Sigmoid")
    bisect_onnx.reduce(chain(), lambda path: seen.append(path.read_bytes()) or planted(path), strategy="quick")
    assert len(seen) - len(set(seen)) == 1
