"""The `ncnn` preset."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import BadInput
from ...oracles.preset import Preset, Values
from ...oracles.protocol import Preprocessing, Traits
from .. import pnnx
from ..options import literal, rows, shell_words, with_choices

if TYPE_CHECKING:
    from ...oracles.fitting import Correspondence

STAGES = ("pnnx", "onnx2ncnn", "ncnnoptimize", "ncnn2table", "inference")
CHOICES = {
    **pnnx.VALUES,
    "optimize_flag": ("0", "1", "65536"),
    "method": ("kl", "aciq", "eq"),
    "pixel": ("BGR", "RGB", "GRAY", "BGRA", "RGBA"),
}
OPTIONS = {
    "stages": "some of pnnx (or onnx2ncnn), ncnnoptimize, ncnn2table and inference, with commas between them "
    "(default pnnx,inference; all four with dataset or method)",
    **pnnx.OPTIONS,
    "optimize_flag": "ncnnoptimize's last argument: 0 for float32, 65536 or 1 for half (default 0; 65536 with fp16=1)",
    "method": "kl, aciq or eq: how ncnn2table calibrates (default kl)",
    "threads": "the threads of ncnn2table and of inference (default 1)",
    "dataset": "a list of calibration images or .npy files (default: each candidate's sample inputs)",
    "mean": "what is taken from each channel of an image, such as [104,117,123] (default 0)",
    "norm": "what it is then multiplied by (default 1)",
    "pixel": "BGR, RGB, GRAY, BGRA or RGBA (default BGR)",
}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    # pnnx takes the last fp16 that it gets. Inference and the tolerance must follow that one.
    precisions = [word.removeprefix("fp16=") for word in shell_words(options, "flags") if word.startswith("fp16=")]
    if precisions:
        options = {**options, "fp16": precisions[-1]}
    with_choices(options, **CHOICES)
    usual = "pnnx,ncnnoptimize,ncnn2table,inference" if {"dataset", "method"} & set(options) else "pnnx,inference"
    if "optimize_flag" in options:
        usual += ",ncnnoptimize"
    stages = {stage.strip() for stage in options.get("stages", usual).split(",")}
    if not stages <= set(STAGES) or len(stages & set(STAGES[:2])) != 1:
        raise BadInput(f"stages={options['stages']} is no pipeline.", f"Use {OPTIONS['stages']}.")
    if "flags" in options and "pnnx" not in stages:
        raise BadInput("flags are for pnnx, which is not among the stages.", "Leave them out, or use the stage pnnx.")
    if not (threads := options.get("threads", "1")).isdecimal() or not int(threads):
        raise BadInput(f"threads={threads} is not a number above 0.", "Use -O threads=4.")
    tables = {key: rows(key, literal(options[key])) for key in ("mean", "norm") if key in options}
    flag = {"optimize_flag": "65536"} if options.get("fp16") == "1" and "ncnnoptimize" in stages else {}
    return {**flag, **pnnx.settings(options), **tables, "stages": [stage for stage in STAGES if stage in stages]}


def _fit(options: Mapping[str, str], fit: Correspondence) -> Mapping[str, str]:
    """Left to itself, pnnx takes a dynamic first dimension for 1, and what it writes may hold for no other size."""
    dynamic = [name for name, dims in fit.model.declared_shapes.items() if dims[:1] == [None]]
    if any(fit.shape(name)[0] != 1 for name in dynamic) and _settings(options)["stages"][-1] in STAGES[-2:]:
        options = {"inputshape": pnnx.SAMPLES, **options}
    return pnnx.fit(options, fit)


def _traits(settings: Values) -> Traits:
    is_half = settings.get("fp16") != "0" or settings.get("optimize_flag", "0") != "0"
    return Traits(writes_outputs=True, loose_shapes=True, half_precision=is_half, fixes_shapes=True)


PRESET = Preset(
    name="ncnn",
    summary="ncnn's pipeline: pnnx, ncnnoptimize, ncnn2table, and inference with the wheel",
    options=OPTIONS,
    settings=_settings,
    harmless=tuple(key for key in OPTIONS if key not in ("dataset", "flags")),
    advice="--with pnnx==VERSION chooses its pnnx. ncnnoptimize and ncnn2table are taken from PATH.",
    package="ncnn",
    driver=Path(__file__).with_name("run_ncnn.py"),
    preload=("numpy",),
    requirements=lambda version: ["numpy", "pnnx"],
    dropped=("opencv-python", "portalocker", "requests", "tqdm"),  # its model zoo needs them
    bare=("pnnx",),
    companions=("pnnx",),
    program="ncnn2table",
    preprocessing=lambda settings: Preprocessing(
        settings.get("mean", ()), settings.get("norm", ()), settings.get("pixel", "BGR").startswith("BGR")
    ),
    for_dataset=lambda settings: {"stages": ",".join(settings["stages"])},
    for_compare={"fp16": "0"},
    without_compare={"fp16": "1"},
    for_input_shape=pnnx.PRESET.for_input_shape,
    input_shapes=pnnx.PRESET.input_shapes,
    fit=_fit,
    fitted=pnnx.PRESET.fitted,
    traits=_traits,
)
