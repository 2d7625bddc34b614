"""No failure is reported that we caused: the first run is the user's own, and the bundle is run as its reader will."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated import build
from models import chain, op_types, save
from PIL import Image
from running import cli, run_repro, stand_in, unzip

from bisect_onnx import Error, check, reduce
from bisect_onnx.output.reports.excerpts import log_end

QUICK = {"strategy": "quick", "output": "model.repro"}


def with_data(name, location):
    Path("my models", location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        build(["convolution", "activation"]),
        f"my models/{name}",
        save_as_external_data=True,
        location=location,
        size_threshold=64,
    )
    return Path("my models", name)


@pytest.mark.parametrize("options", [{}, {"preload": ["json"]}], ids=["cold", "warm"])
def test_the_first_run_has_the_users_bytes_under_their_names(options, tmp_path):
    model, seen = with_data("it's $ours.onnx", "parts/w.bin"), tmp_path / "seen"
    oracle = stand_in(f"""
        folder, name = os.path.split(sys.argv[1])
        if not os.path.exists({str(seen)!r}):
            open({str(seen)!r}, 'wb').write(name.encode() + data + open(folder + '/parts/w.bin', 'rb').read())
        if has('Clip'): sys.exit(f'error: {{name}} has a Clip')
    """).replace(" -S ", " ")
    result = reduce(model, oracle, sandbox="off", **QUICK, **options)
    assert seen.read_bytes() == model.name.encode() + model.read_bytes() + Path("my models/parts/w.bin").read_bytes()
    assert (op_types(result.model), result.details["bundle_fails_alike"]) == (["Clip"], True)


def test_what_only_our_copy_fails_with_is_no_failure():
    oracle = stand_in("sys.exit(has('Clip') and not os.path.exists(os.path.dirname(sys.argv[1]) + '/w.bin'))")
    assert not check(with_data("m.onnx", "w.bin"), oracle).fails


def test_if_our_copy_ends_otherwise_that_is_our_fault():
    with pytest.raises(Error, match="our fault"):
        reduce(
            save(name="net.onnx"), stand_in("if sys.argv[1].endswith('net.onnx'): segfault()") + " && test 1", **QUICK
        )
    assert not Path("model.repro").exists()


def test_a_bundle_that_does_not_fail_by_its_own_script_is_not_ready():
    Path("marker").mkdir()  # no file is read from it, so the bundle does not know that it needs this folder
    done = cli(save(), "--oracle", "if test -d marker && grep -aq Sigmoid {model}; then exit 1; fi", "--strategy=quick")
    result = json.loads(Path("model.repro/result.json").read_text())
    assert (result["status"], result["advice"], result["bundle_fails_alike"]) == ("minimal", "unfinished", False)
    assert "not ready" in done.stdout and "Paste" not in done.stdout


@pytest.mark.parametrize("model", ["sys.argv[1]", "'nets/falcon.onnx'"], ids=["with a placeholder", "unchanged"])
def test_on_request_the_bundle_takes_the_script_along_with_made_up_data(model, monkeypatch):
    Path("calibration").mkdir()
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8))
    photo.save("calibration/0.png")
    Path("dataset.txt").write_text("calibration/0.png")
    Path("acme_convert.py").write_text(f"""import sys
assert open(open('dataset.txt').read(), 'rb').read(4) == b'\\x89PNG'
if b'Sigmoid' in open({model}, 'rb').read(): sys.exit('error: bad Sigmoid')""")
    oracle = "python3 -S acme_convert.py" + " {model}" * ("argv" in model)
    result = reduce(save(chain(), "nets/falcon.onnx"), oracle, include_script=True, **QUICK)
    assert result.details["bundle_fails_alike"]
    assert "not standalone" not in Path("model.repro/report.md").read_text()
    with (
        zipfile.ZipFile("model.repro/repro.zip") as bundle,
        Image.open(bundle.open("project/calibration/0.png")) as image,
    ):
        assert image.size == photo.size and image.tobytes() != photo.tobytes()
    folder = unzip(target="../elsewhere")
    monkeypatch.chdir(folder)
    assert "bad Sigmoid" in run_repro(folder).stderr


def test_the_end_of_a_log_has_a_traceback_once():
    traceback = "Traceback:\n  File a\n  File b\nValueError: bad\n"
    assert log_end(f"loading\n{traceback}again:\n{traceback}") == ["loading", "again:", *traceback.splitlines()]
