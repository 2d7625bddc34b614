"""Build the small models of `rule_cases`."""

import numpy as np
import onnx
from models import parse
from onnx import numpy_helper

from bisect_onnx import rewrites
from bisect_onnx.legalize.reviser import plan_for
from bisect_onnx.model.running.runtime import open_session
from bisect_onnx.rewrites import RULES, changes_for
from bisect_onnx.rewrites.plans import apply_plan

OPSETS = (9, 11, 13, 18, 21)
ELEMENTS = {"f": np.float32, "h": np.float16, "i": np.int64, "b": np.bool_}


def case(text, since=9, until=99, **operands):
    """Operands in upper case are constants. One is "f2,3" for random values of a type and shape, or a function of
    the random generator, or the value itself. In the text and in shapes, N and M are random sizes."""
    return text, since, until, operands


def pick(*choices):
    return lambda rng: choices[rng.integers(len(choices))]


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def positive(*shape):
    return lambda rng: rng.uniform(0.1, 3, shape).astype(np.float32)


def codes(*shape):
    return lambda rng: rng.integers(0, 256, shape, np.uint8)


ZEROS = np.int8([-3, 0, 5, 100])
X, IMAGE, ROW = {"x": "f2,N,M"}, {"x": "f1,4,6,N"}, {"x": "f1,4,9"}
NONE, WITH_NAN = floats(), floats(1, np.nan, -np.inf, 0)
NOT_FINITE = {"infinite or NaN"}


def build(text, opset, operands, seed, ir=8):
    rng, values = np.random.default_rng(seed), {}
    sizes = {"N": rng.integers(2, 6), "M": rng.integers(2, 6)}
    for name, spec in operands.items():
        if isinstance(spec, str):
            shape = [int(sizes.get(size, size)) for size in spec[1:].split(",") if size]
            made = rng.normal(0, 2, shape) if spec[0] in "fh" else rng.integers(0, 2 if spec[0] == "b" else 8, shape)
            values[name] = np.asarray(made, ELEMENTS[spec[0]])
        else:
            values[name] = np.asarray(spec(rng) if callable(spec) else spec)
    model = parse(f"g () => (y) {{ {text} }}", opset, ir, **({"com_microsoft": 1} if "microsoft" in text else {}))
    for name, value in values.items():
        tensor = numpy_helper.from_array(value, name)
        model.graph.initializer.extend([tensor] * name.isupper())
        if not name.isupper() or ir < 4:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, value.shape))
    feeds = {name: value for name, value in values.items() if not name.isupper()}
    result = numpy_helper.from_array(run(model, feeds))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(result.data_type, result.dims))
    return model, feeds


def run(model, feeds):
    return open_session(model.SerializeToString()).run(["y"], feeds)[0]


def apply_rule(model, facts, name, numbers):
    return apply_plan(model, facts, plan_for(model, RULES[name], numbers))


def apply_change(model, facts, summary):
    [change] = [change for change in changes_for(model) if change.summary == summary]
    return rewrites.apply_change(model, facts, change)
