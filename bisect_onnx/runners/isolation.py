"""Find out what this kernel offers, and say which protections follow from it."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent / "supervisor"
# Under a name of its own, the package meets nothing that is installed beside a converter.
START = (
    "import sys; package = sys.modules['_supervisor'] = type(sys)('_supervisor'); package.__path__ = [sys.argv[1]]; "
    "package.TYPE_CHECKING = False; from _supervisor.{module} import main; main()"
)
# Without `site`, the supervisor starts in milliseconds.
SUPERVISOR = (sys.executable, "-I", "-S", "-c", START.format(module="main"), str(SOURCES))
PROBE_SECONDS = 60
NO_NETWORK = frozenset({"net-namespace", "net-filter"})


@dataclass(frozen=True)
class Isolation:
    features: frozenset[str]  # the names are those of `supervisor.probe`, and `sweep` of `device.sh`

    def _has(self, *features: str) -> bool:
        return not self.features.isdisjoint(features)

    @property
    def reads_crash_sites(self) -> bool:
        return not self.why_no_crash_sites

    @property
    def why_no_crash_sites(self) -> str | None:
        if self._has("sweep"):
            return "no Python 3.8 or newer"
        return "not x86-64 or Arm" if self._has("unknown-processor") else None if self._has("ptrace") else "no ptrace"

    @property
    def blocks_network(self) -> bool:
        return self._has(*NO_NETWORK)

    @property
    def covers_folders(self) -> bool:
        """Whether writes anywhere can be made to succeed, and then be thrown away."""
        return self._has("mount-namespace")

    @property
    def protections(self) -> dict[str, bool]:
        return {
            "no network": self.blocks_network,
            "no writes elsewhere": self._has("mount-namespace", "landlock"),
            "no surviving process": self._has("pid-namespace", "ptrace", "subreaper", "sweep"),
        }

    @property
    def missing(self) -> list[str]:
        return [name for name, on in self.protections.items() if not on]

    @property
    def remedy(self) -> str:
        """What would bring the missing protections."""
        if self._has("sweep"):
            return "Put Python 3.8 or newer on the device's PATH as python3"
        if sys.platform != "linux" and not self.features:
            return "Run it on Linux"
        return (
            "Allow user namespaces (see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, "
            "or the container's settings), or on Linux 5.13 and newer Landlock"
        )

    @property
    def confines(self) -> bool:
        return self.blocks_network or self.separates_runs

    @property
    def separates_runs(self) -> bool:
        """Whether runs at the same time cannot write to each other's files."""
        return self._has("mount-namespace", "landlock")

    def under(self, sandbox: str) -> "Isolation":
        """What is left with that value of `--sandbox`. `off` keeps the clean-up, and the means to observe."""
        if sandbox == "off":
            return Isolation(self.features & {"ptrace", "unknown-processor", "audit", "subreaper", "sweep"})
        return Isolation(self.features - NO_NETWORK) if sandbox == "network" else self

    def describe(self) -> str:
        on = ", ".join([*(name for name, on in self.protections.items() if on), "time and memory limits"])
        return on + (f"; NOT enforced: {', '.join(self.missing)}" if self.missing else "")


@cache
def available() -> Isolation:
    probe = subprocess.run(SUPERVISOR, input=b"{}\n", capture_output=True, timeout=PROBE_SECONDS, check=True)
    return Isolation(frozenset(json.loads(probe.stdout)))
