"""A track is one oracle with one set of options, and the models that it gets. History is kept by track."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...errors import BadInput
from ...presets.resolve import OracleRequest, check_options
from ...testbed.settings import Settings
from .model_list import Entry


@dataclass
class Track:
    key: str  # without the converter's version
    request: OracleRequest
    settings: Settings
    entries: list[Entry] = field(default_factory=list)

    def settings_for(self, entry: Entry) -> Settings:
        return replace(self.settings, **entry.settings)


def tracks(specs: Sequence[str], shared: OracleRequest, settings: Settings, entries: Sequence[Entry]) -> list[Track]:
    """`shared` has what the user said for all oracles. Each takes the part that applies to it."""
    requests = [OracleRequest(spec) for spec in dict.fromkeys(specs)]
    names = [request.preset.name if request.preset else str(request.spec).strip() for request in requests]
    if len(set(names)) < len(names):
        raise BadInput("Two releases of one converter would share one history.", "Give each its own folder with -o.")
    found: dict[str, Track] = {}
    for entry in entries:
        try:
            shares = _shared_out(requests, {**shared.options, **entry.options})
            own = replace(settings, **entry.settings)
        except BadInput as error:
            raise BadInput(f"{entry.origin}: {error}") if entry.origin else error from None
        for name, request, options in zip(names, requests, shares, strict=True):
            words = [word for key in sorted(options) for word in ("-O", f"{key}={options[key]}")]
            key = f"{name} {shlex.join([*words, '--compare'] if own.compare else words)}".strip()
            if key not in found:
                fitting = _fitting(replace(request, options=options), shared, alone=len(requests) == 1)
                found[key] = Track(key, fitting, replace(settings, compare=own.compare or settings.compare))
            found[key].entries.append(entry)
    return list(found.values())


def _fitting(request: OracleRequest, shared: OracleRequest, alone: bool) -> OracleRequest:
    is_managed = bool(request.preset and "@" in str(request.spec))
    has_python = bool(request.preset and request.preset.package) and not is_managed
    return replace(
        request,
        python=shared.python if alone or has_python else None,
        extras=shared.extras if alone or is_managed else (),
        preload=shared.preload if alone or not request.preset else (),
    )


def _shared_out(requests: Sequence[OracleRequest], options: Mapping[str, str]) -> list[dict[str, str]]:
    """An option goes to the presets that name it, and else to those that take any."""
    known = [request.preset.options if request.preset else {} for request in requests]
    shares: list[dict[str, str]] = [{} for _ in requests]
    for key, value in options.items():
        takers = [i for i, names in enumerate(known) if key in names] or [
            i for i, names in enumerate(known) if "*" in names
        ]
        if not takers:
            raise BadInput(
                f"No oracle of this night has the option {key!r}.", "They are listed by: onnx-bisect oracles"
            )
        for index in takers:
            shares[index][key] = value
    for request, share in zip(requests, shares, strict=True):
        if request.preset:
            check_options(request.preset, share)
    return shares
