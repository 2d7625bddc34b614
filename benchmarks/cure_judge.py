"""Whether a changed model is a cure: it equals the original, and the converter, run by hand, takes it and agrees."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import psutil

from bisect_onnx.oracles import environments, installed
from bisect_onnx.presets import PRESETS

from . import cases, nan_guard

BY_HAND = cases.HERE.parent / "tests/support/by_hand.py"
HALF_SHARE, HALF_FLOOR, FLOOR, SHARE = 3e-2, 1e-3, 1e-5, 2e-3
SIDES, INTEGERS = (32, 256, 512), (None, 16000)  # tried in turn for dynamic sizes, and for integer scalars
HALF_PRECISION, NEED_SHAPES = ("rknn-build",), ("rknn-build", "tvm", "onnx2tf")
NO_RESULTS = ("tensorrt", "onnxruntime-quantize")  # the first needs a GPU, and the second changes them on purpose
HANG_SECONDS = 1800
RESULTS_DIFFER = "the converted model's results differ"
FUNCTIONS = {"pnnx": "ncnn", "rknn-build": "rknn", "nnpack": "onnxruntime"}  # in by_hand.py, where not of its name


def inputs_of(path):
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    return {value.name: value.type.tensor_type for value in graph.input if value.name not in constants}


def made_up(inputs, side, integer):
    """With another seed and distribution than `workaround` has seen."""
    rng, feeds = np.random.default_rng(7), {}
    for name, kind in inputs.items():
        sizes = [dim.dim_value for dim in kind.shape.dim]
        batch = 0 if sizes[:1] and sizes[0] <= 1 else 1
        shape = [size if size > 0 else 1 if axis == batch else side for axis, size in enumerate(sizes)]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        data = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feeds[name] = np.asarray(integer if integer and not shape and dtype.kind == "i" else data, dtype)
    return feeds


def sample_for(original, inputs):
    """The first that the original runs on, and its results."""
    for feeds in (made_up(inputs, side, integer) for integer in INTEGERS for side in SIDES):
        try:
            return feeds, reference(original, feeds)
        except Exception as error:
            problem = error
    raise problem


def unseen_sample(original, folder):
    feeds = {name: np.load(folder / f"input_{index}.npy") for index, name in enumerate(inputs_of(original))}
    return feeds, reference(original, feeds)


def reference(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    session = onnxruntime.InferenceSession(path, options)
    halves = [value.name for value in session.get_inputs() if value.type == "tensor(float16)"]
    return session.run(None, feeds | {name: feeds[name].astype(np.float16) for name in halves})


def agree(expected, actual, share):
    def is_close(want, got):
        is_half = share == HALF_SHARE or want.dtype == np.float16
        allowed = HALF_FLOOR + HALF_SHARE * np.abs(want).max() if is_half else FLOOR + share * np.abs(want).max()
        return want.size == got.size and np.abs(want.ravel().astype(float) - got.ravel()).max() <= allowed

    return len(actual) >= len(expected) and all(map(is_close, expected, actual))


def interpreter(case, models):
    name, _, version = case["oracle"].partition("@")
    if name not in PRESETS:
        return cases.environment(case, models) / "python"
    if name != "pnnx":
        found = environments.existing(PRESETS[name])
        return next(c.python for c in found if version in (c.version.partition("+")[0], "latest"))
    pythons = (found.python for found in environments.existing(PRESETS["ncnn"]))
    return next(python for python in pythons if version in (installed.probe(python, "pnnx")[0].version, "latest"))


def works(case, models, changed):
    return objection(case, models, changed) is None


def objection(case, models, changed):
    """Why `changed` is no cure, or None if it is one."""
    original, name = cases.model_path(case, models), case["oracle"].partition("@")[0]
    unseen = unseen_sample(original, models / case["unseen"]) if "unseen" in case else None
    try:
        feeds, expected = unseen or sample_for(original, inputs_of(changed))
        feeds = {key: feeds[key] for key in inputs_of(changed)}
        results = reference(changed, feeds)
    except Exception as error:
        return f"it does not run in onnxruntime on the original's inputs: {error}"
    if not agree(expected, results, 1e-4):
        return "its results differ in onnxruntime"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for file in (changed, *changed.parent.glob("*.data"), *changed.parent.glob("weights-*.bin")):
            shutil.copy(file, folder)
        model, (script, _, tool) = folder / changed.name, case.get("by_hand", "").partition(" ")
        # That script compares the results itself. by_hand.py, for cases with a known cure, runs rknn's simulator too.
        if script == "run_reported.py" and "cure" not in case:
            if "inputs" in case:
                shutil.copy(models / case["inputs"], model.with_suffix(".npy"))
            command = shlex.join(map(str, [interpreter(case, models), cases.HERE / script, tool, model]))
        elif name in PRESETS:
            python = interpreter(case, models)
            found = conversion_objection(case, python, model, feeds, expected)
            return guard_objection(case, python, original, model) if case.get("guards_nan") and not found else found
        else:
            command = cases.oracle_arguments(case, models, ())[1].replace("{model}", shlex.quote(str(model)))
        return None if succeeds(["sh", "-c", command], folder) else "the converter fails"


def conversion_objection(case, python, model, feeds, expected):
    preset = case["oracle"].partition("@")[0]
    actual, log = by_hand(preset, python, model, feeds)
    if actual is None:
        return "the converter fails: " + log.strip().rpartition("\n")[2]
    if "expect" in case and re.search(case["expect"], log, re.MULTILINE):
        return f"the converter still says: {case['expect']}"
    share = HALF_SHARE if preset in HALF_PRECISION else 1e-4 if preset == "onnxruntime" else SHARE
    return None if preset in NO_RESULTS or agree(expected, actual, share) else RESULTS_DIFFER


def guard_objection(case, python, original, changed):
    """No sample of the whole model shows the guard at work, so it is converted alone too."""
    if not (found := nan_guard.cut_out(original, changed)):
        return "the guard against NaN is gone"
    old, new, feeds = found
    (folder := changed.parent / "guard").mkdir()
    onnx.save(new, folder / "guard.onnx")
    [expected] = reference(old.SerializeToString(), feeds)
    actual, _ = by_hand(case["oracle"].partition("@")[0], python, folder / "guard.onnx", feeds)
    if not actual:
        return "the guard against NaN does not convert alone"
    is_same = actual[0].size == expected.size and np.allclose(actual[0].ravel(), expected.ravel(), SHARE, FLOOR)
    return None if is_same else "the converted guard lets NaN through, or changes other values"


def by_hand(preset, python, model, feeds):
    """The converted model's results, or None after any failure, and the converter's log."""
    folder = model.parent
    for index, data in enumerate(feeds.values()):
        np.save(folder / f"x{index}.npy", data)
    if preset in NEED_SHAPES and any(dim.dim_value <= 0 for k in inputs_of(model).values() for dim in k.shape.dim):
        (folder / "dynamic").touch()
    has_ended = succeeds([python, BY_HAND, FUNCTIONS.get(preset, preset.replace("-", "_")), model], folder)
    log = (folder / "log").read_text(errors="replace") if (folder / "log").exists() else ""
    if not has_ended or (folder / "status").read_text() != "0":
        return None, log
    return [np.load(folder / f"y{index}.npy") for index in range(len(list(folder.glob("y*.npy"))))], log


def succeeds(command, folder):
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        return process.wait(HANG_SECONDS) == 0
    except psutil.TimeoutExpired:
        for member in (*process.children(recursive=True), process):
            with suppress(psutil.Error):
                member.kill()
        return False
