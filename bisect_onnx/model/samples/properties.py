"""What a model has as a whole, whatever its nodes are, and control models that have the same."""

from dataclasses import dataclass, fields, replace

from onnx import ModelProto, TensorProto, helper, numpy_helper

from ..graph.scopes import fed_inputs
from ..model import count_dynamic_dims

FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.DOUBLE)  # that the controls can have in place of float32


@dataclass(frozen=True)
class Properties:
    opset: int
    ir_version: int
    dynamic: bool
    float_type: int

    @classmethod
    def of(cls, proto: ModelProto) -> "Properties":
        opset = max((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=1)
        types = {value.type.tensor_type.elem_type for value in fed_inputs(proto.graph)}
        float_type = next((kind for kind in FLOAT_TYPES if kind in types), TensorProto.FLOAT)
        return cls(opset, proto.ir_version, bool(count_dynamic_dims(proto)), float_type)

    def differences(self, other: "Properties") -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != getattr(other, field.name)]

    def taking(self, name: str, value: int) -> "Properties":
        return replace(self, **{name: value})  # type: ignore[arg-type]

    def give_to(self, control: ModelProto) -> None:
        control.ir_version, control.opset_import[0].version = self.ir_version, self.opset
        graph, dtype = control.graph, helper.tensor_dtype_to_np_dtype(self.float_type)
        for value in (*graph.input, *graph.output):
            value.type.tensor_type.elem_type = self.float_type
            if self.dynamic:
                value.type.tensor_type.shape.dim[0].dim_param = "d0"
        for tensor in graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
            if self.ir_version < 4:  # there, an initializer must be an input too
                graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
