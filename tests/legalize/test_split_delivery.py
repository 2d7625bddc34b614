"""A split's script, its folder and its report."""

import subprocess
import sys

import numpy as np
from curing import OUT, rejects, work_around
from splitting import MIDDLE, network

from benchmarks.cure_judge import reference


def test_the_script_runs_anywhere_and_calls_the_device_in_one_place():
    model = network(MIDDLE)
    model.graph.node[2].output[0] = model.graph.output[0].name = "file"
    work_around(rejects("Exp"), model)
    script = (OUT / "split").rename("elsewhere") / "run.py"

    def run(*arguments):
        return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, check=False)

    assert run().stdout == "'file' (2, 16) differs from the original's by at most 0\n"
    np.savez("in.npz", x=(sample := np.ones((2, 16), np.float32)))
    assert run("in.npz", "out.npz").returncode == 0
    assert np.array_equal(np.load("out.npz")["file"], reference(model.SerializeToString(), {"x": sample})[0])
    np.savez("other.npz", image=sample)
    assert "lacks the inputs ['x']" in run("other.npz").stderr and "Traceback" not in run("missing.npz").stderr
    [mark] = [line for line in script.read_text().splitlines() if "CALL YOUR DEVICE HERE" in line]
    script.write_text(script.read_text().replace(mark, "    print(stage['model'])"))
    assert run().stdout.splitlines()[:2] == ["1-device/model.onnx", "3-device/model.onnx"]


def test_what_the_user_wrote_into_the_split_outlasts_another_run():
    work_around(rejects("Exp"), model := network(MIDDLE))
    work_around(rejects("Exp"), model)
    assert not (OUT / "earlier").exists()
    (OUT / "split/run.py").write_text("mine")
    assert "is kept in" in work_around(rejects("Exp"), model)["summary"]
    assert (OUT / "earlier/1/split/run.py").read_text() == "mine"


def test_the_report_draws_the_stages_and_keeps_names_text():
    model = network(MIDDLE)
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "<script>a"
    work_around(rejects("Exp"), model)
    page = (OUT / "report.html").read_text()
    assert (page.count('<g class="device">'), page.count('<g class="host">')) == (2, 1)
    assert "&lt;script&gt;a float[2,16]" in page and "<script" not in page and "Stage 3: 50% of the work" in page
