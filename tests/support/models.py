"""Build small models, and look at results."""

from pathlib import Path

import onnx
import onnxruntime

from benchmarks.planted import nodes_of

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
CHAIN = ("Relu", "Neg", "Sigmoid", "Abs", "Tanh", "Softsign", "Exp", "Floor")


def parse(text, opset=17, ir=8, **domains):
    imports = ", ".join(f'"{name.replace("_", ".")}": {version}' for name, version in {"": opset, **domains}.items())
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]>\n{text}")


def chain(*operators):
    operators = operators or CHAIN
    lines = (f"[step_{index}] value_{index + 1} = {name}(value_{index})" for index, name in enumerate(operators))
    return parse(f"chain (float[2,3] value_0) => (float[2,3] value_{len(operators)}) {{ {' '.join(lines)} }}")


def save(model=None, name="model.onnx"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes((model or chain()).SerializeToString())
    return Path(name)


def op_types(model):
    return [node.op_type for node in nodes_of(onnx.load(model) if isinstance(model, str | Path) else model)]


def shapes(values):
    return [[d.dim_value if d.HasField("dim_value") else "?" for d in v.type.tensor_type.shape.dim] for v in values]


def assert_valid(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
