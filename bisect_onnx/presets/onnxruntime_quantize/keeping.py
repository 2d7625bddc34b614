"""How onnxruntime's tools keep nodes in float."""

from collections.abc import Sequence
from functools import partial

from ...errors import BadInput
from ...oracles.keeping import HALF, Keeping, Scheme, python_list
from ...oracles.preset import Values

ENUMS = {
    "weight_type": "QuantType",
    "activation_type": "QuantType",
    "quant_format": "QuantFormat",
    "calibrate_method": "CalibrationMethod",
}
PLAIN = ("per_channel", "reduce_range", "op_types_to_quantize")
LOADING = """\
# Without this option, onnxruntime may quantize the weights of those nodes when it loads the model.
session = InferenceSession('quantized.onnx', disabled_optimizers=['WeightBiasQuantization'])"""
TO_HALF = """\
import onnx
from onnxruntime.transformers.onnx_model import OnnxModel
model = OnnxModel(onnx.load({model!r}))
model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=keep)
model.topological_sort()
onnx.save(model.model, 'float16.onnx')"""


def keeping(settings: Values) -> Keeping:
    if (mode := settings["mode"]) == "none":
        raise BadInput("With mode=none, all nodes are in float already.", "Use -O mode=static, dynamic or float16.")
    activations, weights = (
        int(settings.get(key, "QInt8").rpartition("t")[2]) for key in ("activation_type", "weight_type")
    )
    integers = Scheme(
        is_dynamic=mode == "dynamic",
        per_channel=bool(settings.get("per_channel")),
        activation_bits=activations,
        weight_bits=weights - bool(settings.get("reduce_range")),
    )
    return Keeping([HALF if mode == "float16" else integers], mode == "static", partial(_lines, settings))


def _lines(settings: Values, names: Sequence[str], model: str) -> str:
    lines = [f"keep = {python_list(names)}"]
    if settings.get("preprocess"):
        lines += ["from onnxruntime.quantization.shape_inference import quant_pre_process"]
        lines += [f"quant_pre_process({model!r}, 'preprocessed.onnx')"]
        model = "preprocessed.onnx"
    if settings["mode"] == "float16":
        return "\n".join([*lines, TO_HALF.format(model=model)])
    is_static = settings["mode"] == "static"
    arguments = [repr(model), "'quantized.onnx'", *(["calibration_reader"] if is_static else [])]
    arguments += [f"{key}=quantization.{kind}.{settings[key]}" for key, kind in ENUMS.items() if key in settings]
    arguments += [f"{key}={settings[key]!r}" for key in PLAIN if key in settings]
    call = f"quantization.quantize_{settings['mode']}({', '.join(arguments)}, nodes_to_exclude=keep)"
    lines += [
        "from onnxruntime import InferenceSession, quantization"
        if is_static
        else "from onnxruntime import quantization"
    ]
    return "\n".join([*lines, call, *([LOADING] if is_static else [])])
