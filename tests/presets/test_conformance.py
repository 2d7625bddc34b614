"""On healthy models and their cuts, every preset gives the verdict that its converter gives by hand."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import healthy
import numpy as np
import pytest
from models import ROOT
from real import TORCH, checker

from bisect_onnx.errors import UnusableOracle
from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

pytestmark = pytest.mark.converter
# A converter's output is either good to half precision, or far off.
RTOL, ATOL = 0.03, 0.02


@dataclass(frozen=True)
class Row:
    oracle: str
    by_hand: str  # a function in by_hand.py
    extras: tuple = ()
    compares: bool = True
    no_verdict: tuple = ()  # the models on which it may say that it cannot tell
    options: dict = field(default_factory=dict)  # by_hand.py gets their names, as flags
    settings: dict = field(default_factory=dict)

    @property
    def preset(self):
        return PRESETS[self.oracle.partition("@")[0]]


ROWS = [
    Row("pnnx@20261020", "pnnx", compares=False),
    Row("ncnn@1.0.20261020", "ncnn", ("pnnx==20261020",)),
    Row("rknn-build@2.5.0", "rknn", (TORCH,)),
    Row("onnxruntime@1.20.1", "onnxruntime"),
    # NNPACK reads no ONNX, and is right on all of these.
    Row(f"nnpack@{TORCH.partition('==')[2]}", "onnxruntime", no_verdict=("bfloat16",)),
    Row("tensorrt@1.7.1.116", "tensorrt", compares=False),  # running an engine needs a GPU
    Row("mnn@3.6.1", "mnn", no_verdict=("int8 in ranks",)),
    Row("opencv@5.1.0.95", "opencv"),
    Row("opencv@4.12.0.88", "opencv"),
    Row("openvino@2026.1.0", "openvino"),
    Row("tvm@0.27.0.post1", "tvm"),
    Row("iree@3.14.0", "iree"),
    Row("onnx2tf@2.6.9", "onnx2tf", options={"not_use_onnxsim": "true"}),  # which takes most of a run's time
    Row(
        "onnxruntime-quantize@1.32.0",
        "onnxruntime_quantize",
        no_verdict=("bfloat16",),
        settings={"rtol": RTOL, "atol": ATOL},
    ),
    Row("trtexec", "trtexec", compares=False),
    Row("connxr", "connxr", compares=False),
]


def test_every_preset_has_a_row():
    assert {row.preset.name for row in ROWS} == set(PRESETS)


def verdict_by_hand(case, compare):
    folder = case.path.parent
    if (folder / "status").read_text() != "0":
        return "passes" if (folder / "converted").exists() and not compare else "fails"
    results = [np.load(path) for path in sorted(folder.glob("y?.npy"))]
    agree = len(results) == len(case.expected) and all(map(is_close, results, case.expected))
    return "passes" if agree or not compare else "wrong output"


def is_close(result, expected):
    """A user who knows the output's type reads its bits as that."""
    if (result.dtype.kind, expected.dtype.kind) == ("i", "u"):
        result = result.view(f"u{result.itemsize}").astype(expected.dtype)
    return result.size == expected.size and np.allclose(result.ravel(), expected.astype(float).ravel(), RTOL, ATOL)


def our_verdict(check, case, settings):
    try:
        failure, run = check(case.source, case.cut, **case.settings, **settings)
    except UnusableOracle as error:
        return "no verdict", str(error)
    if (run.ending, run.code) == ("exit", 126):
        return "no verdict", run.log
    return {None: "passes", "mismatch": "wrong output"}.get(failure and failure.signature.kind, "fails"), str(failure)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.oracle)
def test_the_verdicts_are_those_by_hand(row):
    if not row.preset.package and not shutil.which(row.preset.program):
        pytest.skip(f"{row.preset.program} is in no registry, nor on PATH")
    release = row.oracle.partition("@")[2]
    python = environments.obtain(row.preset, release, row.extras, print).python if release else sys.executable

    def converted_by_hand(cases):
        if row.preset.traits(row.preset.settings({})).single_input:
            cases = [case for case in cases if not case.path.with_name("x1.npy").exists()]
        by_hand = [python, ROOT / "tests/support/by_hand.py", row.by_hand, *(case.path for case in cases)]
        subprocess.run([*by_hand, *(f"--{key}" for key in row.options)], check=True)
        return cases

    cases = converted_by_hand(list(healthy.cases(Path.cwd())))
    taken = {case.name for case in cases if verdict_by_hand(case, row.compares) == "passes"}
    ranks = [rank for rank in range(len(healthy.RANKS)) if f"rank {rank}" in taken] or [4]
    crossed = {f"{kind} in ranks": healthy.of_type(kind, ranks) for kind in healthy.TYPES}
    crossed = converted_by_hand(list(healthy.cases(Path.cwd(), crossed, cuts=0)))
    differences, passed = [], 0
    for compare in (False, True)[: 1 + row.compares]:
        with checker(row.oracle, row.extras, compare, row.options) as check:
            for case in cases + crossed * (compare == row.compares):
                (ours, why), theirs = (
                    our_verdict(check, case, row.settings if compare else {}),
                    verdict_by_hand(case, compare),
                )
                passed += theirs == "passes"
                if ours != theirs and not (ours == "no verdict" and case.name in row.no_verdict):
                    differences.append(f"{case.name}, compare={compare}: {theirs} by hand, but we say {ours}: {why}")
    assert not differences, "\n".join(differences)
    assert passed >= len(cases) * (1 + row.compares) / 2 or row.oracle == "connxr"  # else the call by hand is broken
