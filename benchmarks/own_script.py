"""How much longer a user's own rknn script takes than the preset with the same settings.

Usage: python -m benchmarks.own_script [--with torch==2.13.0] [--strategy quick]

The script has the habits of those in rknn's model zoo: a fixed mean and deviation for three channels, a list of
calibration images, and fixed paths. It is given to onnx-bisect unchanged, and without --preload.
"""

import argparse
import shlex
import shutil
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

from . import cases
from .__main__ import bisect

CASE, IMAGES, SIDE = cases.CASES["rknn-resize"], 4, 160
MEAN, DEVIATION = [[123.675, 116.28, 103.53]], [[58.395, 57.12, 57.375]]
SCRIPT = f"""import sys
from rknn.api import RKNN

rknn = RKNN(verbose=False)
rknn.config(mean_values={MEAN}, std_values={DEVIATION}, target_platform=sys.argv[2])
if rknn.load_onnx(model=sys.argv[1]) != 0:
    sys.exit("The model was not loaded.")
if rknn.build(do_quantization=True, dataset="./dataset.txt") != 0:
    sys.exit("The model was not built.")
if rknn.export_rknn("./model.rknn") != 0:
    sys.exit("The model was not exported.")
rknn.release()
"""


def lay_out(model):
    shutil.copy(model, "model.onnx")
    Path("convert.py").write_text(SCRIPT)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (IMAGES, SIDE, SIDE, 3), np.uint8)):
        Image.fromarray(pixels).save(f"{number}.png")
    Path("dataset.txt").write_text("".join(f"./{number}.png\n" for number in range(IMAGES)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--strategy", default="default")
    options = parser.parse_args()
    model, (preset, _, version) = cases.model_path(CASE, cases.HERE / "models").resolve(), CASE["oracle"].partition("@")
    python = environments.obtain(PRESETS[preset], version, options.extras, print).python
    settings = f"-Omean_values={MEAN}", f"-Ostd_values={DEVIATION}", "-Odataset=dataset.txt"
    oracles = {
        "preset": ["--oracle", preset, "--oracle-python", python, *settings],
        "script": ["--oracle", shlex.join([str(python), "convert.py", "model.onnx", "rk3588"])],
    }
    seconds = {}
    print("| Oracle | Nodes | Status | Calls | Seconds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as results, chdir(folder):
        lay_out(model)
        for name, arguments in oracles.items():
            start = time.monotonic()
            result = bisect("model.onnx", *arguments, f"--strategy={options.strategy}", "-o", Path(results, name))
            seconds[name] = time.monotonic() - start
            cells = name, result["minimal"]["nodes"], result["status"], result["oracle_calls"], f"{seconds[name]:.1f}"
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"\nThe script takes {seconds['script'] / seconds['preset']:.1f} times as long.")


if __name__ == "__main__":
    main()
