"""What keeps `workaround` from calling a model cured that is not."""

import sys
from pathlib import Path

import numpy as np
import pytest
from curing import rejects, takes_only, work_around
from models import chain, op_types, parse, save
from scripted import passes, segfault

import bisect_onnx
from bisect_onnx.legalize import reviser
from bisect_onnx.model.running import equivalence
from bisect_onnx.rewrites import RULES
from bisect_onnx.rewrites.rule import Rule


def test_a_change_that_fails_on_the_users_inputs_is_no_cure():
    model = parse("g (float[4] x) => (float[4] y) <float z = {0}> { n = IsNaN(x) y = Where(n, z, x) }")
    script = takes_only("Conv", "Where", "Reshape", "Identity")
    assert "NaN" in work_around(script, model)["caveats"][0]
    np.save("x.npy", np.float32([1, np.nan, 2, 3]))
    result = work_around(script, model, inputs=Path("x.npy"))
    assert result["status"] == "blocked" and op_types(result["model"]) == ["IsNaN", "Where"]


def test_a_difference_that_the_outputs_hide_counts():
    text = "g (float[4] x) => (float[4] y) <float z = {{0}}> {{ a = {}(x) y = Mul(a, z) }}"
    paths = [save(parse(text.format(operator)), f"{operator}.onnx") for operator in ("Abs", "Relu")]
    samples = [equivalence.Sample("a sample", {"x": np.float32([-1, 0, 1, 2])})]
    assert equivalence.compare(paths[0], paths[1:], [], samples, False).objection is None
    assert equivalence.compare(paths[0], paths[1:], ["a"], samples, False).objection == "a differs by 1 on a sample"


def test_a_pass_by_chance_is_no_cure():
    seen = set()

    def passes_once(run):
        data = run.model.SerializeToString()
        is_new = data not in seen
        seen.add(data)
        return passes() if not run.has("Exp") or (is_new and run.has("Neg")) else segfault()

    assert work_around(passes_once, chain("Exp"))["status"] == "blocked"


def test_a_model_that_converts_into_wrong_values_is_not_cured():
    Path("convert.py").write_text(
        "import sys\nif b'\"\\x03Neg' in open(sys.argv[1], 'rb').read(): sys.exit('error: no Neg')\n"
    )
    command = f"{sys.executable} -S convert.py {{model}} && cp {{inputs}}/input_0.npy {{outputs}}/output_0.npy"
    result = bisect_onnx.workaround(chain("Neg"), command)
    assert result.status == "blocked" and result.details["remaining"][0]["after_conversion"]


@pytest.mark.parametrize(("further", "status"), [(0, "cured"), (reviser.FURTHER_SAMPLES, "blocked")])
def test_a_cure_of_wrong_values_must_hold_on_further_samples(further, status, monkeypatch):
    """Every other spelling of Neg is wrong too, but only on some inputs."""
    Path("convert.py").write_text(
        "import sys, numpy as np\n"
        "model, x = open(sys.argv[1], 'rb').read(), np.load(sys.argv[2] + '/input_0.npy')\n"
        "if b'Gemm' in model or b'Conv' in model: sys.exit('error: no such layer')\n"
        "is_wrong = b'\"\\x03Neg' in model or x.argmax() == 1\n"
        "np.save(sys.argv[3] + '/output_0.npy', x + 1 if is_wrong else -x)\n"
    )
    monkeypatch.setattr(reviser, "FURTHER_SAMPLES", further)
    oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}}"
    assert bisect_onnx.workaround(chain("Neg"), oracle, compare=True, strategy="quick").status == status


def test_a_rewrite_for_finite_values_comes_after_the_exact_ones_and_says_so():
    model = parse("g (float[2,9] x) => (float[2,9] y) <int64 a = {1}> { y = CumSum(x, a) }")
    exact = work_around(rejects("CumSum"), model)
    assert len(exact["model"].graph.node) > 1 and not any("CumSum" in caveat for caveat in exact["caveats"])
    result = work_around(takes_only("Conv", "MatMul"), model)
    assert op_types(result["model"]) == ["MatMul"]
    assert result["caveats"][0] == "The rewritten CumSum gives other results where an operand is infinite or NaN."


