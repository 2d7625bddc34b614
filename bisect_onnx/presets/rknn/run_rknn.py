"""Convert a model with rknn-toolkit2: config, load_onnx, build, export_rknn.

Usage: python run_rknn.py MODEL [OPTIONS_AS_JSON]

Sample inputs, for dynamic shapes, calibration and the simulator, are read from inputs/input_<position>.npy, and further
ones for calibration from inputs/sample_<number>_input_<position>.npy. They are what the model itself takes.

If there is a keep.txt, the nodes that it names stay in float16, and the result is run on the samples in held_out/.
"""

from __future__ import annotations

import glob
import inspect
import json
import os
import re
import sys
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import numpy as np
    import onnx
    from rknn.api import RKNN

VERBOSE_LOG = "verbose.log"
DEBUG_LINE = re.compile(r"(?:\x1b\[[\d;]*m)*D\b")
# A row of the table of layers starts with: ID, OpType, DataType, Target.
LAYER = re.compile(r"\] +\d+ +(\w+) +\w+ +(CPU|NPU|GPU) ")


def part_for(graph: Any, ends: list[str]) -> tuple[list[Any], set[str]]:
    """The nodes that it takes to compute these tensors, and the tensors that those read."""
    nodes, needed = [], set(ends)
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            bodies = [attribute.g for attribute in node.attribute]
            needed.update(node.input, *(part_for(body, [value.name for value in body.output])[1] for body in bodies))
            nodes.append(node)
    return nodes[::-1], needed


def read_sample(prefix: str, model: str, inputs: list[str], names: list[str]) -> list[Any]:
    paths = {name: f"inputs/{prefix}input_{index}.npy" for index, name in enumerate(inputs)}
    values = {name: np.load(path) for name, path in paths.items() if name in names or os.path.exists(path)}
    return values_of(names, values, model)


def values_of(names: list[str], values: dict[str, Any], model: str) -> list[Any]:
    """Those that are inside the model are computed from the `values` of its inputs, by onnxruntime."""
    if inner := [name for name in names if name not in values]:
        import onnxruntime

        whole = onnx.load(model)
        declared = [onnx.ValueInfoProto(name=name) for name in inner]
        nodes = part_for(whole.graph, inner)[0]
        whole.graph.CopyFrom(
            onnx.helper.make_graph(nodes, "part", whole.graph.input, declared, whole.graph.initializer)
        )
        session = onnxruntime.InferenceSession(whole.SerializeToString(), providers=["CPUExecutionProvider"])
        values.update(zip(inner, session.run(inner, values)))
    return [values[name] for name in names]


def fit_to_inputs(config: dict[str, Any], shapes: list[list[int]]) -> None:
    """These settings have one entry for each input and channel, and a part of a model has other inputs."""
    for key in ("mean_values", "std_values"):
        if isinstance(config.get(key), list) and config[key]:
            given = config[key] if isinstance(config[key][0], list) else [config[key]]
            channels = [shape[1] if len(shape) > 1 else 1 for shape in shapes]
            config[key] = [np.resize(given[i % len(given)], count).tolist() for i, count in enumerate(channels)]


def raw(data: Any, position: int, config: dict[str, Any]) -> Any:
    """rknn applies the mean and the deviation itself, but only to floats with four dimensions."""
    for key, undo in (("std_values", np.multiply), ("mean_values", np.add)):
        if data.ndim == 4 and data.dtype.kind == "f" and isinstance(config.get(key), list) and config[key]:
            data = undo(data, np.array(config[key][position], np.float32).reshape(-1, 1, 1))
    return data


def write_dataset(model: str, inputs: list[str], columns: list[str], names: list[str], config: dict[str, Any]) -> None:
    """The user's own list has a file for each of `columns`, and rknn wants one for each of `names`."""
    lines = []
    if os.path.exists("inputs/dataset.txt"):  # a link's name has no space in it
        with open("inputs/dataset.txt", errors="surrogateescape") as listed:
            rows = [dict(zip(columns, line.split("\t"))) for line in listed.read().split("\n")]
        for number, row in enumerate(rows):
            lines.append([f"calibration_{number}_{i}{os.path.splitext(row[name])[1]}" for i, name in enumerate(names)])
            for name, link in zip(names, lines[-1]):
                os.symlink(row[name], link)
    else:
        for number in range(len(glob.glob("inputs/sample_*_input_0.npy")) + 1):
            lines.append([f"calibration_{number}_{i}.npy" for i in range(len(names))])
            for position, data in enumerate(read_sample(f"sample_{number}_" if number else "", model, inputs, names)):
                np.save(lines[-1][position], raw(data, position, config))
    with open("dataset.txt", "w") as dataset:
        dataset.writelines(" ".join(line) + "\n" for line in lines)


