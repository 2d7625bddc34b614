"""`--cluster`, on a real Dask scheduler and real workers."""

import json
import os
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import FIXTURES, chain, parse, save
from running import cli, cli_json, on_path, operators, program, stand_in, start, wait_until
from servers import dask_cluster, free_port, kill_family

from bisect_onnx.runners.cluster.runner import ClusterRunner
from bisect_onnx.runners.job import Cancel, File, Job, Limits
from bisect_onnx.runners.runner import Demand, Located

pytestmark = pytest.mark.slow
QUICK = ("--strategy", "quick")
CONVERTER = "if has('Sigmoid'): segfault()\nif has('Tanh', 'Abs'): sys.exit('error: no Tanh')"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cluster").mkdir()
    return tmp_path / "cluster"


def groups(summary):
    return sorted((f["id"], f["models"], f["minimal"]["operators"]) for f in summary["failures"])


def test_a_night_gives_the_same_groups_although_a_worker_is_killed(folder):
    for number, names in enumerate([("Neg", "Sigmoid"), ("Relu",), ("Abs", "Exp", "Tanh"), ("Tanh",)] * 4):
        save(chain(*names, *["Floor"] * (number // 4)), f"zoo/{number}.onnx")
    # On the worker that is to die, a run never ends.
    oracle = stand_in(f"if 'DOOMED' in os.environ: os.mkdir(os.environ['DOOMED']); time.sleep(600)\n{CONVERTER}")
    arguments = "nightly", "zoo", "--oracle", oracle, *QUICK, "--sandbox=off", "--jobs=3"
    here = cli_json(*arguments, "-o", "here", exits=1)
    with dask_cluster(folder, [{}, {}, {"DOOMED": str(folder / "stuck")}]) as (address, workers):
        with start(*arguments, "-o", "there", "--cluster", address) as process:
            wait_until((folder / "stuck").exists)
            kill_family(workers[2].pid)
            said = process.communicate()[0].decode()
        assert not os.listdir(folder / "worker-0") + os.listdir(folder / "worker-1")
    there = json.loads(Path("there/summary.json").read_text())
    assert "was lost" in said
    assert (groups(there), there["judged"], len(groups(here))) == (groups(here), 16, 2)


def test_a_jobs_files_keep_their_names(folder):
    Path("mine").write_text("weights")
    files = {'it\'s "a"/m.onnx': File(b"model "), "data/a b": File(Path("mine").absolute(), borrowed=True)}
    with dask_cluster(folder, [{}]) as (address, _), closing(ClusterRunner(address, "network", print)) as runner:
        runner.admit(Demand(partial(Located, "", {}), {}))
        assert runner.run(Job(("cat", *files), files, Limits(60, 1 << 30)), Cancel()).log == "model weights"
        assert runner.isolation.missing == ["no network"]
    assert Path("mine").read_text() == "weights"


def test_a_reduction_is_warm_and_confined_and_sends_each_weight_once(folder, tmp_path):
    layers = " ".join(f"x{n + 1} = {'Div' if n in (2, 9) else 'Add'}(x{n}, w{n})" for n in range(12))
    model, rng = parse(f"g (float[512,512] x0) => (float[512,512] x12) {{ {layers} }}"), np.random.default_rng(0)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(rng.random((512, 512), "f") + 1, f"w{n}") for n in range(12)
    )
    oracle = stand_in(f"""
        assert not os.path.exists('private.txt')
        try: open({str(tmp_path / "elsewhere")!r}, 'w')
        except OSError: pass
        if data.count(b'"\\x03Div') == 2: segfault()
    """)
    Path("private.txt").touch()
    # Each worker notes the size of what it is sent.
    (folder / "note.py").write_text(
        "from bisect_onnx.runners.cluster import agent as w\n"
        "def receive(name, chunks, usual=w.receive):\n"
        f"    with open({str(folder / 'sent')!r}, 'a') as f: f.writelines(c[0] + '\\n' for c in chunks)\n"
        "    usual(name, chunks)\n"
        "def dask_setup(worker): w.receive = receive\n"
    )
    with dask_cluster(folder, [{"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(folder / "note.py")])}]) as (address, _):
        result = cli_json(save(model), "--oracle", oracle, *QUICK, "--preload=json", "--cluster", address)
    sent = (folder / "sent").read_text().split()
    assert (operators(result), all(result["sandbox"].values())) == (["Div", "Div"], True)
    assert len(sent) == len(set(sent)) >= 12
    assert '"warm": true' in Path("model.repro/.state/observations.jsonl").read_text()
    assert "a Dask cluster" in Path("model.repro/report.md").read_text()
    assert not (tmp_path / "elsewhere").exists()


def test_a_worker_with_another_build_is_refused(folder, monkeypatch):
    on_path(monkeypatch, "converter", "if b'Sigmoid' in open(sys.argv[1], 'rb').read(): os.abort()")
    (folder / "converter").write_text("#!/bin/sh\nexit 1")
    (folder / "converter").chmod(0o755)
    with dask_cluster(folder, [{}, {"PATH": f"{folder}:{os.environ['PATH']}"}]) as (address, _):
        arguments = save(), "--oracle", "converter {model}", *QUICK, "--cluster", address
        done = cli(*arguments)
        assert ("(Sigmoid)" in done.stdout, done.stderr.count("another build of the converter")) == (True, 1)
        Path("converter").write_text("#!/bin/sh\nexit 2")
        Path("converter").chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
        assert "has no usable worker" in cli(*arguments, exits=4).stderr


def test_tls_with_the_variables_that_the_manual_names(folder, monkeypatch):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(certificate))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT", str(certificate))
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY", str(key))
    with dask_cluster(folder, [{}], ["--protocol", "tls"]) as (address, _):
        assert address.startswith("tls://")
        assert operators(cli_json(save(), "--oracle", stand_in(), *QUICK, "--cluster", address)) == ["Sigmoid"]


def test_a_scheduler_that_is_not_there():
    done = cli(save(), "--oracle", stand_in(), "--cluster", f"tcp://127.0.0.1:{free_port()}", exits=4)
    assert "cannot be reached" in done.stderr


@pytest.mark.converter
def test_presets_on_workers(folder):
    arguments = FIXTURES / "pnnx_segfault.onnx", "--oracle", "pnnx@20261020"
    here = cli_json(*arguments, "-o", "here")
    with dask_cluster(folder, [{}, {}]) as (address, _):
        there = cli_json(*arguments, "-o", "there", "--cluster", address)
        assert cli_json("nightly", save(), "--oracle", "onnxruntime", "--compare", "--cluster", address)["judged"] == 1
    assert (there["nodes"], there["signature"]) == (here["nodes"], here["signature"])
