"""Write the reports and `repro.zip`."""

import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from .. import atomic
from ..model.leftovers import Leftover
from ..runners.scratch import need_room
from .bundle import manifest
from .bundle.rebuild import build_script
from .bundle.report_data import ReportData
from .bundle.script import COMPARE, script_files
from .bundle.traces import traces
from .folder.ownership import STATE
from .folder.repro_folder import MINIMAL
from .reports.render import render

EPOCH = (1980, 1, 1, 0, 0, 0)  # a zip's dates would tell when and where it was made


def write_reports(facts: ReportData, folder: Path, expected: Mapping[str, bytes]) -> list[Leftover]:
    """Returns what a search of the bundle found of the original, beyond `facts.left`. The reports list that too.

    `expected` holds the reference outputs, where wrong values are the failure.
    """
    outcome = facts.outcome
    best, report = outcome.best, render("report.md", report=facts).encode()
    minimal = best.data_as(MINIMAL)
    settings = replace(outcome.settings, repeat=outcome.repeat if outcome.repeat > 1 else None)
    private = manifest.Manifest(facts.failure.signature, settings, outcome.oracle.spec_for(best.model))
    files = {
        MINIMAL: minimal,
        "report.md": report,
        "log.txt": facts.log.encode(),
        "build_model.py": build_script(ModelProto.FromString(minimal)).encode(),
        manifest.NAME: replace(private, oracle=facts.recipe.spec).to_bytes(facts.scrub),
        **script_files(facts.recipe, facts.failure.signature.kind, settings, best),
        **{f"inputs/{name}": data for name, data in best.inputs.items()},
        **{f"expected/{name}": data for name, data in expected.items()},
    }
    if outcome.explanation and outcome.explanation.passing:
        files["passing.onnx"] = outcome.explanation.passing[1].data
        atomic.write_bytes(folder / "passing.onnx", files["passing.onnx"])
    # Drivers are ours, and the same for everyone.
    written = {name: data for name, data in files.items() if name not in (*facts.recipe.files, COMPARE.name)}
    found = traces(written, facts.originals, best, facts.scrub)
    left = [Leftover(item.kind, f"{item.what} (in {', '.join(places)})") for item, places in found.items()]
    if found:  # report.md may be pasted without the bundle, so it only says where they are
        veiled = dict.fromkeys(Leftover(item.kind, f"in {name}") for item, places in found.items() for name in places)
        report = files["report.md"] = render("report.md", report=replace(facts, left=[*facts.left, *veiled])).encode()
    atomic.write_bytes(folder / STATE / manifest.NAME, private.to_bytes())
    atomic.write_bytes(folder / "report.md", report)
    page = render("report.html", report=replace(facts, left=[*facts.left, *left]))
    atomic.write_bytes(folder / "report.html", page.encode())
    need_room(folder, best.size + sum(map(len, files.values())))
    atomic.replace_with(
        folder / "repro.zip", lambda path: _zip(path, files, [folder / p.name_beside(MINIMAL) for p in best.packs])
    )
    return left


def _zip(path: Path, files: Mapping[str, bytes], large: list[Path]) -> None:
    def entry(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name, EPOCH)
        info.compress_type = zipfile.ZIP_DEFLATED
        info.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
        return info

    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(entry(name), data)
        for source in large:
            with source.open("rb") as reader, archive.open(entry(source.name), "w", force_zip64=True) as writer:
                shutil.copyfileobj(reader, writer)
