"""Convert a model with onnx2tf, load the float32 result in LiteRT, and run that if the option `run` is set.

Usage: python run_onnx2tf.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import io
import itertools
import os
import re
import sys
from contextlib import redirect_stderr, suppress
from functools import partial
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])  # it calls onnxsim
with driving.importing():
    import numpy as np
    import onnx
    import onnxruntime as ort
    from ai_edge_litert.interpreter import Interpreter
    from onnx2tf.onnx2tf import convert

COPY, RESULT = "converted/net.onnx", "converted/net_float32.tflite"
MOST_LAYOUTS = 16


def in_order(details: list[Any], names: list[str]) -> dict[str, Any]:
    """By the model's name for each. onnx2tf changes the characters that TensorFlow does not take."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", re.sub(r"^wa/|^serving_default_", "", name))

    for key in (str, letters):
        known = {key(name): name for name in names}
        found = {known.get(key(detail["name"]), ""): detail for detail in details}
        if "" not in found and len(found) == len(details):
            return found
    if len(details) != len(names):
        driving.no_verdict("The result's inputs or outputs cannot be matched with the model's")
    return dict(zip(names, details))


def layouts(data: Any, shape: Any) -> list[Any]:
    """Those that fit a shape, in which -1 is any size: channels last, or as it is."""
    both = [np.moveaxis(data, 1, -1), data] if data.ndim > 2 else [data]
    if len(shape) != data.ndim:  # a scalar becomes a list of one
        return [data.reshape([1] * len(shape))] if data.size == 1 else [data]
    return [one for one in both if all(size in (-1, ours) for size, ours in zip(shape, one.shape))] or both[:1]


def distance(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.nan_to_num(np.abs(actual.astype(np.float64) - expected), nan=0.0, posinf=1e30).sum())


def restored(output: Any, expected: Any) -> Any:
    if output.size == expected.size == 1:
        return output.reshape(expected.shape)
    both = [output, np.moveaxis(output, -1, 1)] if output.ndim > 2 else [output]
    return min(both, key=lambda one: distance(one, expected))


def allocated(inputs: list[Any], feeds: tuple[Any, ...]) -> Any:
    """A dynamic dimension starts as 1, for which a model need not be valid."""
    interpreter = converter(Interpreter, RESULT)
    for detail, data in zip(inputs, feeds):
        converter(interpreter.resize_tensor_input, detail["index"], data.shape)
    converter(interpreter.allocate_tensors)  # it converts an unknown operator to one that LiteRT refuses here
    return interpreter


def in_each_layout(graph: Any, interpreter: Any, use: Any) -> list[Any]:
    """What `use` gives for the inputs and each layout of their samples. It fails only if it does with all of them."""
    samples = driving.samples(graph)
    inputs = in_order(interpreter.get_input_details(), list(samples))
    choices = itertools.product(*(layouts(samples[name], one["shape_signature"]) for name, one in inputs.items()))
    tried, results = list(itertools.islice(choices, MOST_LAYOUTS)), []
    for feeds in tried if len(tried) > 1 else ():
        with suppress(SystemExit), redirect_stderr(io.StringIO()):
            results.append(use(list(inputs.values()), feeds))
    return results or [use(list(inputs.values()), tried[0])]


def infer(outputs: list[Any], inputs: list[Any], feeds: tuple[Any, ...]) -> list[Any]:
    interpreter = allocated(inputs, feeds)
    for detail, data in zip(inputs, feeds):
        converter(interpreter.set_tensor, detail["index"], np.array(data, detail["dtype"], order="C"))
    converter(interpreter.invoke)
    return [converter(interpreter.get_tensor, detail["index"]) for detail in outputs]


def run(model: str, graph: Any, interpreter: Any) -> list[Any]:
    """onnx2tf moves the channels of some tensors to the end, and does not say of which.

    Where the sizes do not tell, it gets the benefit of the doubt: the layouts nearest to onnxruntime's results.
    """
    samples, names = driving.samples(graph), [value.name for value in graph.output]
    outputs = in_order(interpreter.get_output_details(), names)
    if len(outputs) != len(names):
        sys.exit("error: the result lacks an output of the model")
    settings = ort.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    expected = ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"]).run(names, samples)
    found = in_each_layout(graph, interpreter, partial(infer, [outputs[name] for name in names]))
    attempts = [list(map(restored, results, expected)) for results in found]
    return min(attempts, key=lambda results: sum(map(distance, results, expected)))


def convert_with_flags(options: dict[str, Any], flags: list[str]) -> None:
    """Only the command reads flags. It has one for each argument of `convert`, under the same name."""
    with driving.importing():
        from onnx2tf.onnx2tf import main as command
    sys.argv = ["onnx2tf", "-i", COPY, "--verbosity", "error"]
    for key, value in options.items():
        if value is True:
            sys.argv.append(f"--{key}")
        elif value:
            sys.argv += [f"--{key}", *(value if isinstance(value, list) else [str(value)])]
    sys.argv += [*flags, "-o", os.path.dirname(COPY)]
    converter(command)


def main(model: str, options: dict[str, Any]) -> None:
    graph = onnx.load(model, load_external_data=False).graph
    static, runs = options.pop("static", False), options.pop("run", False)
    if static:
        shapes = {name: ",".join(map(str, data.shape)) for name, data in driving.samples(graph).items()}
        options["overwrite_input_shape"] = [f"{name}:{shape}" for name, shape in shapes.items() if shape] or None
    os.makedirs(os.path.dirname(COPY), exist_ok=True)
    # It rewrites the file that it is given.
    onnx.save(onnx.load(model), COPY, save_as_external_data=driving.has_external_data(graph), location="net.onnx.data")
    if flags := options.pop("flags", None):
        convert_with_flags(options, flags)
    else:
        converter(convert, COPY, output_folder_path=os.path.dirname(COPY), verbosity="error", **options)
    if not os.path.exists(RESULT):
        sys.exit("convert wrote no model")
    interpreter = converter(Interpreter, RESULT)
    if runs:
        driving.save_outputs(run(model, graph, interpreter))
    elif os.path.exists("inputs/input_0.npy"):  # a model with dynamic shapes gets samples
        in_each_layout(graph, interpreter, allocated)
    else:
        allocated([], ())


if __name__ == "__main__":
    driving.start(main)
