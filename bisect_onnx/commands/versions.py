"""Which releases of a converter have a repro's failure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from ..errors import BadInput, NoFailure, UnusableOracle
from ..failures.signature import Verdict
from ..oracles import environments
from ..presets import PRESETS
from ..presets.resolve import OracleRequest
from ..search.boundary import span
from ..testbed.progress import Listener
from .replay import Agree, ask, opened, rerun, with_recorded_options
from .setup import outside_errors, set_up

SKIPPED = "skipped"
WORDS = {Verdict.SAME: "fails", Verdict.OTHER: "fails in another way", Verdict.PASS: "passes"}


@dataclass(frozen=True)
class Answer:
    package: str
    first_bad: str
    last_good: str | None  # the release before it. None if the oldest release tried already fails
    last_bad: str
    first_fixed: str | None
    tried: Mapping[str, tuple[str, str]]  # the result of each, and why it was skipped

    def to_json(self) -> dict[str, Any]:
        return {
            "package": self.package,
            "first_bad": self.first_bad if self.last_good else None,
            "oldest_failing": self.first_bad,
            "first_fixed": self.first_fixed,
            "releases": [{"version": v, "result": result, "detail": why} for v, (result, why) in self.tried.items()],
        }

    def sentences(self) -> list[str]:
        name = self.package
        if not self.last_good:
            lines = [f"The oldest release tried, {name} {self.first_bad}, already fails."]
        elif self.tried[self.last_good][0] == "passes":
            lines = [f"The first bad release is {name} {self.first_bad}. {self.last_good} passes."]
        else:
            older = f"{self.last_good} fails in another way, which may hide it."
            lines = [f"The first bad release is {name} {self.first_bad}. {older}"]
        if not self.first_fixed:
            lines.append(f"It is not fixed: the newest release tried, {self.last_bad}, still fails.")
        elif self.tried[self.first_fixed][0] == "passes":
            lines.append(f"It is fixed in {name} {self.first_fixed}. {self.last_bad} still fails.")
        else:
            lines.append(f"It is gone in {name} {self.first_fixed}, but the model fails there in another way.")
        skipped = [version for version, (result, _) in self.tried.items() if result == SKIPPED]
        return lines + [f"Skipped, since they would not install or start: {', '.join(skipped)}."] * bool(skipped)


def versions(
    source: Path, request: OracleRequest, overrides: Mapping[str, Any], agree: Agree, listener: Listener
) -> Answer:
    with outside_errors(), opened(source, overrides) as (repro, folder):
        recorded = repro.recorded.oracle
        preset = PRESETS.get(str(request.spec).partition("@")[0] or recorded.preset or "")
        if not (preset and preset.package) or "@" in str(request.spec):
            choices = ", ".join(name for name, other in PRESETS.items() if other.package)
            raise BadInput(
                "versions needs a preset whose releases pip can install, without a version.",
                f"Name one with --oracle: {choices}",
            )
        if preset.name == recorded.preset:
            request = with_recorded_options(recorded, preset, request, agree)
            if recorded.extras and not request.extras:
                ask(agree, f"install and run these packages: {', '.join(recorded.extras)}")
                request = replace(request, extras=recorded.extras)
        tried: dict[str, tuple[str, str]] = {}

        def fails(version: str) -> bool | None:
            if version not in tried:
                release = replace(request, spec=f"{preset.name}@{version}")
                try:
                    with set_up(release, repro.settings, folder, listener.say) as setup:
                        verdict, failure = rerun(repro, setup, folder, Listener())
                    tried[version] = WORDS[verdict], str(failure or "")
                except UnusableOracle as error:
                    tried[version] = SKIPPED, " ".join(str(error).splitlines()[:-1])
                listener.say(f"{preset.package} {version}: {': '.join(filter(None, tried[version]))}")
            return None if tried[version][0] == SKIPPED else tried[version][0] == WORDS[Verdict.SAME]

        releases = environments.releases(preset)
        known = recorded.version if preset.name == recorded.preset else None
        bad = _a_failing_release(releases, known, fails)
        if bad is None and all(result == SKIPPED for result, _ in tried.values()):
            raise UnusableOracle(f"No release of {preset.package} would install and start.", "See why above.")
        if bad is None:
            raise NoFailure(f"No release of {preset.package} fails in this way.", "Check the repro's options.")
        before, first, last, after = span(releases, bad, fails)
        return Answer(preset.package, first, before, last, after, {v: tried[v] for v in releases if v in tried})


def _a_failing_release(releases: Sequence[str], known: str | None, fails: Callable[[str], bool | None]) -> str | None:
    """The repro's own release is the likeliest, and then the newest."""

    def is_known(version: str) -> bool:
        try:
            return Version(version).public == Version(known or "").public
        except InvalidVersion:
            return False

    return next(filter(fails, [*filter(is_known, releases), *reversed(releases)]), None)
