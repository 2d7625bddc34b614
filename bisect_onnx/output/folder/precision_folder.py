"""The folder that `precision` writes."""

from collections.abc import Iterable, Mapping
from typing import Any

from .result_folder import ResultFolder

KEEP = "keep.txt"


class PrecisionFolder(ResultFolder):
    details, further = "precision.json", (KEEP,)

    def _holds_own_work(self, old: dict[str, Any]) -> bool:
        return (self.path / KEEP).read_bytes() != keep_file(old["keep"])


def keep_file(nodes: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(f"{node['name']}\n" for node in nodes).encode()
