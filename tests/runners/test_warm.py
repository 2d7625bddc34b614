"""Warm runs: one import for all runs, with nothing else changed."""

import json
import os
import socket
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from hosts import BARE, HOSTS, lingering_child, without
from models import chain, save
from running import cli, cli_json, operators, running, stand_in, start, wait_until

from bisect_onnx import reduce
from bisect_onnx.oracles.preload import LEARN, warm_form
from bisect_onnx.output import repro_files as bundle
from bisect_onnx.testbed import testbed

pytestmark = pytest.mark.slow
QUICK = ("--strategy", "quick")
WARM = (*QUICK, "--preload", "library")
IS_WARM = "is_warm = 'library' in sys.modules\n"


@pytest.fixture(autouse=True)
def library():
    Path("library.py").write_text("import os\nimporter = os.getpid()\nstate = []\n")


def test_it_imports_once_and_only_the_bundles_script_is_cold(tmp_path):
    oracle = stand_in(f"""
        import library
        print(int(library.importer == os.getpid()), file=open({str(tmp_path / "runs")!r}, 'a'), flush=True)
        if has('Sigmoid', 'Exp'): segfault()
    """)
    result = cli_json(save(), "--oracle", oracle, *WARM, "--sandbox=off", "--jobs=1")
    cold = (tmp_path / "runs").read_text().split()
    assert operators(result) == ["Sigmoid", "Exp"]
    assert (len(cold), cold.count("1")) == (result["oracle_calls"], 1)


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


@pytest.fixture
def installed(tmp_path):
    """Writes a package's code, and returns the lines with which a script finds it."""
    folder = tmp_path / "site-packages"
    folder.mkdir()

    def install(code=""):
        (folder / "converter.py").write_text(f"import os\nimporter = os.getpid()\n{code}")
        return f"sys.path.append({str(folder)!r})\n"

    return install


def noting(tmp_path, expression):
    return f"print({expression}, file=open({str(tmp_path / 'runs')!r}, 'a'), flush=True)\n"


def test_a_script_gets_warm_by_itself_with_the_variables_and_the_path_that_it_sets(tmp_path, installed):
    Path("mine.py").write_text("import os\nimporter = os.getpid()\nos.environ['MODE'] = os.getenv('MODE', '') + 'x'")
    oracle = stand_in(
        installed("mode = os.environ['MODE']")
        + "import mine\ndef load():\n import converter\n return converter\n"
        + "assert (load().mode, os.environ['MODE'], mine.importer) == ('x', 'x', os.getpid())\n"
        + noting(tmp_path, "int(load().importer == os.getpid())")
        + "if has('Sigmoid', 'Exp'): segfault()"
    )
    result = cli_json(save(), "--oracle", oracle, *QUICK, "--sandbox=off", "--jobs=1")
    imports = "".join((tmp_path / "runs").read_text().split())
    assert (operators(result), result["status"]) == (["Sigmoid", "Exp"], "minimal")
    # The user's own run, and the control that teaches. At the end, the bundle's script, which confirms.
    assert (len(imports), imports[:3], imports.count("1")) == (result["oracle_calls"], "110", 3)


def test_the_imports_at_the_top_of_a_script_need_no_run_to_teach_them(tmp_path, installed, monkeypatch):
    installed()
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site-packages'}:{os.getenv('PYTHONPATH', '')}".rstrip(":"))
    own = noting(tmp_path, "int(converter.importer == os.getpid()), int(library.importer == os.getpid())")
    oracle = stand_in(f"{own}if has('Sigmoid'): segfault()")
    Path("convert.py").write_text("import converter, library" + Path("convert.py").read_text())
    cli(save(), "--oracle", oracle, *QUICK, "--sandbox=off", "--jobs=1")
    runs = (tmp_path / "runs").read_text().splitlines()
    assert (runs[:2], runs.count("1 1"), set(runs)) == (["1 1", "0 1"], 2, {"1 1", "0 1"})


