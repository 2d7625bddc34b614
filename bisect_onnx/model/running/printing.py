"""A model as ONNX text, without its large tensors."""

import math

import onnx

from ...runners import worker
from ..files.render import without_ids
from ..graph.scopes import all_tensors
from ..model import Model

MOST_TEXT, MOST_PRINTED_ELEMENTS = 20_000, 64
BOUND = worker.Bound(30.0)


def model_text(model: Model) -> str:
    proto = without_ids(model)
    for tensor in all_tensors(proto):
        if tensor.external_data or math.prod(tensor.dims) > MOST_PRINTED_ELEMENTS:
            elided = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            elided.data_location = onnx.TensorProto.EXTERNAL
            elided.external_data.add(key="values", value="see minimal.onnx")
            tensor.CopyFrom(elided)
    try:
        text = worker.call(BOUND, onnx.printer.to_text, proto)
    except Exception:  # the printer is native code, and the model may be broken
        text = "\n".join(f"{', '.join(n.output)} = {n.op_type} ({', '.join(n.input)})" for n in model.nodes)
    return text if len(text) <= MOST_TEXT else text[:MOST_TEXT] + "\n... (the rest is in minimal.onnx)"
