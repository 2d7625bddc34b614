"""The `pnnx` preset."""

from collections.abc import Mapping
from typing import Any

from ..errors import BadInput
from .oracle import Preset

OPTIONS = {"fp16": "0 or 1: store weights in half precision (default 1)", "optlevel": "0, 1 or 2 (default 2)"}
VALUES = {"fp16": ("0", "1"), "optlevel": ("0", "1", "2")}


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    for key, value in options.items():
        if value not in VALUES[key]:
            raise BadInput(f"pnnx does not take {key}={value}.", f"Use one of: {', '.join(VALUES[key])}")
    return dict(options)


PRESET = Preset(
    name="pnnx",
    summary="pnnx, the converter for ncnn",
    package="pnnx",
    driver="run_pnnx.py",
    options=OPTIONS,
    settings=_settings,
    needs_inputs=lambda settings, model: False,
    requirements=lambda version: [],
    dropped=("torch",),
    pip_flags=("--no-deps",),
    harmless=tuple(OPTIONS),
    program="pnnx",
)