@pytest.mark.parametrize(
    "first_lines",
    ["#!{python}", "#!/usr/bin/env {name}", "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''"],
    ids=["pip", "env", "pip with a long path"],
)
def test_a_console_script_gets_warm_and_so_does_the_check_of_what_it_writes(
    tmp_path, installed, monkeypatch, first_lines
):
    body = installed() + "import converter\n" + noting(tmp_path, "int(converter.importer == os.getpid())")
    stand_in(body + "open(sys.argv[2], 'wb').write(data.replace(b'Neg', b'Abs'))", "shrink")
    lines = first_lines.format(python=sys.executable, name=Path(sys.executable).name)
    Path("shrink").write_text(lines + Path("shrink").read_text())
    Path("shrink").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([os.getcwd(), os.path.dirname(sys.executable), os.environ["PATH"]]))
    oracle = ("--oracle", "shrink {model} {converted}", "--compare")
    result = cli_json(save(chain("Relu", "Neg", "Exp", "Tanh")), *oracle, *QUICK, "--sandbox=off", "--jobs=1")
    imports = (tmp_path / "runs").read_text().split()
    assert (operators(result), result["bundle_fails_alike"]) == (["Neg"], True)
    assert (len(imports), imports.count("1")) == (result["oracle_calls"], 3) and len(imports) > 6


def test_a_bundle_that_fails_at_another_site_confirms_nothing():
    oracle = stand_in(IS_WARM + "if has('Sigmoid'): segfault() if is_warm or has('Exp') else segfault_elsewhere()")
    result = cli_json(save(), "--oracle", oracle, *WARM)
    assert (operators(result), result["bundle_fails_alike"]) == (["Sigmoid", "Exp"], True)


@pytest.mark.parametrize(
    ("package", "behaviour", "said"),
    [
        ("", "if has('Sigmoid') and not is_warm: segfault()", "No warm run gave"),
        ("", "if has('Sigmoid') or (is_warm and has('Exp')): segfault()", "Starting again"),
        ("import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()", "", "No warm run"),
    ],
    ids=["passes warm", "fails warm", "threads"],
)
def test_a_script_that_a_fork_does_not_suit_runs_cold(installed, package, behaviour, said):
    start = installed(package) + "is_warm = 'converter' in sys.modules\nimport converter\n"
    oracle = stand_in(start + (behaviour or "if has('Sigmoid'): segfault()"))
    done = cli(save(chain("Exp", "Neg", "Abs", "Sigmoid")), "--oracle", oracle, *QUICK, "--json")
    result = json.loads(done.stdout)
    assert (operators(result), result["status"], said in done.stderr) == (["Sigmoid"], "minimal", True)


@pytest.mark.parametrize(
    "command", ["python -mtool x", "python -i x.py", "python x.py | cat", "env python x.py", "sh x.py"]
)
def test_only_a_plain_python_command_is_taken_apart(command):
    assert warm_form("python -u -W ignore x.py", [LEARN], str).arguments == ("x.py",)
    assert warm_form(command, [LEARN], str) is None


@pytest.mark.parametrize("changes", [False, True])
def test_an_early_run_of_the_bundle_counts_only_for_the_same_bytes(monkeypatch, changes):
    if changes:
        written = bundle.script_files
        monkeypatch.setattr(bundle, "script_files", lambda *facts: written(*facts) | {"repro.sh": b"exit 0"})
    late, run_job = [], testbed.Testbed.run_job
    monkeypatch.setattr(testbed.Testbed, "run_job", lambda bed, job: late.append(job) or run_job(bed, job))
    result = reduce(save(), stand_in(), output="out", strategy="quick", jobs=2)
    assert (result.details["bundle_fails_alike"], len(late)) == (not changes, int(changes))


ABORTS_AT_THE_END = """
class Session:
    def __del__(self, abort=os.abort, is_broken=has('Sigmoid') != has('Tanh')):
        if is_broken: abort()
if has('Sigmoid', 'Tanh'): sys.exit('error: no table')
session = Session()
"""


def test_a_pass_is_reported_only_if_a_new_process_gives_it():
    result = cli_json(save(), "--oracle", stand_in(ABORTS_AT_THE_END), "--preload", "library")
    rows = [
        (row["verdict"], row.get("failure", "")[:7]) for row in result["what_matters"] if row["change"] == "taken out"
    ]
    assert rows == [("another failure", "SIGABRT")] * 2 and not Path("model.repro/passing.onnx").exists()


def test_a_node_that_only_a_fork_needs_goes():
    oracle = stand_in(IS_WARM + "if has('Sigmoid') and (has('Exp') or not is_warm): segfault()")
    result = cli_json(save(), "--oracle", oracle, "--preload", "library")
    assert (operators(result), result["status"]) == (["Sigmoid"], "minimal")


def test_a_night_takes_no_pass_from_a_fork():
    save(chain("Tanh"), "zoo/net.onnx")
    night = cli_json("nightly", "zoo", "--oracle", stand_in(ABORTS_AT_THE_END), *WARM, exits=1)
    assert [model["result"] for model in night["models"]] == ["fail"]
