"""The `tvm` preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import BadInput
from ...oracles.preset import Preset
from ...oracles.protocol import Traits
from ..options import RUN, STATIC, literal, needs_samples, switches


def _settings(options: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {**switches(options, "static", "run")}
    target = literal(options.get("target", "llvm"))
    if not isinstance(target, str | dict):
        raise BadInput(f"target={options['target']} is no target.", """Use a name, or JSON: {"kind": "llvm"}""")
    settings |= {"target": target} if "target" in options else {}
    kind = target.get("kind") if isinstance(target, dict) else target.partition(" ")[0]
    if kind == "llvm" and "mtriple" not in str(target):
        return settings
    if settings.get("run"):
        raise BadInput("What TVM compiles for another device is not run here.", "Leave out --compare and run=true.")
    return settings | {"load": False}


PRESET = Preset(
    name="tvm",
    summary="Apache TVM: import into Relax, compile, and load the result",
    options={"target": "as for tvm.target.Target: a name, or JSON (default llvm)", **STATIC, **RUN},
    settings=_settings,
    needs_inputs=needs_samples,
    harmless=("static", "run"),
    package="apache-tvm",
    aliases=("tvm",),
    driver=Path(__file__).with_name("run_tvm.py"),
    preload=("run_tvm",),
    requirements=lambda version: ["onnx"],
    for_compare={"run": "true"},
    for_input_shape={"static": "true"},
    traits=lambda settings: Traits(
        writes_outputs=settings.get("load", True), fixes_shapes=bool(settings.get("static"))
    ),
)
