"""Tell which converter a user's script runs, from the files that it read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

IN_PACKAGES = re.compile(r"(/[^\s\"':]*/(?:site|dist)-packages)/([^\s\"':]+)")
EVERYWHERE = {"numpy", "onnx", "protobuf", "ml-dtypes", "setuptools", "pip", "typing-extensions", "onnx-bisect"}


def converter_among(read: Sequence[Path], blamed: Sequence[str], ours: Sequence[str] = ()) -> str | None:
    """The converter's name and release. `blamed` has the paths of the failing code, outermost first.

    `ours` are packages that we run beside it.
    None unless the failure is in one package, or only one was read that no other needs.
    """
    files: dict[str, set[str]] = defaultdict(set)
    for found in filter(None, (IN_PACKAGES.fullmatch(str(path)) for path in read)):
        files[found[1]].add(re.sub(r"__pycache__/(\w+)\..*", r"\1.py", found[2]))
    used: dict[Distribution, set[str]] = {}
    for folder, names in files.items():
        for distribution in distributions(path=[folder]):
            listed = {line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines()}
            if not listed.isdisjoint(name for name in names if not name.endswith(".pth")):
                used[distribution] = listed
    needed = EVERYWHERE.union(ours, *map(_requirements, used))
    left = [distribution for distribution in used if canonicalize_name(distribution.name) not in needed]
    for _, name in (found for text in blamed for found in IN_PACKAGES.findall(text)):
        owner = next((distribution for distribution, listed in used.items() if name in listed), None)
        if owner and (canonicalize_name(owner.name) not in EVERYWHERE or (owner.name == "onnx" and not left)):
            return f"{owner.name} {owner.version}"
    # One tool may come as several packages, such as its library and its bindings.
    if len({(canonicalize_name(d.name).partition("-")[0], d.version) for d in left}) == 1:
        first = min(left, key=lambda distribution: distribution.name)
        return f"{first.name} {first.version}"
    return None


def _requirements(distribution: Distribution) -> set[str]:
    names = set[str]()
    for text in distribution.requires or ():
        with suppress(InvalidRequirement):
            names.add(canonicalize_name(Requirement(text).name))
    return names
