"""What the user is told about a change that is not exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from .deviations import Deviation
from .places import Place

OPERANDS = {
    "zero": "0",
    "tiny": "very close to 0",
    "negative": "a negative integer",
    "large": "in the hundreds",
    "infinite": "infinite",
    "NaN": "NaN",
}


class Doubt(IntEnum):
    """How far a rewrite's results may differ. Rewrites with less doubt are tried first."""

    NONE = 0
    NOT_FINITE = 1  # it holds for all finite values
    ANY = 2


@dataclass(frozen=True)
class Caveat:
    text: str
    doubt: Doubt = Doubt.ANY


def unchecked(operator: str, runtime: str = "") -> Caveat:
    """The caveat for a rewrite that could not run alone. A converter's refusal to run it raises no doubt."""
    where, doubt = (f" in {runtime}", Doubt.NONE) if runtime else ("", Doubt.ANY)
    return Caveat(f"The rewritten {operator} could not be run alone{where}, so extreme values are unchecked.", doubt)


def caveats_for(place: Place, found: Sequence[Deviation], runtime: str = "") -> list[Caveat]:
    """Describe the deviations to the user. `runtime` names the converter, if they were measured with that."""
    kinds, subject = [deviation.kind for deviation in found], f"The rewritten {place.operator}"
    if "unknown" in kinds:
        return [unchecked(place.operator, runtime)]
    caveats = []
    if "whole" in kinds:
        effect = f"and a later {place.step} can turn that into a whole step"
        caveats.append(Caveat(f"{subject} can be off in its last bit where the result is a whole number, {effect}."))
    if "small results" in kinds:
        caveats.append(Caveat(f"{subject} loses the digits of results near 0, which a later {place.magnifier} needs."))
    if values := [deviation for deviation in found if deviation.kind in OPERANDS]:
        *first, last = (f"beyond about ±{_rounded(d.size)}" if d.size else OPERANDS[d.kind] for d in values)
        listed, where = f"{', '.join(first)} or {last}" if first else last, f" in {runtime}" if runtime else ""
        doubt = Doubt.ANY if any(deviation.is_finite for deviation in values) else Doubt.NOT_FINITE
        caveats.append(Caveat(f"{subject} gives other results{where} where an operand is {listed}.", doubt))
    return caveats


def _rounded(size: float) -> str:
    return f"{float(f'{size:.2g}'):,.0f}" if size < 1e6 else f"{size:.0e}".replace("e+0", "e").replace("e+", "e")
