"""Import a model into IREE, compile it, load the result, and run that if the option `run` is set.

Usage: python run_iree.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import iree.runtime
    import numpy as np
    import onnx
    from iree.compiler.tools.binaries import find_tool
    from iree.compiler.tools.import_onnx import __main__ as importer

OLDEST_OPSET = 17  # IREE's manual says to upgrade older models to this one
DEMOTE = "--iree-input-demote-f64-to-f32"


def main(model: str, options: dict[str, Any]) -> None:
    proto, backend = onnx.load(model, load_external_data=False), options.get("backend", "llvm-cpu")
    opset = max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    wanted = options.get("opset", OLDEST_OPSET)
    upgrade = ["--opset-version", str(wanted)] if 0 < opset < wanted else []
    converter(importer.main, importer.parse_arguments([model, "-o", "model.mlir", *upgrade]))
    flags = [f"--iree-hal-target-backends={backend}", *options.get("flags", [])]
    if backend == "llvm-cpu" and not any("-target-cpu" in flag for flag in flags):
        flags.append("--iree-llvmcpu-target-cpu=generic")
    ends = [value.type.tensor_type.elem_type for value in (*proto.graph.input, *proto.graph.output)]
    if options.get("run") and onnx.TensorProto.DOUBLE in ends and not any(DEMOTE in flag for flag in flags):
        flags.append(f"{DEMOTE}=false")  # else it computes in float32, and still declares float64 to its caller
    # The binary itself: the Python function around it hides how it ended.
    driving.run_program(find_tool("iree-compile"), "model.mlir", "-o", "model.vmfb", *flags)
    if not options.get("load", True):
        return
    module = converter(iree.runtime.load_vm_flatbuffer_file, "model.vmfb", driver="local-sync")
    if options.get("run"):
        [name] = {name for name in module.vm_module.function_names if "$" not in name and name != "__init"}
        results = converter(module[name], *driving.samples(proto.graph).values())
        results = results if isinstance(results, (tuple, list)) else [results]
        arrays = (converter(r.to_host) if hasattr(r, "to_host") else np.array(r) for r in results)
        driving.save_outputs(driving.as_declared(arrays, proto.graph))


if __name__ == "__main__":
    driving.start(main)
