"""What follows from the sizes of a model's inputs. onnx's inference can crash, so call these in the worker process."""

from collections.abc import Mapping

import onnx

from ..graph.operators import is_standard
from ..graph.scopes import attribute
from ..model import copy_of
from ..tensors.fills import Shape
from ..tensors.values import is_dynamic

POOLS = ("AveragePool", "MaxPool", "LpPool")


def inferred_shapes(proto: onnx.ModelProto, given: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shape of each result in the main graph that follows from the `given` input shapes."""
    bare = copy_of(proto)
    bare.graph.ClearField("value_info")
    bare.graph.ClearField("output")
    for value in (value for value in bare.graph.input if value.name in given):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, given[value.name]))
    try:
        found = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph.value_info
    except Exception:
        return {}
    dims = {value.name: value.type.tensor_type.shape.dim for value in found}
    return {name: tuple(d.dim_value for d in shape) for name, shape in dims.items() if not any(map(is_dynamic, shape))}


def pools(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in proto.graph.node if node.op_type in POOLS and is_standard(node) and node.input]


def has_room(proto: onnx.ModelProto, given: Mapping[str, Shape]) -> bool:
    """Whether each pool of the main graph has room for one window, as far as inference tells.

    If one has not, ONNX's formula gives it no result. onnxruntime may give one all the same, so a run does not show it.
    """
    shapes = {**inferred_shapes(proto, given), **given}
    return all(_window_fits(node, shapes.get(node.input[0], ())[2:]) for node in pools(proto))


def _window_fits(pool: onnx.NodeProto, sizes: Shape) -> bool:
    def numbers(name: str, default: int, count: int = len(sizes)) -> list[int]:
        return list(found.ints) if (found := attribute(pool, name)) else [default] * count

    if (auto_pad := attribute(pool, "auto_pad")) and auto_pad.s.startswith(b"SAME"):
        return True
    rounds_up, pads = (mode := attribute(pool, "ceil_mode")) and mode.i, numbers("pads", 0, 2 * len(sizes))
    windows = numbers("kernel_shape", 1), numbers("dilations", 1), numbers("strides", 1)
    for size, before, after, kernel, dilation, stride in zip(sizes, pads, pads[len(sizes) :], *windows, strict=False):
        overhang = dilation * (kernel - 1) + 1 - (before + size + after)
        if overhang >= (stride if rounds_up else 1):
            return False
    return True
