"""Run the lines that `precision` gave, as a user would, and measure the result on samples that it never saw.

Usage: python precision_judge.py FOLDER PRECISION_JSON before|after [CHANNEL_AXIS]

It runs in the quantizer's interpreter, and writes into the current folder. FOLDER is one of precision_cases.py.
The last line that it prints has the worst channel's RMS error as a share of its range, and the mean cosine.
"""

import json
import os
import sys
from glob import glob

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

folder, answer, when, axis = [*sys.argv[1:], "1"][:4]
with open(answer) as file:
    lines = json.load(file)["lines"]
if when == "before":
    lines = "keep = []" + lines.partition("\n]")[2]
plain = ort.SessionOptions()
plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
original = ort.InferenceSession(f"{folder}/model.onnx", plain)
names = [value.name for value in original.get_inputs()]
given, unseen = (
    [[f"{place}/input_{n}.npy" for n in range(len(names))] for place in sorted(glob(f"{folder}/{kind}/*"))]
    for kind in ("given", "unseen")
)


def fed(files):
    return {name: np.load(files[position]) for position, name in enumerate(names)}


class Reader:
    left = map(fed, given)

    def get_next(self):
        return next(self.left, None)


if "rknn" in lines.rpartition("\n")[2]:
    from rknn.api import RKNN

    scope = {"RKNN": RKNN, "rknn": RKNN()}
    scope["rknn"].config(target_platform="rk3588")
    scope["rknn"].load_onnx(f"{folder}/model.onnx")
    with open("dataset.txt", "w") as file:
        file.write("\n".join(map(" ".join, given)))
    exec(lines, scope)
    scope["rknn"].init_runtime()
    found = [scope["rknn"].inference(list(fed(one).values()), data_format=["nchw"] * len(one))[0] for one in unseen]
else:
    exec(lines, scope := {"calibration_reader": Reader()})
    # onnxruntime would compute float16 in float32.
    session = ReferenceEvaluator("float16.onnx") if "model" in scope else scope.get("session")
    session = session or ort.InferenceSession("quantized.onnx")
    found = [session.run(None, fed(one))[0] for one in unseen]

want, got = np.concatenate([original.run(None, fed(one))[0] for one in unseen]), np.concatenate(found)
flat_want, flat_got = want.reshape(len(want), -1), got.reshape(len(want), -1)
cosines = (flat_want * flat_got).sum(1) / np.linalg.norm(flat_want, axis=1) / np.linalg.norm(flat_got, axis=1)
want, got = (np.moveaxis(values, int(axis), 0).reshape(values.shape[int(axis)], -1) for values in (want, got))
errors = np.nan_to_num(np.sqrt(np.mean((want - got) ** 2, 1)) / np.ptp(want, axis=1), nan=np.inf)
print("\n" + json.dumps({"error": float(errors.max()), "cosine": float(np.nan_to_num(cosines).mean())}))
