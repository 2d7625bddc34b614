"""Take a model through ncnn's pipeline: pnnx or onnx2ncnn, ncnnoptimize, ncnn2table, and inference.

Usage: python run_ncnn.py MODEL [OPTIONS_AS_JSON]

Reads inputs/input_<position>.npy, and inputs/sample_<number>_input_<position>.npy for further calibration. Writes
outputs/output_<position>.npy. ncnnoptimize, ncnn2table and onnx2ncnn are taken from PATH.
"""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shutil
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter, run_program

with driving.importing():
    import numpy as np

FILES = ["model.ncnn.param", "model.ncnn.bin"]
NO_BATCH = "233"
PNNX_OPTIONS = ("fp16", "optlevel", "inputshape", "inputshape2")


def find(tool: str) -> str:
    """The wheel's own `pnnx` command imports torch, and hides how the binary ended."""
    spec = importlib.util.find_spec("pnnx") if tool == "pnnx" else None
    paths = [os.path.join(folder, tool) for folder in (spec.submodule_search_locations or [])] if spec else []
    path = next(filter(os.path.isfile, paths), None) or shutil.which(tool)
    if not path:
        print(f"{tool} is not on PATH. pnnx is on PyPI; the other tools are built from ncnn's source.", file=sys.stderr)
        sys.exit(127)
    return path


def blobs() -> tuple[list[str], list[str]]:
    """The names of the inputs, and of the outputs: those that pnnx marks, or else the results that nothing reads."""
    with open(FILES[0], errors="replace") as file:
        layers = [line.split() for line in file.readlines()[2:] if line.strip()]
    read = {name for words in layers for name in words[4 : 4 + int(words[2])]}
    made = [name for words in layers for name in words[4 + int(words[2]) :][: int(words[3])]]
    outputs = [name for name in made if re.fullmatch(r"out\d+", name)] or [name for name in made if name not in read]
    return [words[4] for words in layers if words[0] == "Input"], outputs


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


def samples(prefix: str, blob: str, index: int, batched: bool = False) -> list[Any]:
    """The input as a whole if it is `batched`, and else each item of its batch."""
    data, axis = np.load(f"inputs/{prefix}input_{position(blob, index)}.npy"), batch_axis(blob)
    items = [data] if batched or axis is None or data.ndim <= max(axis, 1) else np.moveaxis(data, axis, 0)
    return [np.ascontiguousarray(item, np.int32 if data.dtype.kind in "iu" else np.float32) for item in items]


def calibrate(tool: str, options: dict[str, Any]) -> None:
    inputs, listed = blobs()[0], []
    if os.path.exists("inputs/dataset.txt"):  # the user's own files
        with open("inputs/dataset.txt", errors="surrogateescape") as file:
            listed = [line.split("\t") for line in file.read().split("\n")]
    prefixes = ["", *(f"sample_{n + 1}_" for n in range(len(glob.glob("inputs/sample_*_input_0.npy"))))]
    shapes = [samples("", blob, index)[0].shape[::-1] for index, blob in enumerate(inputs)]
    images = bool(listed) and not listed[0][0].lower().endswith(".npy")
    for index, blob in enumerate(inputs):
        paths = []
        for number, files in enumerate(listed):  # ncnn2table reads a path up to its first space, and 255 bytes at most
            path = files[position(blob, index)]
            paths.append(f"calibration_{index}_{number}{os.path.splitext(path)[1]}")
            os.symlink(path, paths[-1])
        for prefix in () if listed else prefixes:
            for item in samples(prefix, blob, index):
                paths.append(f"calibration_{index}_{len(paths)}.npy")
                np.save(paths[-1], item.astype(np.float32))
        with open(f"list_{index}.txt", "w", errors="surrogateescape") as file:
            file.write("".join(path + "\n" for path in paths))
    tables: dict[str, Any] = {"shape": shapes}
    for key, default in (("mean", 0.0), ("norm", 1.0)) if images else ():
        given = options.get(key, [[default]])
        tables[key] = [np.resize(given[i % len(given)], shape[-1]).tolist() for i, shape in enumerate(shapes)]
    settings = [f"{key}=" + ",".join(f"[{','.join(map(str, row))}]" for row in rows) for key, rows in tables.items()]
    settings += ["pixel=" + ",".join([options.get("pixel", "BGR")] * len(inputs))] if images else ["type=1"]
    settings += [f"method={options.get('method', 'kl')}", f"thread={options.get('threads', 1)}"]
    run_program(tool, *FILES, ",".join(f"list_{index}.txt" for index in range(len(inputs))), "model.table", *settings)


