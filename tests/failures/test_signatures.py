"""What counts as the same failure."""

import subprocess
from pathlib import Path

import pytest
from models import chain, op_types, save
from running import cli, cli_json, operators, program, stand_in

from bisect_onnx import check, reduce

pytestmark = pytest.mark.slow
TWO_SITES = """
    print('converting', flush=True)
    if has('Sigmoid', 'Abs'): segfault()
    if has('Abs'): segfault_elsewhere()
"""


def test_two_segfaults_with_one_log_are_different_bugs():
    done = cli(save(), "--oracle", stand_in(TWO_SITES), "--strategy", "quick")
    assert op_types("model.repro/minimal.onnx") == ["Sigmoid", "Abs"]
    assert "--match message would take it" in done.stdout
    assert [op_types(path) for path in Path("model.repro/others").glob("*/model.onnx")] == [["Abs"]]
    again = cli_json(save(), "--oracle", stand_in(TWO_SITES), "--strategy", "quick", "--match", "message")
    assert operators(again) == ["Abs"]


def test_a_smaller_crash_at_the_same_site_is_pointed_out():
    oracle = stand_in("if has('Abs'): print('error: odd', 'size' if has('Floor') else 'rank'), segfault()")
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


PROBE = "subprocess.run([sys.executable, '-S', '-c', 'import ctypes; ctypes.string_at(0)'])\n"
FORK = "if os.fork() == 0: segfault()\nos.wait()\n"


@pytest.mark.parametrize("child", [PROBE, FORK], ids=["a program", "a fork"])
def test_a_child_that_the_converter_survives_is_no_crash(child):
    oracle = stand_in(f"{child}if has('Sigmoid'): sys.exit('error: no Sigmoid')")
    assert check(chain(), oracle).signature["ending"] == "exit 1"
    assert not check(chain("Relu"), oracle).fails


def test_a_child_that_crashes_for_one_node_does_not_stand_for_the_error_of_another():
    oracle = stand_in(f"if has('Relu'): {PROBE}if has('Sigmoid'): sys.exit('error: no Sigmoid')")
    result = reduce(chain(), oracle, strategy="quick")
    assert (op_types(result.model), result.signature["ending"]) == (["Sigmoid"], "exit 1")


HANDLERS = r"""
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static sigjmp_buf back;
static char how;
static void handler(int number, siginfo_t *info, void *context) {
    if (how == 'j') siglongjmp(back, 1);
    if (how == 'e') _exit(1);
    if (how == 'a') abort();
    signal(number, SIG_DFL);
    syscall(SYS_rt_tgsigqueueinfo, getpid(), getpid(), number, info);
}
void inner(void) { *(volatile int *)0 = 1; }
void outer(void) { inner(); }
int main(int count, char **words) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_NODEFER};
    how = words[1][0];
    if (how != 'n') sigaction(SIGSEGV, &action, 0);
    if (!sigsetjmp(back, 1)) outer();
    return 1;
}
"""


def test_a_fault_is_the_ending_unless_its_handler_gets_over_it():
    Path("tool.c").write_text(HANDLERS)
    subprocess.run([program("gcc"), "-O0", "-o", "tool", "tool.c"], check=True)
    endings = {how: check(chain(), f"./tool {how} {{model}}").signature for how in ("none", "exit", "abort", "resend")}
    assert len(endings["none"]["site"]) == 3
    assert all(signature == endings["none"] for signature in endings.values())
    assert check(chain(), "./tool jump {model}").signature["ending"] == "exit 1"


def test_a_cause_in_the_middle_of_a_long_log_is_kept():
    flood = "for n in range(30_000): print('importing tensor', n, 'of the model')\n"
    oracle = stand_in(f"{flood}if has('Sigmoid'): print('layer Sigmoid is missing')\n{flood}sys.exit(has('Sigmoid'))")
    assert check(chain(), oracle).signature["message"] == "layer Sigmoid is missing"
