"""`replay`, also of bundles that are not what they should be."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from models import FIXTURES, save
from running import PROGRAM, cli, cli_json, stand_in, unzip

from bisect_onnx import reduce
from bisect_onnx.output.bundle import unpack

TOUCH = "touch {}/ran; true {{model}}"


@pytest.fixture
def bundle():
    """Makes a bundle, with other entries and another oracle if it is given any."""
    reduce(save(), stand_in(), output="model.repro", strategy="quick")

    def changed(entries=(), **oracle):
        with zipfile.ZipFile("model.repro/repro.zip") as source:
            files = {name: source.read(name) for name in source.namelist()}
        manifest = json.loads(files["repro.json"])
        manifest["oracle"] |= oracle
        with zipfile.ZipFile("changed.zip", "w", zipfile.ZIP_DEFLATED) as target:
            for name, data in (files | {"repro.json": json.dumps(manifest)} | dict(entries)).items():
                target.writestr(name, data)
        return "changed.zip"

    return changed


def test_a_folder_a_zip_and_an_unpacked_zip(bundle):
    for source in ("model.repro", "model.repro/repro.zip", unzip()):
        assert cli_json("replay", source, "--yes", exits=1)["verdict"] == "same failure"


def test_only_the_output_folder_remembers_the_users_interpreter(bundle):
    assert sys.executable in cli("replay", "model.repro", exits=125).stderr
    assert sys.executable not in cli("replay", "model.repro/repro.zip", exits=125).stderr


@pytest.mark.parametrize(("body", "code"), [("pass", 0), ("segfault()", 1), ("os.abort()", 125)])
def test_another_oracle_needs_no_consent(bundle, body, code):
    cli("replay", "model.repro", "--oracle", stand_in(body, "newer.py"), exits=code)


def test_a_command_runs_only_with_consent(bundle):
    arguments = ("replay", bundle(command=TOUCH.format(Path.cwd())), "--sandbox", "off")
    assert "run this command: touch" in cli(*arguments, exits=125).stderr
    for answer, code in ((b"\n", 125), (b"y\n", 0)):
        assert not Path("ran").exists()
        keyboard, terminal = os.openpty()
        os.write(keyboard, answer)
        assert subprocess.run([*PROGRAM, *arguments], stdin=terminal, capture_output=True).returncode == code
    assert Path("ran").exists()


@pytest.mark.usefixtures("nothing_installed")
@pytest.mark.parametrize(
    ("oracle", "wish"),
    [
        ({"with": ["some-package"]}, "install and run these packages: rknn-toolkit2 2.5.0, some-package"),
        ({"options": {"custom_string": "x"}}, "give the converter these options"),
    ],
)
def test_packages_and_unusual_options_need_consent(bundle, tmp_path, oracle, wish):
    assert wish in cli("replay", bundle(preset="rknn-build", version="2.5.0", **oracle), exits=125).stderr
    assert not (tmp_path / "cache").exists()


def test_the_bundles_own_scripts_are_never_run(bundle):
    script = f"open({str(Path.cwd() / 'ran')!r}, 'w')"
    entries = dict.fromkeys(["run_onnxruntime.py", "numpy.py", "inputs/numpy.py", "repro.sh"], script)
    cli("replay", bundle(entries, preset="onnxruntime", command=None), "--sandbox", "off")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"../escaped": "x"}, "leads outside"),
        ({"weights-0123456789abcdef.bin": unpack.FREE_BYTES + (32 << 20)}, "far more than its own size"),
        ({"repro.json": "[]"}, "damaged"),
        ({"repro.json": '{"format": 3}'}, "newer onnx-bisect"),
        ({"minimal.onnx": ""}, "is empty"),
    ],
)
def test_a_bad_bundle_is_refused(bundle, tmp_path, entries, cause):
    entries = {name: bytes(data) if isinstance(data, int) else data for name, data in entries.items()}
    assert cause in cli("replay", bundle(entries), "--yes", exits=2).stderr
    assert not list(tmp_path.rglob("escaped"))


def test_a_link_in_a_folder_is_not_followed(bundle):
    model = unzip() / "minimal.onnx"
    model.unlink()
    model.symlink_to(Path("model.onnx").absolute())
    assert "not a plain file" in cli("replay", "unpacked", "--yes", exits=2).stderr


def test_a_link_in_an_output_folder_is_not_followed(bundle):
    private = Path("model.repro/.state/repro.json")
    private.symlink_to(private.rename("elsewhere.json").absolute())
    assert "not a plain file" in cli("replay", "model.repro", "--yes", exits=2).stderr


def test_a_bundle_of_format_1_opens():
    """This text stands for what users have stored, so it never changes."""
    save(name="stored/minimal.onnx")
    Path("stored/repro.json").write_text("""{"format": 1,
        "signature": {"id": "0", "kind": "error", "ending": "exit 3", "message": "error: #", "site": [], "build": ""},
        "settings": {"match": "site", "expect": null, "compare": false, "rtol": null, "atol": null, "timeout": null,
                     "memory_limit": null},
        "oracle": {"preset": null, "version": null, "with": [], "options": {},
                   "command": "echo error: {model}; exit 3"}}""")
    cli("replay", "stored", "--yes", exits=1)


def test_what_is_no_bundle():
    assert "not a readable zip" in cli("replay", FIXTURES / "pnnx_segfault.onnx", exits=2).stderr
    assert "not a repro" in cli("replay", FIXTURES, exits=2).stderr
    assert "cannot be read" in cli("replay", "absent.zip", exits=2).stderr
