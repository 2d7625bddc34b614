"""Take a model through ncnn's pipeline: pnnx or onnx2ncnn, ncnnoptimize, ncnn2table, and inference.

Usage: python run_ncnn.py MODEL [OPTIONS_AS_JSON]

Reads inputs/input_<position>.npy, and inputs/sample_<number>_input_<position>.npy for further calibration. Writes
outputs/output_<position>.npy. ncnnoptimize, ncnn2table and onnx2ncnn are taken from PATH.
"""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import traceback
from typing import Any

try:
    import numpy as np
except ImportError:
    traceback.print_exc()
    sys.exit(127)

FILES = ["model.ncnn.param", "model.ncnn.bin"]
NO_BATCH = "233"


def find(tool: str) -> str:
    """The wheel's own `pnnx` command imports torch, and hides how the binary ended."""
    spec = importlib.util.find_spec("pnnx") if tool == "pnnx" else None
    paths = [os.path.join(folder, tool) for folder in (spec.submodule_search_locations or [])] if spec else []
    path = next(filter(os.path.isfile, paths), None) or shutil.which(tool)
    if not path:
        print(f"{tool} is not on PATH. pnnx is on PyPI; the other tools are built from ncnn's source.", file=sys.stderr)
        sys.exit(127)
    return path


def run(*argv: str) -> None:
    code = subprocess.run(argv, check=False).returncode
    if code:
        sys.exit(128 - code if code < 0 else code)


def blobs() -> tuple[list[str], list[str]]:
    """The names of the inputs, and of the results that nothing reads."""
    with open(FILES[0], errors="replace") as file:
        layers = [line.split() for line in file.readlines()[2:] if line.strip()]
    read = {name for words in layers for name in words[4 : 4 + int(words[2])]}
    made = [name for words in layers for name in words[4 + int(words[2]) :][: int(words[3])]]
    return [words[4] for words in layers if words[0] == "Input"], [name for name in made if name not in read]


def pnnx_script() -> str:
    if not os.path.exists("model_ncnn.py"):
        return ""
    with open("model_ncnn.py", errors="replace") as file:
        return file.read()


def batch_axis(blob: str) -> int | None:
    """ncnn keeps the batch apart. The script that pnnx writes says which axis it took for one."""
    if not (script := pnnx_script()):
        return 0
    found = re.search(rf"\b{blob}\b[^\n]*?(?:squeeze\(|batch_index=)(\d+)\)", script)
    return int(found[1]) if found and found[1] != NO_BATCH else None


def position(blob: str, index: int) -> int:
    """pnnx numbers the blobs as the model lists its inputs and outputs."""
    found = re.fullmatch(r"(?:in|out)(\d+)", blob)
    return int(found[1]) if found else index


def sample(prefix: str, blob: str, index: int, batched: bool = False) -> Any:
    data, axis = np.load(f"inputs/{prefix}input_{position(blob, index)}.npy"), batch_axis(blob)
    data = data.squeeze(axis) if axis is not None and not batched and data.shape[axis:][:1] == (1,) else data
    return np.ascontiguousarray(np.atleast_1d(data), np.int32 if data.dtype.kind in "iu" else np.float32)


def calibrate(tool: str, options: dict[str, Any]) -> None:
    inputs, listed = blobs()[0], []
    if os.path.exists("inputs/dataset.txt"):  # the user's own files
        with open("inputs/dataset.txt", errors="surrogateescape") as file:
            listed = [line.split("\t") for line in file.read().split("\n")]
    prefixes = ["", *(f"sample_{n + 1}_" for n in range(len(glob.glob("inputs/sample_*_input_0.npy"))))]
    shapes = [sample("", blob, index).shape[::-1] for index, blob in enumerate(inputs)]
    images = bool(listed) and not listed[0][0].lower().endswith(".npy")
    for index, blob in enumerate(inputs):
        paths = [files[position(blob, index)] for files in listed]
        for prefix in () if listed else prefixes:
            paths.append(f"{prefix}calibration_{index}.npy")
            np.save(paths[-1], sample(prefix, blob, index).astype(np.float32))
        with open(f"list_{index}.txt", "w", errors="surrogateescape") as file:
            file.write("".join(path + "\n" for path in paths))
    tables: dict[str, Any] = {"shape": shapes}
    for key, default in (("mean", 0.0), ("norm", 1.0)) if images else ():
        given = options.get(key, [[default]])
        tables[key] = [np.resize(given[i % len(given)], shape[-1]).tolist() for i, shape in enumerate(shapes)]
    settings = [f"{key}=" + ",".join(f"[{','.join(map(str, row))}]" for row in rows) for key, rows in tables.items()]
    settings += ["pixel=" + ",".join([options.get("pixel", "BGR")] * len(inputs))] if images else ["type=1"]
    settings += [f"method={options.get('method', 'kl')}", f"thread={options.get('threads', 1)}"]
    run(tool, *FILES, ",".join(f"list_{index}.txt" for index in range(len(inputs))), "model.table", *settings)


def infer(options: dict[str, Any]) -> None:
    try:
        import ncnn
    except ImportError:
        traceback.print_exc()
        sys.exit(127)
    net = ncnn.Net()
    net.opt.num_threads = int(options.get("threads", 1))
    if options.get("fp16") == "0":
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(FILES[0]) or net.load_model(FILES[1]):
        sys.exit("error: ncnn cannot load the converted model")
    extractor, (inputs, outputs) = net.create_extractor(), blobs()
    batched = "batch_index=" in pnnx_script() and hasattr(ncnn.Mat, "n")  # older releases take one sample at a time
    for index, blob in enumerate(inputs):
        data, axis = sample("", blob, index, batched), batch_axis(blob)
        keywords = {"batch_index": axis} if batched and axis is not None else {}
        extractor.input(blob, ncnn.Mat(data, **keywords).clone())
    os.makedirs("outputs", exist_ok=True)
    named = [blob for blob in outputs if re.fullmatch(r"out\d+", blob)]
    for index, blob in enumerate(named or outputs):
        status, result = extractor.extract(blob)
        if status:
            sys.exit(f"error: extract returned {status}")
        if (axis := batch_axis(blob)) is None:
            array = np.array(result)
        else:
            array = (
                result.numpy(batch_index=axis) if batched else np.expand_dims(np.array(result), min(axis, result.dims))
            )
        np.save(f"outputs/output_{position(blob, index)}.npy", array)


def main(model: str, text: str = "{}") -> None:
    options = json.loads(text)
    stages = options.get("stages", ["pnnx", "inference"])
    tools = {stage: find(stage) for stage in stages if stage != "inference"}
    for stage in stages:
        print(f"== onnx-bisect stage: {stage}", flush=True)
        if stage == "pnnx":
            flags = [f"{key}={options[key]}" for key in ("fp16", "optlevel") if key in options]
            run(tools[stage], model, f"ncnnparam={FILES[0]}", f"ncnnbin={FILES[1]}", "ncnnpy=model_ncnn.py", *flags)
        elif stage == "onnx2ncnn":
            run(tools[stage], model, *FILES)
        elif stage == "ncnnoptimize":
            run(tools[stage], *FILES, *(f"optimized.{name}" for name in FILES), "0")
            FILES[:] = [f"optimized.{name}" for name in FILES]
        elif stage == "ncnn2table":
            calibrate(tools[stage], options)
        else:
            infer(options)


if __name__ == "__main__":
    main(*sys.argv[1:])
