"""Small networks to split, and checks of the stages that `workaround` makes of them."""

import runpy

import numpy as np
import onnx
from curing import OUT
from models import assert_valid, op_types, parse
from onnx import numpy_helper

from benchmarks.cure_judge import reference

RANDOM = np.random.default_rng(0)


def network(body, outputs="float[2,16] y", inputs="float[2,16] x", constants=""):
    """Its weights `w` and `v` are 16 by 16, and `thin` is 16 by 1."""
    model = parse(f"g ({inputs}) => ({outputs}) {constants and f'<{constants}>'} {{ {body} }}")
    for name, columns in (("w", 16), ("v", 16), ("thin", 1)):
        if f" {name})" in body:
            weight = RANDOM.normal(0, 0.1, (16, columns)).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


TAIL = "a = MatMul(x, w) b = Abs(a) c = MatMul(b, v) [bad] d = Exp(c) e = Abs(d) y = Neg(e)"
MIDDLE = "a = MatMul(x, w) [bad] b = Exp(a) y = MatMul(b, v)"


def layout(result):
    return [(stage["on"], op_types(OUT / stage["model"])) for stage in result["split"]["stages"]]


def assert_chain_equals(result, model, **feeds):
    """As the manual says: in order, with tensors passed by name."""
    feeds = feeds or {"x": RANDOM.normal(size=(2, 16)).astype(np.float32)}
    tensors = dict(feeds)
    for stage in result["split"]["stages"]:
        assert_valid(onnx.load(OUT / stage["model"]))
        values = reference(OUT / stage["model"], {name: tensors[name] for name in stage["inputs"]})
        tensors |= dict(zip(stage["outputs"], values, strict=True))
    by_script = runpy.run_path(str(OUT / "split/run.py"))["run"](feeds)
    for value, expected in zip(model.graph.output, reference(model.SerializeToString(), feeds), strict=True):
        np.testing.assert_allclose(tensors[value.name], expected, rtol=1e-4, atol=1e-6)
        np.testing.assert_array_equal(by_script[value.name], tensors[value.name])
