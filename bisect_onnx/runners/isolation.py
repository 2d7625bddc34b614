"""Find out what this kernel offers, and say which protections follow from it."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Without `site`, the supervisor starts in a few milliseconds.
_START = "import sys; sys.path.append(sys.argv[1]); from supervisor.main import main; main()"
SUPERVISOR = (sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parent))
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Isolation:
    features: frozenset[str]  # the names are those of `supervisor.probe`

    def _has(self, *features: str) -> bool:
        return not self.features.isdisjoint(features)

    @property
    def reads_crash_sites(self) -> bool:
        return self._has("ptrace")

    @property
    def protections(self) -> dict[str, bool]:
        return {
            "no network": self._has("net-namespace", "net-filter"),
            "no writes elsewhere": self._has("mount-namespace", "landlock"),
            "no surviving process": self._has("pid-namespace", "ptrace", "subreaper"),
        }

    @property
    def missing(self) -> list[str]:
        return [name for name, on in self.protections.items() if not on]

    @property
    def confines(self) -> bool:
        return self._has("net-namespace", "net-filter", "mount-namespace", "landlock")

    def describe(self) -> str:
        on = ", ".join([*(name for name, on in self.protections.items() if on), "time and memory limits"])
        return on + (f"; NOT enforced: {', '.join(self.missing)}" if self.missing else "")


@cache
def available() -> Isolation:
    probe = subprocess.run(
        SUPERVISOR, input=b'{"probe": true}\n', capture_output=True, timeout=PROBE_SECONDS, check=True
    )
    return Isolation(frozenset(json.loads(probe.stdout)))


def unconfined() -> Isolation:
    """What `--sandbox off` keeps: the clean-up, and the means to observe."""
    return Isolation(available().features & {"ptrace", "audit", "subreaper"})
