"""Convert a model with pnnx.

Usage: python run_pnnx.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import traceback


def find_pnnx() -> str | None:
    """The binary itself. The wheel's own `pnnx` command imports torch, and hides how the binary ended."""
    spec = importlib.util.find_spec("pnnx")
    for folder in (spec.submodule_search_locations or []) if spec else []:
        if os.path.isfile(os.path.join(folder, "pnnx")):
            return os.path.join(folder, "pnnx")
    return shutil.which("pnnx")


def layer_types(path: str) -> set[str]:
    if not os.path.isfile(path):
        return set()
    with open(path, errors="replace") as file:
        return {line.split()[0] for line in file.readlines()[2:] if line.strip()}


def unconverted(model: str) -> list[str]:
    """pnnx writes an operator that it has no ncnn layer for as it is, and exits with 0."""
    folder, name = os.path.split(model)
    stem = os.path.join(folder, (name.rpartition(".")[0] if "." in name else name).replace("-", "_"))
    own = layer_types(stem + ".pnnx.param")
    return sorted(kind for kind in layer_types(stem + ".ncnn.param") if kind in own or "." in kind or "::" in kind)


def main(model: str, options: str = "{}") -> None:
    binary = find_pnnx()
    if binary is None:
        print("pnnx is not installed. Get it with: pip install --no-deps pnnx", file=sys.stderr)
        sys.exit(127)
    settings = json.loads(options)
    flags = [f"{key}={value}" for key, value in settings.items() if key != "flags"]
    if any(flag.startswith("inputshape") and re.search(r"\[\]|\](,|$)", flag) for flag in flags):
        print("pnnx's inputshape cannot describe a scalar or a bool, so there is no verdict.", file=sys.stderr)
        sys.exit(126)
    code = subprocess.run([binary, model, *flags, *settings.get("flags", [])], check=False).returncode
    if code:
        sys.exit(128 - code if code < 0 else code)
    if left := unconverted(model):
        print("Left unconverted:", *left)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:
        traceback.print_exc()
        print("That error is this script's, not the converter's, so there is no verdict on the model.", file=sys.stderr)
        sys.exit(126)
