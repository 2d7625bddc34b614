"""Convert a model with pnnx.

Usage: python run_pnnx.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys


def find_pnnx() -> str | None:
    """The binary itself. The wheel's own `pnnx` command imports torch, and hides how the binary ended."""
    spec = importlib.util.find_spec("pnnx")
    for folder in (spec.submodule_search_locations or []) if spec else []:
        if os.path.isfile(os.path.join(folder, "pnnx")):
            return os.path.join(folder, "pnnx")
    return shutil.which("pnnx")


def main(model: str, options: str = "{}") -> None:
    binary = find_pnnx()
    if binary is None:
        print("pnnx is not installed. Get it with: pip install --no-deps pnnx", file=sys.stderr)
        sys.exit(127)
    os.execv(binary, [binary, model, *(f"{key}={value}" for key, value in json.loads(options).items())])


if __name__ == "__main__":
    main(*sys.argv[1:])