def step(call: Any, *arguments: Any, **keywords: Any) -> None:
    """Release 1.x logs the cause and returns -1. This line must not read like an error, or it would hide that one."""
    if status := converter(call, *arguments, **keywords):
        sys.exit(f"{call.__name__} returned {status}")


@contextmanager
def verbose_output_aside() -> Iterator[None]:
    """Standard output goes to VERBOSE_LOG. If a step fails, what it would have printed anyway is shown."""
    sys.stdout.flush()
    shown = os.dup(1)
    with open(VERBOSE_LOG, "w") as log:
        os.dup2(log.fileno(), 1)
    is_done = False
    try:
        yield
        is_done = True
    finally:
        sys.stdout.flush()
        os.dup2(shown, 1)
        os.close(shown)
        if not is_done:
            show_usual_output()


def show_usual_output() -> None:
    with open(VERBOSE_LOG, errors="replace") as log:
        sys.stdout.writelines(line for line in log if not DEBUG_LINE.match(line))
    sys.stdout.flush()


def refuse_cpu_layers() -> None:
    """rknn calls its own forms of operators exSoftmax13 and the like. The user knows them by ONNX's names."""
    with open(VERBOSE_LOG, errors="replace") as log:
        layers = LAYER.findall(log.read())
    if not layers:
        driving.no_verdict("This release of rknn prints no table of its layers")
    on_cpu = {re.sub(r"^ex([A-Z]\w*?)\d*$", r"\1", kind) for kind, target in layers if target == "CPU"}
    if operators := sorted(on_cpu - {"InputOperator", "OutputOperator"}):
        sys.exit(f"error: operators not supported on the NPU fall back to the CPU: {', '.join(operators)}")
    show_usual_output()


def layers_of(kept: list[str], graph: Any, rewritten: Any) -> Iterator[str]:
    """rknn takes the results of the nodes of its `rewritten` graph.

    It calls each after a tensor or a node of the model, with an ending such as -rs, _sw or _2ln. Some tensors are gone.
    """
    is_kept = {name: node.name in kept for node in graph.node for name in (node.name, *node.output)}
    is_kept.update({value.name: False for value in (*graph.input, *graph.initializer)})
    decided: dict[str, bool] = {}
    for node in rewritten.node:
        for layer in node.output:
            stems = (layer[:end] for end in range(len(layer), 0, -1) if not layer[end:][:1].isalnum())
            follows = any(map(decided.get, node.input))
            decided[layer] = next((is_kept[stem] for stem in stems if stem in is_kept), follows)
            if decided[layer]:
                yield layer


def build_hybrid(rknn: Any, model: str, graph: Any, kept: list[str], batch: int | None, verbose: bool) -> Any:
    """Returns the object that holds the result, since the second step needs a new one."""
    from ruamel.yaml import YAML

    step(rknn.hybrid_quantization_step1, dataset="dataset.txt", rknn_batch_size=batch)
    stem = os.path.splitext(os.path.basename(model))[0]
    with open(f"{stem}.quantization.cfg") as file:
        ranges = "".join(file.read().partition("quantize_parameters:")[1:])
    quantized = set(map(str, YAML(typ="safe").load(ranges)["quantize_parameters"]))
    rewritten = onnx.load(f"{stem}.model", load_external_data=False).graph
    layers = [layer for layer in layers_of(kept, graph, rewritten) if layer in quantized]
    driving.save_kept(layers)
    with open(f"{stem}.quantization.cfg", "w") as file:  # a YAML writer changes last digits, which rknn refuses
        file.write(f"custom_quantize_layers: {json.dumps(dict.fromkeys(layers, 'float16'))}\n{ranges}")
    rknn = converter(RKNN, verbose=verbose)
    step(rknn.hybrid_quantization_step2, f"{stem}.model", f"{stem}.data", f"{stem}.quantization.cfg")
    return rknn


