"""The `pnnx` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...oracles.preset import Preset
from ...runners.job import MODEL_FILE
from ..options import check_choices

OPTIONS = {"fp16": "0 or 1: store weights in half precision (default 1)", "optlevel": "0, 1 or 2 (default 2)"}
VALUES = {"fp16": ("0", "1"), "optlevel": ("0", "1", "2")}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    check_choices(options, VALUES)
    return dict(options)


PRESET = Preset(
    name="pnnx",
    summary="pnnx, the converter for ncnn",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=lambda settings, model: False,
    harmless=tuple(OPTIONS),
    package="pnnx",
    driver=Path(__file__).with_name("run_pnnx.py"),
    dropped=("torch",),
    bare=("pnnx",),
    program="pnnx",
    arguments=lambda settings, model, _: [MODEL_FILE, *(f"{key}={value}" for key, value in settings.items())],
)
