"""`precision` with its quantizer on another machine, which a real sshd and a real Dask worker stand for."""

import sys

import pytest
from quantizing import STATIC, kept, save
from running import cli_json
from servers import dask_cluster, ssh_server

from benchmarks import lossy_models

pytestmark = pytest.mark.slow


def assert_finds_the_concat(*where):
    result = cli_json(*save(lossy_models.boxes_and_scores()), *STATIC, *where)
    assert (kept(result), result["quantizer_names"]) == (["head_Concat15"], ["head_Concat15"])


def test_on_a_device(tmp_path, monkeypatch):
    (home := tmp_path / "device/home").mkdir(parents=True)
    with ssh_server(home.parent, monkeypatch, {"HOME": home, "TMPDIR": home, "PATH": "/usr/bin:/bin"}):
        assert_finds_the_concat("--remote", "board", "--oracle-python", sys.executable)


def test_on_a_cluster(tmp_path):
    (folder := tmp_path / "cluster").mkdir()
    with dask_cluster(folder, [{}]) as (address, _):
        assert_finds_the_concat("--cluster", address)
