"""The `iree` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import BadInput
from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import RUN, flags, needs_samples, numbers, switches

ON_THE_CPU = ("llvm-cpu", "vmvx")


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    settings = {**options, **switches(options, "run"), **numbers(options, opset=range(100)), **flags(options)}
    if options.get("backend", ON_THE_CPU[0]) in ON_THE_CPU and "-target-triple" not in options.get("flags", ""):
        return settings
    if settings.get("run"):
        raise BadInput("What IREE compiles for another device is not run here.", "Leave out --compare and run=true.")
    return settings | {"load": False}


PRESET = Preset(
    name="iree",
    summary="IREE: import, compile, and load the result",
    options={
        "backend": "as for --iree-hal-target-backends (default llvm-cpu)",
        "flags": "further flags for iree-compile, such as '--iree-opt-level=O3'",
        "opset": "older models are upgraded to this one on import; 0 leaves them (default 17)",
        **RUN,
    },
    settings=_settings,
    needs_inputs=needs_samples,
    harmless=("backend", "opset", "run"),
    package="iree-base-compiler",
    driver=Path(__file__).with_name("run_iree.py"),
    preload=("run_iree",),
    requirements=lambda version: [f"iree-base-runtime=={version}", "onnx"],
    for_compare={"run": "true"},
    traits=lambda settings: Traits(
        writes_outputs=settings.get("load", True), fixes_shapes=bool(settings.get("static"))
    ),
)
