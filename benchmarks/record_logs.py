"""Record what a real tool prints for small models that many converters refuse. The tests' corpus is made with it.

Usage: python -m benchmarks.record_logs NAME ORACLE [MODULE_TO_PRELOAD ...]

Each trigger is run alone, then under other names and sizes among other nodes, then twice in one model. Runs of one
trigger get one label. Read the logs afterwards, and correct the labels where that is wrong.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import onnx

from bisect_onnx.commands.setup import set_up
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.graph.names import names
from bisect_onnx.model.samples import made_up
from bisect_onnx.model.samples.controls import control_models
from bisect_onnx.presets.resolve import OracleRequest
from bisect_onnx.runners.scratch import scratch_folder
from bisect_onnx.scrub import Scrubber
from bisect_onnx.testbed.policy import PATIENT, Policy
from bisect_onnx.testbed.settings import Settings

FOLDER = Path(__file__).parent.parent / "fixtures" / "logs"
# From X to Y, which are float[1,4,SIDE,SIDE]. A name in capitals is replaced for each variant.
TRIGGERS = {
    "healthy": "[N] Y = Tanh(X)",
    "custom Warp": "[N] Y = lab.Warp(X)",
    "custom Blend": "[N] Y = lab.Blend(X)",
    "Det": "[N] A = Det(X) B = Constant <value_ints = [2, 3]> () C = Unsqueeze(A, B) Y = Add(X, C)",
    "Unique": "[N] A = Unique(X) B = ReduceMax <keepdims = 0> (A) Y = Add(X, B)",
    "Bernoulli": "[N] Y = Bernoulli(X)",
    "Hardmax": "[N] Y = Hardmax <axis = 1> (X)",
    "Shrink": "[N] Y = Shrink <lambd = 0.2> (X)",
    "cubic Resize": 'A = Shape(X) [N] Y = Resize <mode = "cubic", exclude_outside = 1> (X, "", "", A)',
    "strings": "[N] A = Cast <to = 8> (X) Y = Cast <to = 1> (A)",
    "uint16": "[N] A = Cast <to = 4> (X) Y = Cast <to = 1> (A)",
    "BitShift": 'A = Cast <to = 2> (X) [N] B = BitShift <direction = "LEFT"> (A, A) Y = Cast <to = 1> (B)',
    "dynamic quantization": "[N] A, B, C = DynamicQuantizeLinear(X) Y = DequantizeLinear(A, B, C)",
    "bad broadcast": "A = Constant <value_floats = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]> () [N] Y = Mul(X, A)",
    "bad Reshape": "A = Constant <value_ints = [7, 11]> () [N] B = Reshape(X, A) C = Shape(X) Y = Reshape(B, C)",
    "bad axis": "[N] Y = Softmax <axis = 9> (X)",
    "bad perm": "[N] Y = Transpose <perm = [0, 1, 1, 7]> (X)",
}
VARIANTS = {
    "alone": (4, ["t0 t1 t2 t3 t4 n0"], "", "t0", "t1"),
    "among others": (
        6,
        ["features scores mask indices hidden head"],
        "[stem] first = Relu(input) [norm] features = Neg(first) {} [tail] output = Sigmoid(scores)",
        "input",
        "output",
    ),
    "twice": (8, ["x mid_1 tmp_a tmp_b tmp_c node_17", "mid_1 y_2 tmp_d tmp_e tmp_f node_204"], "", "x", "y_2"),
}


def build(trigger, variant):
    side, copies, frame, first, last = variant
    nodes = [trigger] * len(copies)
    for index, words in enumerate(copies):
        for capital, name in zip("XYABCN", words.split(), strict=True):
            nodes[index] = re.sub(rf"\b{capital}\b", name, nodes[index])
    kind, body = f"float[1,4,{side},{side}]", (frame or "{}").format(" ".join(nodes))
    opsets = '"": 17' + ', "lab": 1' * ("lab." in trigger)
    return onnx.parser.parse_model(
        f"<ir_version: 8, opset_import: [{opsets}]> main ({kind} {first}) => ({kind} {last}) {{ {body} }}"
    )


def main(name, oracle, *preload):
    models = [("healthy", "control", proto) for proto in control_models()]
    models += [(label, how, build(text, v)) for label, text in TRIGGERS.items() for how, v in VARIANTS.items()]
    settings, runs = Settings(timeout=120), []
    with scratch_folder() as folder, set_up(OracleRequest(oracle, preload=preload), settings, folder, print) as setup:
        places = [path.parents[1] for path in setup.oracle.files if path.name.startswith("python")]
        folders = {Path.cwd(): "/project", **dict.fromkeys([*places, sys.base_prefix], "/env")}
        scrub = Scrubber(folders={Path(k): v for k, v in (folders | setup.oracle.private_folders()).items()})
        with setup.open_testbed(settings, folder) as testbed:
            for label, variant, proto in models:
                onnx.save(proto, folder / "model.onnx")
                model = load(folder / "model.onnx", folder)
                model = replace(model, samples=next(made_up.guesses(model, {}, {}, "bland")))
                run = testbed.run(render(model), Policy.of(settings, shortcuts=True), PATIENT)
                crash = run.crashes[0] if run.crashes else None  # stored as if it were the command's own
                run = replace(run, ending="signal", code=crash.signal, frames=crash.frames) if crash else run
                runs.append(
                    {
                        "label": label,
                        "variant": variant,
                        "names": sorted({name for found in names(proto).values() for name in found}),
                        "operators": sorted({node.op_type for node in model.nodes}),
                        "ending": [run.ending, run.code],
                        "frames": [[frame.module, frame.offset] for frame in run.frames[:12]],
                        "log": scrub(run.log),
                    }
                )
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
