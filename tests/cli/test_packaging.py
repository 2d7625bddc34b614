"""It runs when installed outside the checkout."""

import ast
import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from models import ROOT, op_types, save
from running import program, stand_in

DRIVERS = sorted(ROOT.glob("bisect_onnx/presets/*/run_*.py")) + [
    ROOT / "bisect_onnx" / name
    for name in ("presets/shared/driving.py", "model/running/compare_outputs.py", "oracles/check_converted.py")
]


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture
def project():
    shutil.copytree(ROOT / "bisect_onnx", "project/bisect_onnx", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    return Path("project").absolute()


def assert_reduces_when_installed(requirement, project):
    """The new environment borrows our dependencies. It does not see the checkout, whose `.pth` file it never reads."""
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--quiet", "--no-deps", requirement)
    [packages] = Path("env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(project)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run("env/bin/onnx-bisect", save(), "--oracle", stand_in(), env=environment)
    assert op_types("model.repro/minimal.onnx") == ["Sigmoid"]


def test_a_wheel_built_from_the_source_distribution(project):
    files = {path.relative_to(project).as_posix() for path in (project / "bisect_onnx").rglob("*.*")}
    run(sys.executable, "-m", "build", "--outdir", "dist", project, stdout=subprocess.DEVNULL)
    [wheel] = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == files
    assert_reduces_when_installed(wheel, project)


def test_a_git_url(project):
    git = (program("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-gpg-sign", "--message=all"]):
        run(*git, *arguments)
    assert_reduces_when_installed(f"git+{project.as_uri()}", project)


@pytest.mark.parametrize("driver", DRIVERS, ids=lambda path: path.name)
def test_a_driver_is_standalone_and_parses_as_python_38(driver):
    tree = ast.parse(driver.read_text(), feature_version=(3, 8))
    assert "bisect_onnx" not in driver.read_text()
    assert not any(node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
