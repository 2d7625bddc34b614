"""Write the summary of a night, or of one model's blockers, in each of its forms."""

from collections.abc import Sequence
from pathlib import Path

from ... import atomic
from ..results.night import BlockerSummary, Summary, date
from .junit import junit
from .render import render

MOST_NIGHTS = 120


def remove_summary(folder: Path) -> None:
    """An earlier run's summary must not be taken for that of the run which is starting."""
    for name in ("summary.json", "summary.md", "junit.xml"):
        (folder / name).unlink(missing_ok=True)


def write_summary(summary: Summary, folder: Path, nights: Sequence[tuple[float, int, int, int]] = ()) -> None:
    kind = "blockers" if isinstance(summary, BlockerSummary) else "night"
    trend = [(date(when), failing, fresh) for when, _, failing, fresh in nights[-MOST_NIGHTS:]]
    atomic.write_bytes(folder / "summary.md", render(f"{kind}.md", summary=summary).encode())
    if kind == "night":
        atomic.write_bytes(folder / "junit.xml", junit(summary))
    atomic.write_bytes(folder / "index.html", render(f"{kind}.html", summary=summary, trend=trend).encode())
    atomic.write_json(folder / "summary.json", summary.to_json())
