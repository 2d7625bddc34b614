"""What the sandbox refused a run that the user's own shell would have allowed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..isolation import Isolation

MOST_NAMED = 100


@dataclass(frozen=True)
class Refusals:
    """Each path exists. A folder that ends in a slash was to be written into, and any other path to be changed."""

    unwritten: frozenset[str]
    unmoved: frozenset[str]  # folders. Most programs copy where they cannot rename, so these are not named
    reached: frozenset[str]  # folders that a view only linked to, and which the run was about to change
    unconnected: bool

    @classmethod
    def of(cls, report: Mapping[str, Any], isolation: Isolation, scratch: str) -> "Refusals":
        def allowed(key: str) -> frozenset[str]:
            paths = (_existing(path) for path in report.get(key, ()) if not path.startswith(scratch))
            return frozenset(filter(_may_change, paths if isolation.separates_runs else ()))

        unconnected = isolation.blocks_network and bool(report.get("unconnected"))
        return cls(allowed("unwritten"), allowed("unmoved"), frozenset(report.get("reached", ())), unconnected)

    def wanted(self, isolation: Isolation, widely: bool = False) -> frozenset[str]:
        """What a further run can be given a throwaway copy of. `widely` takes the whole folder of each path."""
        paths = self.unwritten | self.unmoved if isolation.covers_folders else frozenset()
        return self.reached | paths | (frozenset(map(os.path.dirname, paths if widely else ())) - {"/"})

    def describe(self) -> list[str]:
        folders = sorted({os.path.dirname(path) for path in self.unwritten})[:MOST_NAMED]
        writes = [f"a write in {folder}" for folder in folders]
        return ["a network connection", *writes] if self.unconnected else writes


def _existing(path: str) -> str:
    """New files often have random names, so they are known by their folder."""
    while not os.path.lexists(path):
        path = os.path.join(os.path.dirname(path.rstrip("/")), "")
    return path


def _may_change(path: str) -> bool:
    return os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK)
