"""Two ordinary models with weights. An oracle that fails on both in the user's way fails on anything."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ..files.load import load
from ..files.render import Candidate, external_data, render
from ..model import Model
from ..tensors import weights
from ..tensors.fills import Fill
from . import made_up
from .properties import Properties

IR_VERSION, OPSETS = 7, {"Gemm": 13, "Conv": 11}  # one of them suits every converter in use


def control_candidates(original: Model, properties: Properties | None = None) -> Iterator[Candidate]:
    """They have the original's layout: if that has external data, so have they, under the same kind of name."""
    for proto in control_models():
        if properties:
            properties.give_to(proto)
        (path := original.store / "control.onnx").write_bytes(proto.SerializeToString())
        model = load(path, original.store)
        if external_data(original):  # the bias stays inside, as exporters leave small tensors
            weight = model.proto.graph.initializer[0]
            weights.restore(weight)
            weights.hold(weight, model.store, model.seed, external=True)
        samples = next(made_up.guesses(model, {}, {}, "varied"))
        yield render(replace(model, samples=samples, paired=original.paired, files={}))


def control_models() -> Iterator[ModelProto]:
    yield _layer("Gemm", (1, 16), (8, 16), (1, 8), transB=1)
    yield _layer("Conv", (1, 3, 8, 8), (8, 3, 3, 3), (1, 8, 6, 6), kernel_shape=[3, 3])


def _layer(
    operator: str, shape: tuple[int, ...], weight: tuple[int, ...], result: tuple[int, ...], **attributes: object
) -> ModelProto:
    noise = Fill("varied")
    arrays = {"t1": noise.make(weight, np.dtype("float32"), 0), "t2": noise.make(weight[:1], np.dtype("float32"), 0)}
    node = helper.make_node(operator, ["t0", *arrays], ["t3"], "n0")
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    graph = helper.make_graph(
        [node],
        "g0",
        [helper.make_tensor_value_info("t0", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("t3", TensorProto.FLOAT, result)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", OPSETS[operator])]
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
