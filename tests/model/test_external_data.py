"""External data keeps the relation to its model's name that the original has."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import op_types, parse
from onnx import numpy_helper
from running import cli, run_repro, unzip

from bisect_onnx import atomic, reduce
from bisect_onnx.model.files import render as rendering
from bisect_onnx.model.files.load import load, own_files
from bisect_onnx.model.files.pack import Pack
from bisect_onnx.model.files.render import StagingFolder, identity, render, shared_pack
from bisect_onnx.model.model import Model, copy_of
from bisect_onnx.model.samples.controls import control_candidates
from bisect_onnx.model.tensors import weights
from bisect_onnx.oracles.command import CommandOracle
from bisect_onnx.output.bundle.script import script_files
from bisect_onnx.output.folder.repro_folder import OutputFolder
from bisect_onnx.scrub import Scrubber
from bisect_onnx.testbed.settings import Settings

# It fails on a Mul whose data is in <model>.data, and is called that in the model.
PAIRED = """grep -aq Mul "$1" && grep -aqF "$(basename "$1").data" "$1" && [ -s "$1.data" ] || exit 0
echo 'error: cannot multiply'; exit 3"""


def saved(location="zebra.onnx.data", name="zebra.onnx"):
    model = parse("g (float[1100] x) => (float[1100] y) { a = Add(x, u) b = Mul(a, v) y = Sub(b, w) }")
    values = np.random.default_rng(5).random((3, 1100), np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, values, "uvw"))
    Path(location).parent.mkdir(exist_ok=True)
    onnx.save(model, name, save_as_external_data=True, location=location)
    return Path(name)


def loaded(path):
    Path("store").mkdir(exist_ok=True)
    return load(path, Path("store"))


def with_weight(model, index, value):
    proto = copy_of(model.proto)
    weights.write(proto.graph.initializer[index], np.full(1100, value, np.float32), model.store, 0)
    return Model(proto, {"x": np.ones(1100, np.float32)}, model.store, paired=model.paired)


def values_in(path):
    return [numpy_helper.to_array(tensor).tobytes() for tensor in onnx.load(path).graph.initializer]


def values_of(model):
    return [weights.read(tensor).tobytes() for tensor in model.proto.graph.initializer]


def locations(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


@pytest.mark.parametrize("location", ["zebra.onnx.data", "./zebra.onnx.data", "model.onnx.data", "parts/zebra.bin"])
def test_candidates_and_controls_have_the_originals_layout(location):
    model, stage = loaded(saved(location)), StagingFolder(Path("stage"))
    assert own_files(model) == {name: Path(name).resolve() for name in ("zebra.onnx", os.path.normpath(location))}
    for candidate in (render(model), *control_candidates(model)):
        path = stage.put(candidate)
        [name] = locations(path)
        assert name == "model.onnx.data" if "zebra.onnx" in location else name.startswith("weights-")
        assert set(os.listdir(path.parent)) == {"model.onnx", name}
        onnx.checker.check_model(path)


def test_a_copy_of_the_data_under_the_models_name_counts():
    path = saved("other.bin")
    Path("zebra.onnx.data").write_bytes(b"of another model")
    assert not loaded(path).paired
    shutil.copy("other.bin", "zebra.onnx.data")
    assert loaded(path).paired


def test_other_weights_make_another_candidate():
    model = loaded(saved())
    first, second = (render(with_weight(model, 1, value)) for value in (2, 3))
    assert (first.data == second.data, first.digest == second.digest) == (True, False)


def test_shared_data_is_written_once(monkeypatch):
    monkeypatch.setattr(rendering, "SHARED_FROM", 10_000)
    model, stage, written = loaded(saved()), StagingFolder(Path("stage")), []
    chunks = weights.Reference.chunks
    monkeypatch.setattr(weights.Reference, "chunks", lambda held: written.append(held.digest) or chunks(held))
    for edited in (model, with_weight(model, 0, 2), next(control_candidates(model)).model, with_weight(model, 2, 3)):
        assert values_in(stage.put(render(edited, shared_pack(model)))) == values_of(edited)
    assert [written.count(held.digest) for held in model.held] == [1, 1, 1]


def test_the_folder_has_a_whole_model_after_every_write(monkeypatch):
    original, seen = loaded(saved()), []
    Path("out/.state").mkdir(parents=True)

    def watch(owner, name):
        def watched(*arguments):
            step(*arguments)
            if Path("out/minimal.onnx").exists():
                assert locations("out/minimal.onnx") == {"minimal.onnx.data"}
                seen.append(values_in("out/minimal.onnx"))

        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    for owner, name in ((Pack, "write_rest"), (atomic, "replace_with"), (os, "truncate")):
        watch(owner, name)
    folder, before = OutputFolder(Path("out")), None
    for index, is_new_run in ((2, False), (0, False), (1, True), (1, True)):
        model, folder = with_weight(original, index, 2), OutputFolder(Path("out")) if is_new_run else folder
        folder.save(candidate := render(model))
        assert all(values in (before, values_of(model)) for values in seen)
        assert Path("out/minimal.onnx.data").read_bytes() == b"".join(candidate.packs[0].chunks())
        assert values_of(OutputFolder(Path("out")).saved(original)) == seen[-1] == values_of(model)
        before, seen[:] = values_of(model), []


def test_the_bundle_its_scripts_and_replay_keep_the_layout():
    Path("convert.sh").write_text(PAIRED)
    result = reduce(saved(), "sh convert.sh {model}", output="out")
    assert (op_types(result.model), result.details["left_of_original"]) == (["Mul"], [])
    folder = unzip("out")
    assert locations("out/minimal.onnx") == locations(folder / "minimal.onnx") == {"minimal.onnx.data"}
    assert [path.name for path in folder.rglob("*.*") if b"zebra" in path.read_bytes()] == []
    subprocess.run([sys.executable, folder / "build_model.py"], check=True)
    assert values_in("rebuilt.onnx") == values_in(folder / "minimal.onnx")
    for path in (folder / "minimal.onnx", "rebuilt.onnx"):
        assert subprocess.run(["sh", "convert.sh", path], check=False).returncode == 3
    assert run_repro(folder).returncode == 3
    cli("replay", "out/repro.zip", "--yes", exits=1)


def test_repro_sh_puts_the_data_beside_the_model_that_an_unchanged_script_opens(monkeypatch):
    best = render(with_weight(loaded(path := saved()), 1, 2))
    Path("convert.sh").write_text("cat zebra.onnx.data model.onnx.data")
    recipe = CommandOracle("sh convert.sh", (), path, False, ()).portable(best.model, (), Scrubber())
    data = b"".join(best.packs[0].chunks())
    files = {"minimal.onnx": best.data_as("minimal.onnx"), "minimal.onnx.data": data}
    with atomic.folder_replaced(Path("../repro"), files | script_files(recipe, "error", Settings(), best)):
        monkeypatch.setenv("MODEL_PATH", "zebra.onnx")
    assert subprocess.run(["bash", "../repro/repro.sh"], capture_output=True, check=True).stdout == 2 * data


def test_a_folder_with_weights_bin_is_resumed_in_the_originals_layout():
    """The first release called all external data weights-*.bin, whatever the original's was called."""

    def oracle(path):
        return "Mul" in [node.op_type for node in onnx.load(path).graph.node] and bool(locations(path))

    reduce(saved("other.bin"), oracle, output="out", strategy="quick")
    assert len(list(Path("out").glob("weights-*.bin"))) == 1
    model = loaded(saved())
    assert identity(model) == json.loads(Path("out/.state/run.json").read_text())["model"] != render(model).digest
    assert op_types(OutputFolder(Path("out")).saved(model).proto) == ["Mul"]
    assert op_types(reduce("zebra.onnx", oracle, output="out", strategy="quick").model) == ["Mul"]
    with zipfile.ZipFile("out/repro.zip") as bundle:
        names = [*os.listdir("out"), *bundle.namelist()]
    assert [name for name in names if name.endswith((".bin", ".data"))] == ["minimal.onnx.data"] * 2
