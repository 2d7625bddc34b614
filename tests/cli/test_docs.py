"""What the manual gives people to copy."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from models import ROOT
from running import program

from bisect_onnx.cli.arguments import parse
from bisect_onnx.commands.nightly.model_list import model_list

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "docs/nightly-workflow.yml"]


def test_the_workflow_passes_actionlint():
    subprocess.run([program("actionlint"), ROOT / "docs/nightly-workflow.yml"], check=True)


def test_every_command_line_parses():
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"(?:^|\$ |bin/|run: )onnx-bisect (.* --.*)", page.read_text(), re.M)
    ]
    assert {parse(shlex.split(line, comments=True)).command for line in lines} >= {"reduce", "nightly", "replay"}


def test_the_manifest_is_read():
    Path("zoo.toml").write_text(re.search(r"```toml\n(.*?)```", (ROOT / "docs/nightly.md").read_text(), re.DOTALL)[1])
    first, second = model_list(["zoo.toml"], Path("out"))
    assert (first.settings["input_shapes"], second.options["quantize"]) == ({"x": [1, 3, 48, 320]}, "true")


@pytest.mark.parametrize("page", PAGES[:-1], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
