"""The versions and hardware that a maintainer asks for."""

import importlib.metadata
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...oracles.protocol import Oracle


def environment(oracle: Oracle, elsewhere: Mapping[str, str]) -> dict[str, str]:
    """`elsewhere` describes the machine that ran the oracle, if this one did not."""
    machine = {key: value for key, value in elsewhere.items() if key != "home"} or _this_machine()
    found = oracle.describe()
    found |= {key: value for key, value in machine.items() if key not in found}
    tools = ("onnx-bisect", "onnx", "onnxruntime")
    found["Reduced and checked with"] = ", ".join(f"{name} {_version(name)}" for name in tools)
    return found


def _this_machine() -> dict[str, str]:
    found = {"Python": platform.python_version()}
    found["OS"] = f"{_distribution()}, {platform.system()} {platform.release()}, {' '.join(platform.libc_ver())}"
    found["CPU"] = f"{_first(Path('/proc/cpuinfo'), 'model name') or 'unknown'} ({platform.machine()})"
    gpus = {_first(path, "Model") for path in Path("/proc/driver/nvidia/gpus").glob("*/information")} - {""}
    if gpus:
        found["GPU"] = f"{', '.join(sorted(gpus))}; {_first(Path('/proc/driver/nvidia/version'), 'NVRM version')}"
    return found


def _distribution() -> str:
    with suppress(OSError, KeyError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()


def _first(path: Path, label: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{label}\s*:\s*(.+)", path.read_text(errors="replace"), re.MULTILINE):
            return found[1]
    return ""


def _version(package: str) -> str:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return "(version unknown)"
