"""The `ncnn` preset, with the real pnnx and wheel. Stand-ins serve for the tools that are in no registry."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import build
from models import parse, save
from PIL import Image
from real import MODELS, checker
from running import cli, cli_json, on_path, operators, run_repro, unzip

from benchmarks import cases
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter
NCNN = ("--oracle", "ncnn@1.0.20260114", "--with", "pnnx==20260112")
COPY = "import shutil\nprint('flag', sys.argv[5])\nfor n in (1, 2): shutil.copy(sys.argv[n], sys.argv[n + 2])"
# It crashes where a Sigmoid meets a bright sample, be that an image or an array. A path ends at its first space.
TABLE = """
    import array
    print(*sys.argv[5:], flush=True)
    def is_bright(path):
        data = open(path, 'rb').read()
        return max(array.array('f', data[128:])) > 5 if path.endswith('.npy') else 'bright' in os.readlink(path)
    if 'Sigmoid' in open(sys.argv[1]).read() and any(is_bright(line.split()[0]) for line in open(sys.argv[3])):
        print('build histogram', flush=True), ctypes.string_at(0)
"""


def image_model():
    model = parse("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { a = Relu(x) b = Neg(a) c = Sigmoid(b) y = Abs(c) }")
    model.graph.node[1].op_type = "Abs"
    return save(model)


def images(count, bright=None):
    Path("images").mkdir()
    names = [f"images/{'bright' if n == bright else 'dark'} {n}.png" for n in range(count)]
    for n, name in enumerate(names):
        Image.new("RGB", (12, 10), (250, 250, 250) if n == bright else (n % 20, 9, 3)).save(name)
    Path("list.txt").write_text("\n".join(names))
    return "-O", "dataset=list.txt", "-O", "mean=[10,10,10]", "-O", "norm=[0.1,0.1,0.1]"


def test_wrong_values_end_at_the_uneven_pad_and_its_convolution():
    model = cases.model_path({"model": "pnnx_asymmetric_pad_conv/host.onnx"}, MODELS)
    cli("check", model.with_name("control.onnx"), *NCNN, "--compare")
    assert operators(cli_json(model, *NCNN, "--compare", "-o", "model.repro")) == ["Pad", "Conv"]
    python = environments.find(PRESETS["ncnn"], "1.0.20260114", ["pnnx==20260112"]).python
    assert run_repro(unzip(), python=python).returncode == 1
    cli("replay", "model.repro", *NCNN[:3], "pnnx==20260526", exits=0)


@pytest.mark.parametrize(("ncnn", "pnnx"), [("1.0.20260114", "20260112"), ("1.0.20261020", "20261020")])
def test_a_batch_agrees_with_onnxruntime_whether_the_release_has_batches_or_not(ncnn, pnnx):
    body = "<float[2,3,1,1] w = {1,2,3,4,5,6}> { y = Conv(x, w) }"
    np.save("three.npy", np.random.default_rng(0).uniform(-1, 1, (3, 3, 8, 8)).astype(np.float32))
    with checker(f"ncnn@{ncnn}", [f"pnnx=={pnnx}"], compare=True) as check:
        for batch, inputs in ((1, None), (3, None), ("n", Path("three.npy"))):
            model = save(parse(f"g (float[{batch},3,8,8] x) => (float[{batch},2,8,8] y) {body}"))
            assert check(model, inputs=inputs)[0] is None


def test_the_list_shrinks_first_and_its_samples_go_with_each_cut(monkeypatch):
    on_path(monkeypatch, "ncnnoptimize", COPY)
    on_path(monkeypatch, "ncnn2table", TABLE)
    done = cli(image_model(), *NCNN, *images(200, bright=137), "-Omethod=aciq", "-Othreads=24", "-Ofp16=1")
    result = json.loads(Path("model.repro/result.json").read_text())
    assert "needs 1 of the 200 calibration samples" in done.stderr
    assert (operators(result), result["signature"]["stage"]) == (["Sigmoid"], "ncnn2table")
    assert "method=aciq thread=24" in (unzip() / "log.txt").read_text()
    assert "flag 65536" in Path("unpacked/log.txt").read_text()
    assert "ncnn 1.0.20260114 with pnnx 20260112" in Path("model.repro/report.md").read_text()
    shutil.rmtree("images")
    cli("replay", "model.repro/repro.zip", exits=1)


def test_a_failure_that_needs_two_samples_keeps_both_through_the_cuts(monkeypatch):
    on_path(monkeypatch, "ncnnoptimize", COPY)
    on_path(
        monkeypatch,
        "ncnn2table",
        """
        import array
        peaks = {round(max(array.array('f', open(p[:-1], 'rb').read()[128:]))) for p in open(sys.argv[3])}
        if 'Sigmoid' in open(sys.argv[1]).read() and {3, 7} <= peaks: ctypes.string_at(0)
        """,
    )
    for n in range(10):
        np.save(f"{n}.npy", np.full((3, 8, 8), n, np.float32))
    Path("list.txt").write_text("".join(f"{n}.npy\n" for n in range(10)))
    done = cli(image_model(), *NCNN, "-Odataset=list.txt")
    assert ("needs 2 of the 10" in done.stderr, "-> 1 node" in done.stdout) == (True, True)
    assert sorted(np.load(path).max() for path in Path("model.repro/inputs").glob("*.npy")) == [3, 7]
    cli("replay", "model.repro/repro.zip", exits=1)


def test_a_bad_calibration_file_is_named(monkeypatch):
    on_path(monkeypatch, "ncnnoptimize", COPY)
    on_path(monkeypatch, "ncnn2table", "for p in open(sys.argv[3]): os.path.getsize(p[:-1]) or ctypes.string_at(0)")
    options = images(30)
    Path("images/dark 17.png").write_bytes(b"")
    assert "dark 17.png" in cli(image_model(), *NCNN, *options, exits=4).stderr


def test_the_same_crash_in_another_stage_is_another_failure(monkeypatch):
    on_path(monkeypatch, "ncnnoptimize", f"{COPY}\nif 'UnaryOp' not in open(sys.argv[1]).read(): os.abort()")
    on_path(monkeypatch, "ncnn2table", "if 'Sigmoid' in open(sys.argv[1]).read(): os.abort()")
    assert sorted(operators(cli_json(image_model(), *NCNN, "-Omethod=kl", "--strategy=quick"))) == ["Abs", "Sigmoid"]


@pytest.mark.skipif(not shutil.which("ncnn2table"), reason="ncnn2table is in no registry, nor on PATH")
@pytest.mark.parametrize("method", ["kl", "aciq"])
def test_the_real_tools_take_arrays_and_images(method):
    cli("check", save(build(["convolution", "residual"])), *NCNN, f"-Omethod={method}", "--compare")
    model = parse("g (float[1,3,8,8] x) => (float[1,2,8,8] y) <float[2,3,1,1] w = {1,2,3,4,5,6}> { y = Conv(x, w) }")
    cli("check", save(model), *NCNN, *images(5), f"-Omethod={method}", "-Othreads=2")