def save_probes(rknn: Any, feeds: list[Any]) -> None:
    """What the simulator gives for those tensors of probes.json that rknn has left as they are."""
    with open("probes.json") as file:
        probes = json.load(file)
    for position, data in enumerate(feeds):
        np.save(f"probe_{position}.npy", data)
    rknn.accuracy_analysis([f"probe_{position}.npy" for position in range(len(feeds))], "snapshot")
    with open("snapshot/map_name_to_file.txt") as file:
        files = dict(line.strip().rsplit(None, 1) for line in file if len(line.split()) > 1)
    paths = {str(i): f"snapshot/simulator/npy/{files.get(name, '')[:-4]}.npy" for i, name in enumerate(probes)}
    np.savez("outputs/probed.npz", **{key: np.load(path) for key, path in paths.items() if os.path.exists(path)})


def main(model: str, config: dict[str, Any]) -> None:
    quantize, simulate = config.pop("quantize", False), config.pop("simulate", False)
    npu_only = config.pop("cpu_fallback", "allow") == "fail"
    starts, sizes, ends = (config.pop(key, []) for key in ("inputs", "input_size_list", "outputs"))
    for_build = {"rknn_batch_size", "auto_hybrid", *inspect.signature(RKNN.build).parameters}
    build = {key: config.pop(key) for key in sorted(for_build) if key in config}
    graph, kept = onnx.load(model, load_external_data=False).graph, driving.kept_nodes()
    constants = {tensor.name for tensor in graph.initializer}
    declared = {v.name: v.type.tensor_type for v in graph.input if v.name not in constants}
    inputs, needed = list(declared), part_for(graph, ends or [value.name for value in graph.output])[1]
    names = starts or [name for name in inputs if name in needed]  # rknn forgets the inputs that nothing needs
    shapes = {name: [dim.dim_value for dim in kind.shape.dim] for name, kind in declared.items()}
    shapes.update(zip(starts, sizes))
    unknown = [name for name in names if min(shapes.get(name, [0]), default=1) <= 0]
    if unknown:
        shapes.update(zip(unknown, (list(data.shape) for data in read_sample("", model, inputs, unknown))))
    crop = {"inputs": names, "input_size_list": [shapes[name] for name in names]} if starts or unknown else {}
    fit_to_inputs(config, [shapes[name] for name in names])
    if quantize:
        write_dataset(model, inputs, starts or inputs, names, config)

    with verbose_output_aside() if npu_only else nullcontext():
        rknn = converter(RKNN, verbose=True) if npu_only else converter(RKNN)
        step(rknn.config, **config)
        step(rknn.load_onnx, model=model, outputs=ends or None, **crop)
        if kept:
            rknn = build_hybrid(rknn, model, graph, kept, build.get("rknn_batch_size"), npu_only)
        else:
            step(rknn.build, do_quantization=quantize, dataset="dataset.txt" if quantize else None, **build)
        step(rknn.export_rknn, "model.rknn")
    if npu_only:
        refuse_cpu_layers()
    copies = max(1, build.get("rknn_batch_size") or 1)

    def fed(sample: list[Any]) -> list[Any]:
        feeds = [raw(data, position, config) for position, data in enumerate(sample)]
        return [np.concatenate([data] * copies) if copies > 1 and data.ndim else data for data in feeds]

    def simulated(sample: list[Any]) -> list[Any]:
        outputs = converter(rknn.inference, inputs=fed(sample), data_format=["nchw"] * len(sample))
        if outputs is None:
            sys.exit("inference returned None")
        outputs = [np.split(output, copies)[0] if copies > 1 else output for output in outputs]
        return outputs if ends else list(driving.as_declared(outputs, graph, least_rank=1))

    if simulate or kept is not None:
        step(rknn.init_runtime)
        driving.run_held_out(lambda values: simulated(values_of(names, values, model)))
    if simulate:
        driving.save_outputs(simulated(read_sample("", model, inputs, names)))
    if os.path.exists("probes.json"):
        with suppress(Exception):  # they serve only to rank suspects, and for a plot
            save_probes(rknn, fed(values_of(names, dict(np.load("held_out/0.npz")), model)))


if __name__ == "__main__":
    driving.start(main)
