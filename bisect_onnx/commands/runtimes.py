"""Find the oracles that run what the user's oracle converts, and compare its results."""

from collections.abc import Iterator
from dataclasses import replace

from ..oracles import environments, installed
from ..oracles.preset import Preset
from ..oracles.protocol import Oracle
from ..presets import PRESETS
from ..presets.resolve import OracleRequest
from ..testbed.settings import Settings


def runtimes(request: OracleRequest, oracle: Oracle, settings: Settings) -> Iterator[OracleRequest]:
    """Each is to be set up with `compare`. Raises `Error` if one cannot be had."""
    preset = request.preset
    if preset and preset.run_by and not (settings.remote or settings.cluster):
        request = _with_runtime(request, preset, PRESETS[preset.run_by], oracle.spec.version or "")
    elif settings.compare or not oracle.traits.writes_outputs:
        return
    elif preset and preset.package and not request.python and "@" in str(request.spec):
        request = replace(request, spec=f"{preset.name}@{oracle.spec.version}")  # `latest` need not be looked up again
    yield request
    # --compare sets options for a sharp comparison, and the user's converter has run without them.
    usual = request.preset.without_compare if request.preset else {}
    if usual.keys() - request.options.keys():
        yield replace(request, options={**usual, **request.options})


def _with_runtime(request: OracleRequest, preset: Preset, runtime: Preset, version: str) -> OracleRequest:
    """An environment with the same release of the converter. One that is there already comes first."""
    for found in filter(None, [installed.in_active_environment(runtime), *environments.existing(runtime)]):
        if (probed := installed.probe(found.python, preset.package)) and probed[0].version == version:
            if found.extras:  # by its name, a repro can say how to get it again
                return OracleRequest(f"{runtime.name}@{found.version}", request.options, extras=found.extras)
            return OracleRequest(runtime.name, request.options, found.python)
    return OracleRequest(f"{runtime.name}@latest", request.options, extras=[f"{preset.package}=={version}"])
