"""report.md, what matters, and the bundle."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated import BLOCKS, build
from markdown_it import MarkdownIt
from model_kinds import KINDS
from models import chain, op_types, parse, save
from onnx import helper, numpy_helper
from running import cli, program, run_repro, stand_in, unzip

from benchmarks.planted import fails_if
from bisect_onnx import reduce
from bisect_onnx.output.bundle.rebuild import build_script

NATIVE = """
#include <stdio.h>
#include <string.h>
__attribute__((noinline)) int fuse_layers(volatile int *layer) { return *layer; }
int main(int count, char **arguments) {
    static char data[1 << 16];
    size_t size = fread(data, 1, sizeof data, fopen(arguments[1], "rb"));
    printf("fusing\\n");
    return memmem(data, size, "Sigmoid", 7) ? fuse_layers(0) + 1 : 0;
}
"""


def rebuilt(model):
    save(model, "minimal.onnx")
    Path("build_model.py").write_text(build_script(model))
    subprocess.run([sys.executable, "build_model.py"], check=True)
    return onnx.load("rebuilt.onnx")


@pytest.mark.parametrize("strategy", ["default", "quick"])
def test_the_report_of_a_native_crash(strategy):
    program("gdb")
    compiler = [program("gcc", "cc"), "-g", "-O2", "-D_GNU_SOURCE", "-xc", "-o", "converter", "-"]
    subprocess.run(compiler, input=NATIVE, text=True, check=True)
    done = cli(save(), "--oracle", "./converter {model}", "--strategy", strategy)
    report = Path("model.repro/report.md").read_text()
    assert report.startswith("# The converter: SIGSEGV on a model with Sigmoid\n")
    parts = ("= Sigmoid (", "```mermaid", "bash repro/repro.sh", "\nfusing\n", "#0  converter+0x", "| OS |", "| CPU |")
    assert [part for part in (*parts, "| onnxruntime: run | accepts it |", "| Python |") if part not in report] == []
    assert ("in fuse_layers at" in report, "3 of 3 runs" in report) == (strategy == "default",) * 2
    assert "**The bundle is not standalone.**" in report
    assert "It also needs: converter\n" in done.stdout
    assert (unzip() / "report.md").read_text() == report


def test_a_command_without_files_of_the_user_is_standalone():
    code = "import os, sys; b'Sigmoid' in open(sys.argv[1], 'rb').read() and os.abort()"
    assert "standalone" not in cli(save(), "--oracle", f"{shlex.join([sys.executable, '-c', code])} {{model}}").stdout
    folder = unzip()
    assert {"minimal.onnx", "report.md", "log.txt", "build_model.py", "repro.sh", "inputs"} <= set(os.listdir(folder))
    before = sorted(folder.rglob("*"))
    assert run_repro(folder).returncode == 134
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("body", "limit", "code"),
    [("time.sleep(600)", "--timeout=3", 124), ("x = b'x' * (300 << 20); time.sleep(600)", "--memory-limit=100M", 137)],
)
def test_the_script_keeps_the_limit_that_is_the_failure(body, limit, code):
    cli(save(chain("Abs")), "--oracle", stand_in(f"if has('Abs'): {body}"), limit, "--strategy", "quick")
    assert run_repro(unzip()).returncode == code


def test_what_matters_is_what_the_oracle_confirmed():
    def condition(model):
        return any(attribute.s == b"cubic" for node in model.graph.node for attribute in node.attribute)

    text = """g (float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] s={1,1,2,2}>
        { a = Relu(x) y = Resize<mode="cubic">(a, "", s) }"""
    findings = reduce(parse(text), fails_if(condition), output="out").details["what_matters"]
    assert [f["change"] for f in findings if f["verdict"] == "pass"] == ["mode=linear", "mode=nearest"]
    assert "every dimension doubled" in [f["change"] for f in findings if f["verdict"] == "same failure"]
    passing = onnx.load(unzip("out") / "passing.onnx")
    assert (op_types(passing), passing.graph.node[0].attribute[0].s) == (["Resize"], b"linear")


def test_a_bundle_over_githubs_limit_gets_a_warning():
    model = parse("g (uint8[1] x) => (uint8[26000000] y) { y = Max(x, w) }")
    model.graph.initializer.append(
        numpy_helper.from_array(np.random.default_rng(0).integers(256, size=26_000_000, dtype=np.uint8), "w")
    )
    assert (
        "GitHub takes 25 MB"
        in cli(save(model), "--oracle", stand_in("if has('Max'): segfault()"), "--strategy=quick").stdout
    )


def test_odd_names_and_logs_stay_text_in_markdown_and_scripts():
    odd = "```\n# x\n<img src=x onerror=alert(1)> [link](http://a) |'\"\\ $(touch ran) `touch ran` \u202e\x1b[2J"
    model = chain("Relu", "Sigmoid", "Abs")
    model.graph.name = model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = odd
    oracle = stand_in(f"if has('Sigmoid', 'Abs'): print({odd!r}); segfault()")
    done = cli(save(model), "--oracle", oracle, "--keep-names")
    report = Path("model.repro/report.md").read_text()
    page = MarkdownIt("commonmark").enable("table").render(report)
    assert ("<img" in page, "<a " in page, page.count("<h1>")) == (False, False, 1)
    assert not {"\x1b", "\u202e"} & set(report + done.stdout + done.stderr)
    folder = unzip()
    assert run_repro(folder).returncode == 139
    subprocess.run([sys.executable, folder / "build_model.py"], check=True)
    assert onnx.printer.to_text(onnx.load("rebuilt.onnx")) == onnx.printer.to_text(onnx.load(folder / "minimal.onnx"))
    assert not list(Path().rglob("ran"))


def test_the_build_script_rebuilds_every_block():
    model = build(list(BLOCKS), dynamic=True)
    assert onnx.printer.to_text(rebuilt(model)) == onnx.printer.to_text(model)


@pytest.mark.parametrize("kind", ["IR 3", "map input", "map output", "integer-quantized", "no inputs"])
def test_the_build_script_rebuilds_other_kinds(kind):
    model = KINDS[kind][0]
    assert onnx.printer.to_text(rebuilt(model)) == onnx.printer.to_text(model)


def test_the_build_script_keeps_every_bit_of_a_value():
    model = chain("Abs")
    values = np.float32([0.1, -0.0, np.inf, np.nan, 1e-42, 3])
    for kind in (1, 9, 10, 11, 16, 17):
        array = values.astype(helper.tensor_dtype_to_np_dtype(kind))
        model.graph.initializer.append(numpy_helper.from_array(array, f"w{kind}"))
    model.graph.initializer.append(numpy_helper.from_array(np.int64([2**63 - 1, -(2**63)]), "ends"))
    assert rebuilt(model).graph.initializer == model.graph.initializer
