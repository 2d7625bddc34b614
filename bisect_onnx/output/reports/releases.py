"""Put the answer of `versions` into the reports of an output folder."""

import copy
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ... import atomic
from ..folder.ownership import STATE
from .render import render

HEADING = "Releases"


def add_to_reports(folder: Path, sentences: Sequence[str]) -> bool:
    """The sentences replace an earlier answer. Returns False, and changes nothing, if this is no output folder."""
    paths = [folder / name for name in ("report.md", "report.html", "repro.zip")]
    if not (folder / STATE / "run.json").is_file() or not all(p.is_file() and not p.is_symlink() for p in paths):
        return False
    text, (markdown, page, bundle) = " ".join(sentences), paths
    # A log in the report could hold the heading too, but not at the very end.
    report = re.sub(rf"\n## {HEADING}\n\n[^\n]*\n\Z".encode(), b"", markdown.read_bytes())
    report += f"\n## {HEADING}\n\n{text}\n".encode()
    section = render("releases.html", text=text).encode()
    html = re.sub(rb'<section id="releases">.*</section>\n', b"", page.read_bytes())
    with atomic.uninterrupted():
        atomic.replace_with(bundle, lambda partial: _rewrite(bundle, partial, report))
        atomic.write_bytes(markdown, report)
        atomic.write_bytes(page, html.replace(b"</body>", section + b"</body>"))
    return True


def _rewrite(source: Path, target: Path, report: bytes) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for entry in old.infolist():
            if entry.filename == "report.md":
                new.writestr(copy.copy(entry), report)
                continue
            with old.open(entry) as reader, new.open(copy.copy(entry), "w") as writer:
                shutil.copyfileobj(reader, writer)