FOLDS_EQUAL = """
import sys, numpy as np, onnx, onnxruntime
model = onnx.load(sys.argv[1])
for node in model.graph.node:
    if node.op_type in sys.argv[4:]: sys.exit(f"error: no layer for {node.op_type}")
session = onnxruntime.InferenceSession(sys.argv[1])
feeds = {v.name: np.load(f"{sys.argv[2]}/input_{i}.npy") for i, v in enumerate(session.get_inputs())}
if any(node.op_type == "Equal" for node in model.graph.node):  # as if x == x had been folded
    feeds = {name: np.nan_to_num(value) for name, value in feeds.items()}
np.save(f"{sys.argv[3]}/output_0.npy", session.run(None, feeds)[0])
"""


@pytest.mark.parametrize(
    ("lacks", "rewrite", "said"),
    [
        ("IsNaN", "isnan-as-bound", []),
        ("IsNaN GreaterOrEqual LessOrEqual Greater Less", "isnan-as-inequality", ["an operand is NaN."]),
    ],
)
def test_the_rewritten_place_goes_through_the_converter_on_edge_values(lacks, rewrite, said):
    Path("convert.py").write_text(FOLDS_EQUAL)
    oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}} {lacks}"
    model = parse("g (float[8] x) => (float[8] y) <float z = {0}> { n = IsNaN(x) y = Where(n, z, x) }")
    result = bisect_onnx.workaround(model, oracle, preload=["onnx", "onnxruntime"])
    assert [change["rewrite"] for change in result.changes] == [rewrite] and result.details["compared"]
    assert [caveat.rpartition(" where ")[2] for caveat in result.caveats] == said


def test_a_cure_must_hold_on_each_of_the_users_samples():
    model = parse("g (float[4] x) => (float[4] y) <float z = {0}> { n = IsNaN(x) y = Where(n, z, x) }")
    samples = [{"x": np.float32([1, 2, 3, 4])}, {"x": np.float32([1, np.nan, 2, 3])}]

    def fails(path):
        return not set(op_types(path)) <= {"Conv", "Where", "Reshape", "Identity"}

    assert bisect_onnx.workaround(model, fails, inputs=samples[0]).status == "cured"
    assert bisect_onnx.workaround(model, fails, inputs=samples).status == "blocked"


RUNS_IT = """
import sys, numpy as np, onnxruntime
if b'"\\x03Neg' in open(sys.argv[1], "rb").read(): sys.exit("error: no layer for Neg")
session = onnxruntime.InferenceSession(sys.argv[1])
feeds = {v.name: np.load(f"{sys.argv[2]}/input_{i}.npy") for i, v in enumerate(session.get_inputs())}
for position, output in enumerate(session.run(None, feeds)): np.save(f"{sys.argv[3]}/output_{position}.npy", output)
"""


@pytest.mark.parametrize(("gap", "is_shown"), [(0.1, True), (1e-8, False)])
def test_an_output_that_rounding_alone_decides_is_not_said_to_agree(gap, is_shown):
    Path("convert.py").write_text(RUNS_IT)
    model = parse("g (float[64] x) => (int64[1] best) { n = Neg(x) e = Exp(n) best = ArgMax(e) }")
    sample = {"x": np.float32(1 + gap * np.arange(64)[::-1])}
    oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}}"
    result = bisect_onnx.workaround(model, oracle, inputs=sample, preload=["onnxruntime"])
    assert (result.status, result.details["compared"]) == ("cured", is_shown)
    assert any("the output best" in caveat for caveat in result.caveats) != is_shown


def test_a_rewrite_that_rounding_upsets_does_not_widen_its_own_tolerance(monkeypatch):
    """The converter is off by 0.01. Rounding could do as much to the rewrite, but not to the original."""

    def neg_as_mul(g):
        zero = g.Mul(g.x, 0.0)
        return g.Add(g.Mul(g.x, -1.0), g.Sub(g.Add(zero, 1e5), g.Sub(1e5, zero)))

    monkeypatch.setattr(reviser.worker, "call", lambda bound, function, *arguments: function(*arguments))
    for name in [name for name, found in RULES.items() if found.operators == ("Neg",)]:
        monkeypatch.setitem(RULES, name, Rule(neg_as_mul, ("Neg",)))
    for error, is_cured in ((0, True), (0.01, False)):
        off = f"output + {error} * (b'Exp' in open(sys.argv[1], 'rb').read()))"
        Path("convert.py").write_text(RUNS_IT.removesuffix("output)\n") + off)
        oracle = f"{sys.executable} convert.py {{model}} {{inputs}} {{outputs}}"
        result = bisect_onnx.workaround(chain("Exp", "Neg"), oracle, preload=["onnxruntime"], strategy="quick")
        assert (result.status == "cured") == is_cured