def infer(options: dict[str, Any]) -> None:
    with driving.importing():
        import ncnn
    net = ncnn.Net()
    net.opt.num_threads = int(options.get("threads", 1))
    if options.get("fp16") == "0":
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if converter(net.load_param, FILES[0]) or converter(net.load_model, FILES[1]):
        sys.exit("error: ncnn cannot load the converted model")
    inputs, outputs = blobs()
    batched = "batch_index=" in pnnx_script() and hasattr(ncnn.Mat, "n")  # older releases take one item at a time
    feeds = {blob: samples("", blob, index, batched) for index, blob in enumerate(inputs)}
    results: dict[str, list[Any]] = {blob: [] for blob in outputs}
    for number in range(max(map(len, feeds.values()), default=1)):
        extractor = net.create_extractor()
        for blob, items in feeds.items():
            keywords = {"batch_index": batch_axis(blob)} if batched and batch_axis(blob) is not None else {}
            converter(extractor.input, blob, converter(ncnn.Mat, items[number % len(items)], **keywords).clone())
        for blob in outputs:
            status, result = converter(extractor.extract, blob)
            if status:
                sys.exit(f"error: extract returned {status}")
            keywords = {"batch_index": batch_axis(blob)} if batched and batch_axis(blob) is not None else {}
            results[blob].append(np.array(converter(result.numpy, **keywords) if keywords else result))
    os.makedirs("outputs", exist_ok=True)
    for index, (blob, items) in enumerate(results.items()):
        axis = None if batched else batch_axis(blob)
        array = items[0] if axis is None else np.stack(items, min(axis, items[0].ndim))
        np.save(f"outputs/output_{position(blob, index)}.npy", array)


def main(model: str, options: dict[str, Any]) -> None:
    stages = options.get("stages", ["pnnx", "inference"])
    tools = {stage: find(stage) for stage in stages if stage != "inference"}
    for stage in stages:
        print(f"== onnx-bisect stage: {stage}", flush=True)
        if stage == "pnnx":
            flags = [f"{key}={options[key]}" for key in PNNX_OPTIONS if key in options]
            if any(flag.startswith("inputshape") and re.search(r"\[\]|\](,|$)", flag) for flag in flags):
                print("pnnx's inputshape cannot describe a scalar or a bool, so there is no verdict.", file=sys.stderr)
                sys.exit(126)
            files = [f"ncnnparam={FILES[0]}", f"ncnnbin={FILES[1]}", "ncnnpy=model_ncnn.py"]
            run_program(tools[stage], model, *flags, *options.get("flags", []), *files)
        elif stage == "onnx2ncnn":
            run_program(tools[stage], model, *FILES)
        elif stage == "ncnnoptimize":
            run_program(
                tools[stage], *FILES, *(f"optimized.{name}" for name in FILES), options.get("optimize_flag", "0")
            )
            FILES[:] = [f"optimized.{name}" for name in FILES]
        elif stage == "ncnn2table":
            calibrate(tools[stage], options)
        else:
            infer(options)
        if not all(map(os.path.exists, FILES)):
            sys.exit(f"error: {stage} wrote no model")


if __name__ == "__main__":
    driving.start(main)
