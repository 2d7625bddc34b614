import os
import tempfile
import time

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
pytest.register_assert_rewrite("guests", "models", "running")


def pytest_configure(config):
    config.addinivalue_line("markers", "arm: runs Arm code under qemu, in guests that are built on first use")
    config.addinivalue_line("markers", "slow_arm: takes minutes in a guest, and runs only when -m names arm")


def pytest_collection_modifyitems(config, items):
    if "arm" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow_arm")])
        items[:] = [item for item in items if not item.get_closest_marker("slow_arm")]


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test works in an empty folder, and has its own for scratch files."""
    for name in ("work", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.fixture(autouse=True)
def kinds_folder(tmp_path, monkeypatch):
    """No test uses what `workaround` has learnt of a converter in another."""
    monkeypatch.setenv("ONNX_BISECT_KINDS", str(tmp_path / "kinds"))
    return tmp_path / "kinds"


@pytest.fixture
def nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def clock(monkeypatch):
    """Lets scripted runs take time without anyone waiting."""
    from scripted import Clock

    monkeypatch.setattr(time, "monotonic", clock := Clock())
    return clock
