"""Each converter as its own manual calls it. Nothing here comes from the presets, whose verdicts it is to check.

Usage: python by_hand.py CONVERTER MODEL ...

It runs in the converter's interpreter. Beside each model are the samples, x0.npy and so on, and `dynamic` if the user
would give their shapes. It writes y0.npy and so on there, and `status`.
"""

import ctypes
import glob
import importlib
import importlib.util
import math
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path


def pnnx(model, *flags):
    binary = Path(importlib.util.find_spec("pnnx").submodule_search_locations[0], "pnnx")
    shapes = [f"inputshape={Path('dynamic').read_text()}"] if Path("dynamic").exists() else []
    subprocess.run([binary, model, *shapes, *flags], check=True)
    return []


def ncnn(model):
    """The calls are those of the script that pnnx writes, which needs torch only to make up inputs."""
    import ncnn

    pnnx(model, "fp16=0", "ncnnparam=m.param", "ncnnbin=m.bin", "ncnnpy=m.py")
    script, net = Path("m.py").read_text(), ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    assert net.load_param("m.param") == net.load_model("m.bin") == 0
    extractor, feeds, results = net.create_extractor(), samples(), []
    for number, axis in re.findall(r'input\("in(\d+)".*batch_index=(\d+)', script):
        data = feeds[int(number)].astype("int32" if feeds[int(number)].dtype.kind in "iu" else "float32")
        extractor.input(f"in{number}", ncnn.Mat(data, batch_index=int(axis)).clone())
    for name, axis in re.findall(r"(out\d+)\.numpy\(batch_index=(\d+)", script):
        status, result = extractor.extract(name)
        assert status == 0
        results.append(result.numpy(batch_index=int(axis)).copy())
    if "batch_index" not in script:  # older releases take one item of a batch
        for number, squeezes in re.findall(r'input\("in(\d+)", ncnn.Mat\(in\d+(\.squeeze)?', script):
            extractor.input(f"in{number}", ncnn.Mat(feeds[int(number)][0 if squeezes else ...]).clone())
        results = [extractor.extract(name)[1].numpy().copy() for name in re.findall(r'extract\("(out\d+)', script)]
    return results


def rknn(model):
    import onnx
    from rknn.api import RKNN

    tool, feeds, sizes = RKNN(), samples(), {}
    if Path("dynamic").exists():
        names = [value.name for value in onnx.load(model).graph.input]
        sizes = {"inputs": names[: len(feeds)], "input_size_list": [list(data.shape) for data in feeds]}
    tool.config(target_platform="rk3588")
    assert tool.load_onnx(model, **sizes) == tool.build(do_quantization=False) == tool.export_rknn("m.rknn") == 0
    Path("converted").touch()
    assert tool.init_runtime() == 0
    return tool.inference(feeds, data_format=["nchw"] * len(feeds))


def onnxruntime(model):
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    feeds = {value.name: data for value, data in zip(session.get_inputs(), samples(), strict=True)}
    if session.get_outputs()[0].type != "tensor(bfloat16)":
        return session.run(None, feeds)
    wrapped = {name: onnxruntime.OrtValue.ortvalue_from_numpy(data) for name, data in feeds.items()}
    [result] = session.run_with_ort_values(None, wrapped)
    halves = np.frombuffer(ctypes.string_at(result.data_ptr(), 2 * math.prod(result.shape())), "uint16")
    return [np.stack([np.zeros_like(halves), halves], 1).view("float32").reshape(result.shape())]


def trtexec(model):
    shapes = Path("shapes").read_text() if Path("dynamic").exists() else ""
    subprocess.run(["trtexec", f"--onnx={model}", *[f"--shapes={shapes}"] * bool(shapes)], check=True)
    return []


def connxr(model):
    subprocess.run(["connxr", model, "x0.pb"], check=True)
    return []


def samples():
    import numpy as np

    return [np.load(path) for path in sorted(glob.glob("x?.npy"))]


def run(convert, model):
    os.chdir(model.parent)
    with open("log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        for index, result in enumerate(convert(model.name)):
            sys.modules["numpy"].save(f"y{index}.npy", result)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    for module in {"rknn": ["rknn.api"], "ncnn": ["numpy"], "onnxruntime": ["onnxruntime"]}.get(sys.argv[1], []):
        importlib.import_module(module)
    for path in map(Path, sys.argv[2:]):
        if not os.fork():
            run(globals()[sys.argv[1]], path)
        path.with_name("status").write_text(str(os.wait()[1]))
