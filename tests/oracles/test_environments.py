"""Which Python a managed environment gets. pip installs from a folder of made-up releases."""

import io
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from running import program

from bisect_onnx.errors import UnusableOracle
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.usefixtures("nothing_installed")
PNNX, OLDER = PRESETS["pnnx"], sys.version_info[1] - 1


@pytest.fixture(autouse=True)
def index(monkeypatch):
    """The only release has a wheel for the Python before ours, and a source archive that tells if it is built."""
    Path("index").mkdir()
    with zipfile.ZipFile(f"index/pnnx-1-cp3{OLDER}-none-any.whl", "w") as wheel:
        wheel.writestr("pnnx-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pnnx\nVersion: 1\n")
        wheel.writestr("pnnx-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: cp3{OLDER}-none-any")
        wheel.writestr("pnnx-1.dist-info/RECORD", "")
    source = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"open({str(Path('built').absolute())!r}, 'w')",
    }
    with tarfile.open("index/pnnx-1.tar.gz", "w:gz") as archive:
        for name, text in source.items():
            entry = tarfile.TarInfo(f"pnnx-1/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    for variable in ("PYENV_ROOT", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.setenv(variable, str(Path("nowhere").absolute()))
    monkeypatch.setattr(environments, "OTHER_MINORS", (OLDER,))


def test_without_that_python_the_error_names_it_and_nothing_is_built(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnusableOracle, match=rf"but for 3\.{OLDER}\.\nPut python3\.{OLDER} on PATH"):
        environments.obtain(PNNX, "1", [], print)
    assert not Path("built").exists()


@pytest.mark.converter
def test_that_python_is_fetched_once_and_found_from_then_on(monkeypatch):
    Path("bin").mkdir()
    Path("bin/micromamba").symlink_to(program("micromamba"))
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    assert environments.obtain(PNNX, "latest", [], print).python_version.startswith(f"3.{OLDER}.")
    Path("bin/micromamba").unlink()
    shutil.rmtree(environments.find(PNNX, "1", []).python.parent.parent)
    assert environments.obtain(PNNX, "1", [], print).python_version.startswith(f"3.{OLDER}.")
    assert not Path("built").exists()


def test_the_newest_release_counts_although_it_needs_another_python():
    with zipfile.ZipFile("index/pnnx-0.9-py3-none-any.whl", "w"):
        Path("index/pnnx-1.tar.gz").unlink()
    assert environments.releases(PNNX) == ["0.9", "1"]
