"""Export networks of the zoo, as torch.onnx.export does by default. It needs the packages of `zoo.EXPORTER`.

Usage: python -m benchmarks.zoo.export OUTPUT_DIR NAME ...

Each gets OUTPUT_DIR/NAME/model.onnx, with a sample in `given/` (for --inputs) and another in `unseen/` (for the judge).
"""

import sys
from pathlib import Path

import numpy as np
import torch

from . import known, pretrained, unseen

MODELS = known.MODELS | unseen.MODELS | pretrained.MODELS


def export(name, folder):
    torch.manual_seed(0)
    build, inputs = MODELS[name]
    network, place = build().eval(), folder / f"{name}.partial"
    if name not in pretrained.MODELS:
        for weight in network.parameters():
            weight.data += 0.05 * torch.randn_like(weight)  # no layer stays at zero or one
    for kind in ("unseen", "given"):
        (place / kind).mkdir(parents=True, exist_ok=True)
        for number, value in enumerate(sample := inputs()):
            np.save(place / kind / f"input_{number}.npy", value.numpy())
    names = [f"input_{number}" for number in range(len(sample))]
    opset = pretrained.OPSETS.get(name)
    torch.onnx.export(network, sample, place / "model.onnx", input_names=names, opset_version=opset, verbose=False)
    place.rename(folder / name)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1]))
