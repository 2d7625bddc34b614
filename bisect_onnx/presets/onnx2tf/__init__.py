"""The `onnx2tf` preset."""

from pathlib import Path

from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import RUN, STATIC, flags, needs_samples, numbers, switches

OPTIONS = {
    "batch_size": "as for convert: the size of a dynamic first dimension",
    "not_use_onnxsim": "true leaves out its first step, onnxsim (default false)",
    "flags": "further flags for the onnx2tf command, such as '-rtpo Erf -dgc'",
    **STATIC,
    **RUN,
}


PRESET = Preset(
    name="onnx2tf",
    summary="onnx2tf: convert, and load the float32 result in LiteRT",
    options=OPTIONS,
    settings=lambda options: (
        switches(options, "not_use_onnxsim", "static", "run")
        | numbers(options, batch_size=range(1, 65537))
        | flags(options)
    ),
    needs_inputs=lambda settings, model: needs_samples(settings, model) or bool(model.dynamic_dims),
    harmless=tuple(key for key in OPTIONS if key != "flags"),
    package="onnx2tf",
    driver=Path(__file__).with_name("run_onnx2tf.py"),
    preload=("run_onnx2tf",),
    requirements=lambda version: ["opencv-python-headless"],  # the usual OpenCV needs a desktop's libraries
    dropped=("opencv-python", "pytest"),
    for_compare={"run": "true"},
    for_input_shape={"static": "true"},
    traits=lambda settings: Traits(writes_outputs=True, fixes_shapes=True),
)
