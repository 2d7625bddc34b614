"""`versions`, with pip and a folder of made-up releases."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import save
from running import cli, cli_json, stand_in

from bisect_onnx.search.boundary import span

pytestmark = pytest.mark.slow
BEHAVIOURS = {"F": '! grep -q Sigmoid "$1" || kill -SEGV $$', "P": "true", "O": '! grep -q Sigmoid "$1"'}


def publish(releases, monkeypatch):
    """Release n fails, passes, fails in another way or will not install, as the nth letter says: F, P, O or X."""
    Path("index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    for number, letter in enumerate(releases, 1):
        with zipfile.ZipFile(f"index/pnnx-{number}-py3-none-any.whl", "w") as wheel:
            if letter == "X":
                continue
            program, about = zipfile.ZipInfo("pnnx/pnnx"), f"pnnx-{number}.dist-info"
            program.external_attr = 0o100755 << 16
            wheel.writestr(program, f"#!/bin/sh\n{BEHAVIOURS[letter]}")
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: pnnx\nVersion: {number}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")


@pytest.mark.usefixtures("nothing_installed")
@pytest.mark.parametrize(
    ("releases", "bad", "fixed", "said"),
    [
        ("PXFXP", "3", "5", ["first bad release is pnnx 3", "fixed in pnnx 5", "would not install or start: 2, 4"]),
        ("FFF", None, None, ["oldest release tried, pnnx 1, already fails", "not fixed"]),
        ("POFO", "3", "4", ["2 fails in another way", "fails there in another way"]),
    ],
)
def test_the_answer_goes_into_the_report(releases, bad, fixed, said, monkeypatch):
    publish(releases, monkeypatch)
    cli(save(), "--oracle", "pnnx@3", "--strategy=quick")
    answer = cli_json("versions", "model.repro")
    assert (answer["first_bad"], answer["first_fixed"]) == (bad, fixed)
    assert [text for text in said if text not in Path("model.repro/report.md").read_text()] == []


def test_a_repro_of_a_command_needs_a_preset():
    cli(save(), "--oracle", stand_in(), "--strategy=quick")
    assert "Name one with --oracle" in cli("versions", "model.repro", exits=2).stderr


@given(st.lists(st.integers(0, 40), min_size=3, max_size=3).map(sorted), st.sets(st.integers(0, 40)))
def test_the_edges_are_found_between_skipped_items(points, skipped):
    first, bad, last = points
    usable = [item for item in range(41) if item == bad or item not in skipped]
    failing = [item for item in usable if first <= item <= last]
    before, after = (
        max((i for i in usable if i < first), default=None),
        min((i for i in usable if i > last), default=None),
    )
    found = span(range(41), bad, lambda item: item in failing if item in usable else None)
    assert found == (before, failing[0], failing[-1], after)
