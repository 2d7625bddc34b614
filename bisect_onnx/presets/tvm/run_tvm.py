"""Import a model into TVM's Relax, compile it, load the result, and run that if the option `run` is set.

Usage: python run_tvm.py MODEL [OPTIONS_AS_JSON]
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
    import numpy as np
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx


def main(model: str, options: dict[str, Any]) -> None:
    proto = onnx.load(model)
    feeds = driving.samples(proto.graph) if options.get("run") or options.get("static") else {}
    shapes = {name: list(data.shape) for name, data in feeds.items()} if options.get("static") else None
    target = tvm.target.Target(options.get("target", "llvm"))
    module = converter(from_onnx, proto, shape_dict=shapes)
    module = converter(tvm.relax.transform.DecomposeOpsForInference(), module)
    built = converter(tvm.relax.build, module, target)
    if not options.get("load", True):
        return
    machine = converter(tvm.relax.VirtualMachine, built, tvm.cpu())
    if options.get("run"):
        tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
        results = converter(machine["main"], *map(tensor, feeds.values()))
        results = [results] if len(proto.graph.output) == 1 else results
        # A shape comes as a tuple.
        driving.save_outputs(result.numpy() if hasattr(result, "numpy") else np.array(result) for result in results)


if __name__ == "__main__":
    driving.start(main)
