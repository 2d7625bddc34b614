"""What counts as the same failure."""

import signal
from pathlib import Path

import pytest
from models import chain, op_types, save
from running import cli, cli_json, operators, stand_in

from bisect_onnx import check, reduce
from bisect_onnx.failures.log_parser import Masker
from bisect_onnx.failures.signature import Reader, Signature, same_across_builds
from bisect_onnx.runners.job import Observation

TWO_SITES = """
    print('converting', flush=True)
    if has('Sigmoid', 'Abs'): segfault()
    if has('Abs'): segfault_elsewhere()
"""


def message(log, ending="exit", code=1):
    reader = Reader(Masker(["encoder/attn:0", "logits", "my tensor"], ["Conv"]))
    return reader.failure(Observation(ending, code, log)).signature.message


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("error: bad shape [1, 3, 224] for logits", "error: bad shape [7] for t3"),
        ("error: my tensor is not in /tmp/a/m.onnx", "error: encoder/attn:0 is not in /var/b.onnx"),
        ("E [10:01:02.3] failed at 0x7ffd12 in 3.5 ms", "E [23:59:59.9] failed at 0x55aa in 120 ms"),
        ("[Mon Jan  5 10:00:00] fatal: logits_quant", "[Tue Feb 17 11:00:00] fatal: t0_quant"),
        ("\x1b[31merror: no kernel\x1b[0m\nbye", "W loading\nerror: no kernel\n 40%|## | 4/10 [3it/s]"),
    ],
)
def test_names_numbers_paths_and_times_are_masked(first, second):
    assert message(first) == message(second) != ""


def test_other_words_and_operators_are_not_masked():
    assert len({message(f"error: {what}") for what in ("Conv is too wide", "Conv is too deep", "Pad is too wide")}) == 3


def test_an_error_that_was_survived_does_not_tell_of_a_later_crash():
    assert message("error: no GPU\nload\nfuse\nplan\nbuilding", "signal", signal.SIGSEGV) == "building"


def test_two_segfaults_with_one_log_are_different_bugs():
    done = cli(save(), "--oracle", stand_in(TWO_SITES), "--strategy", "quick")
    assert op_types("model.repro/minimal.onnx") == ["Sigmoid", "Abs"]
    assert "--match message would take it" in done.stdout
    assert [op_types(path) for path in Path("model.repro/others").glob("*/model.onnx")] == [["Abs"]]
    again = cli_json(save(), "--oracle", stand_in(TWO_SITES), "--strategy", "quick", "--match", "message")
    assert operators(again) == ["Abs"]


def test_a_smaller_crash_at_the_same_site_is_pointed_out():
    oracle = stand_in("print('reading', 'Floor' if has('Floor') else 'done')\nif has('Abs'): segfault()")
    assert "--expect '^' would take it" in cli(save(), "--oracle", oracle, "--strategy", "quick").stdout
    assert operators(cli_json(save(), "--oracle", oracle, "--strategy", "quick", "--expect", "^")) == ["Abs"]


def test_only_a_few_other_failures_are_kept():
    oracle = stand_in("""
        if has('Relu', 'Sigmoid', 'Tanh', 'Floor'): segfault()
        if found := [name for name in ('Relu', 'Sigmoid', 'Tanh', 'Floor') if has(name)]: sys.exit(f'error: {found}')
    """)
    assert len(cli_json(save(), "--oracle", oracle, "--strategy", "ddmin")["others"]) == 5
    assert len(list(Path("model.repro/others").iterdir())) == 5


@pytest.mark.parametrize(
    "wrapper",
    [
        "{} | cat",
        "{}; echo done",
        "sh wrapper.sh {}",
        "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], check=True)' {}",
        "PYTHONFAULTHANDLER=1 {}",
    ],
)
def test_the_crash_site_is_found_behind_wrappers(wrapper):
    Path("wrapper.sh").write_text('"$@"\nexit 0\n')
    direct = check(chain(), stand_in()).signature
    assert (direct["kind"], direct["ending"], len(direct["site"])) == ("signal", "SIGSEGV", 3)
    assert check(chain(), wrapper.format(stand_in())).signature["site"] == direct["site"]


@pytest.mark.parametrize(
    ("fail", "fail_otherwise", "kind"),
    [
        ("raise ValueError(f'{len(data)} bytes')", "raise KeyError(1)", "error"),
        ("raise ValueError('bad')", "raise ValueError('bad')", "error"),
        ("sys.exit(f'error: cannot fuse at {time.time()}')", "sys.exit('error: cannot read')", "error"),
        ("sys.exit(3)", "sys.exit(4)", "error"),
        ("os.abort()", "segfault()", "signal"),
    ],
)
def test_a_smaller_model_with_another_failure_is_not_taken(fail, fail_otherwise, kind):
    oracle = stand_in(f"if has('Neg', 'Tanh'): {fail}\nif has('Tanh'): {fail_otherwise}")
    result = reduce(chain("Relu", "Neg", "Tanh", "Abs"), oracle, strategy="quick")
    assert (op_types(result.model), result.signature["kind"]) == (["Neg", "Tanh"], kind)


def test_expect_takes_the_place_of_the_telling_line():
    oracle = stand_in("""
        if has('Tanh'): print('note: odd layer')
        sys.exit('error: whole' if has('Tanh', 'Relu') else 'error: part' if has('Tanh') or has('Neg') else 0)
    """)
    assert op_types(reduce(chain(), oracle, strategy="quick", expect="odd lay.r").model) == ["Tanh"]
    assert "does not match --expect" in cli(save(), "--oracle", oracle, "--expect", "absent", exits=3).stderr


@pytest.mark.parametrize(
    ("body", "limit", "kind"),
    [("time.sleep(600)", {"timeout": 3}, "timeout"), ("b'x' * (400 << 20)", {"memory_limit": 100 << 20}, "memory")],
)
def test_a_limit_that_the_original_hits_is_the_failure(body, limit, kind):
    result = reduce(chain("Neg", "Tanh"), stand_in(f"if has('Tanh'): {body}"), strategy="quick", **limit)
    assert (op_types(result.model), result.signature["kind"]) == (["Tanh"], kind)


def test_a_node_without_a_verdict_keeps_the_result_from_being_minimal():
    oracle = stand_in("if has('Neg', 'Tanh'): segfault()\nif has('Tanh'): os.kill(os.getpid(), 9)")
    result = cli_json(save(chain("Relu", "Neg", "Tanh")), "--oracle", oracle, "--strategy", "quick")
    assert (result["status"], result["unresolved_nodes"]) == ("stopped", ["step_1"])


def test_a_failure_that_does_not_come_again_is_not_delivered():
    lucky = []

    def oracle(path):
        found = op_types(path)
        if found == ["Tanh"] and not lucky:
            lucky.append(found)
            return True
        return {"Neg", "Tanh"} <= set(found)

    result = reduce(chain("Relu", "Neg", "Tanh"), oracle, strategy="ddmin")
    assert lucky
    assert {"Neg", "Tanh"} <= set(op_types(result.model))
    assert result.status == "stopped"


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("check a == b was false. " + "word " * 20, "check a == other_b was false. " + "word " * 20, True),
        ("error: unsupported operator Conv", "error: unsupported operator Gemm", False),
        ("", "", True),
    ],
)
def test_another_build_may_reword_a_little_of_a_long_message(before, after, same):
    first, second = (Signature("signal", "SIGSEGV", text, (f"tool+0x{len(text)}",)) for text in (before, after))
    assert same_across_builds(first, second, "site") == same
