"""What a Polygraphy user would write to find wrong values in a runtime that has an interpreter of its own.

Usage: python peer_compare.py MODEL COMMAND ...

COMMAND also gets the model, a folder of inputs and one for outputs, as run_converter.py takes them.
Exit 3 is a mismatch.
"""

import os
import subprocess
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

model, *command = sys.argv[1:]
session, rng = ort.InferenceSession(model, providers=["CPUExecutionProvider"]), np.random.default_rng(0)
feeds = {value.name: rng.normal(size=value.shape).astype(np.float32) for value in session.get_inputs()}
with tempfile.TemporaryDirectory() as folder:
    for number, data in enumerate(feeds.values()):
        np.save(f"{folder}/input_{number}.npy", data)
    subprocess.run([*command, model, folder, folder], check=True)
    for number, expected in enumerate(session.run(None, feeds)):
        found = np.load(f"{folder}/output_{number}.npy")
        if found.size != expected.size or not np.allclose(found.ravel(), expected.ravel(), 1e-2, 1e-4):
            sys.exit(3)
