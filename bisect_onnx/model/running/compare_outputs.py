"""Compare a converter's outputs with the expected ones. Exits with 1 if they differ.

Usage: python compare_outputs.py EXPECTED_FOLDER OUTPUTS_FOLDER

The first folder holds output_<position>.npy from unoptimized onnxruntime, tolerances.json, and
rounding_<position>.npy, which says how far rounding can move each element.
"""

from __future__ import annotations

import glob
import json
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

CERTAIN = 1e30  # the excess of a difference that no rounding explains
ROUNDING = "their last bits"


def from_archive(path: str, position: int, name: str) -> Any:
    """Raises KeyError if the .npz file lacks this output."""
    with np.load(path) as archive:
        return archive[next((key for key in (name, f"output_{position}") if key in archive), f"arr_{position}")]


def read_output(folder: str, position: int, name: str) -> Any:
    stem = os.path.join(folder, f"output_{position}")
    for path in (stem + ".npy", os.path.join(folder, name.replace("/", "_") + ".npy")):
        if os.path.isfile(path):
            return np.load(path)
    for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*.npz"))):
        with suppress(KeyError):
            return from_archive(path, position, name)
    import onnx

    with open(stem + ".pb", "rb") as file:
        return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(file.read()))


def difference(expected: Any, actual: Any, rtol: float, atol: Any, rounding: Any = 0.0) -> tuple[str, float, str]:
    """The kind of difference, the worst error in multiples of the tolerance, and a description.

    `atol` and `rounding` are numbers, or have one for each element.
    """
    if expected.shape != actual.shape:
        return "shapes", CERTAIN, f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        return "values", CERTAIN if (expected.astype(str) != actual.astype(str)).any() else 0.0, "has other strings"
    want, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    finite = np.isfinite(want) & np.isfinite(got)
    wrong = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
    if wrong.any():
        return "NaN or infinity", CERTAIN, f"is {got[wrong][0]} where {want[wrong][0]:.6g} is expected"
    if not finite.any():
        return "values", 0.0, ""
    want, got = want[finite], got[finite]
    atol, rounding = (np.broadcast_to(bound, expected.shape).ravel()[finite] for bound in (atol, rounding))
    with np.errstate(over="ignore"):
        errors = np.abs(got - want)
        excess = errors / np.maximum(atol + rtol * np.abs(want), 1 / CERTAIN)
    # A tight tolerance also finds what rounding explains. That is a lesser failure, and must not stand in for another.
    clear = (excess > 1) & (errors > rounding)
    worst = int(np.where(clear, excess, 0).argmax() if clear.any() else excess.argmax())
    return (
        "values" if clear.any() else ROUNDING,
        min(float(excess[worst]), CERTAIN),
        f"is {got[worst]:.6g} where {want[worst]:.6g} is expected",
    )


def worst_difference(expected_folder: str, outputs_folder: str) -> tuple[str, float, str] | None:
    with open(os.path.join(expected_folder, "tolerances.json")) as file:
        tolerances = json.load(file)
    found = []
    for entry in tolerances:
        position = entry["position"]
        expected = read_output(expected_folder, position, "")
        try:
            actual = read_output(outputs_folder, position, entry["name"])
        except Exception:
            return "files", CERTAIN, f"no readable output_{position}.npy was written"
        loose = entry.get("loose_shapes", False)
        if loose and expected.squeeze().shape == actual.squeeze().shape:
            actual = actual.reshape(expected.shape)
        measured = os.path.join(expected_folder, f"rounding_{position}.npy")
        rounding = np.load(measured) if os.path.isfile(measured) else 0.0
        atol = entry["atol"] + (rounding if entry["allows_rounding"] else 0.0)
        kind, excess, detail = difference(expected, actual, entry["rtol"], atol, rounding)
        if loose and kind == "shapes" and expected.ndim == actual.ndim and expected.size != actual.size:
            kind = "values"
        if excess > 1:
            found.append((kind, excess, f"output {position} {detail}"))
    return max(found, key=lambda item: (item[0] != ROUNDING, item[1]), default=None)


if __name__ == "__main__":
    worst = worst_difference(*sys.argv[1:])
    print(f"MISMATCH: the outputs differ in {worst[0]}: {worst[2]}" if worst else "The outputs agree.")
    sys.exit(1 if worst else 0)
