"""Each rewrite is exact at its own place, or has a caveat that says for which values it is not."""

import re
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse, save
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from rewrite_cases import NOT_FINITE, OPSETS, build
from rule_cases import CASES, INEXACT

from bisect_onnx.failures.signature import Failure, Signature
from bisect_onnx.legalize.reviser import Reviser, Unequal, plan_for
from bisect_onnx.model.files.load import load
from bisect_onnx.model.running.runtime import open_session
from bisect_onnx.model.tensors.weights import Inapplicable
from bisect_onnx.rewrites import RULES, changes_for
from bisect_onnx.rewrites.rule import Rule
from bisect_onnx.runners import worker
from bisect_onnx.testbed.progress import Listener

pytestmark = pytest.mark.slow

# What the caveats of onnx's function bodies say of an operand in float32.
INEXACT_BODIES = {
    "DynamicQuantizeLinear": NOT_FINITE,
    "LayerNormalization": {"beyond about ±N"},
    "MeanVarianceNormalization": {"beyond about ±N, 0 or very close to 0"},
    "ReduceLogSumExp": {"beyond about ±N"},
    "Softplus": {"beyond about ±N"},
}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """It is quicker, and lets a test bring a rule of its own."""
    monkeypatch.setattr(worker, "call", lambda bound, function, *arguments: function(*arguments))


def reviser_for(model, feeds):
    folder = Path(tempfile.mkdtemp())
    return Reviser(replace(load(save(model), folder), samples=feeds), folder, worker.Bound(60), Listener())


def revised(model, feeds, name):
    reviser = reviser_for(model, feeds)
    model = reviser.original.model
    return reviser.revise(
        reviser.original, plan_for(model, RULES[name], model.ids), Failure(Signature("error", ""), "")
    )


def caveats(text, name, opset=17, **operands):
    model, feeds = build(text, opset, operands or {"x": "f2,8"}, 0)
    return [caveat.text for caveat in revised(model, feeds, name).changes[-1].caveats]


def conditions(revision):
    caveats = (caveat for change in revision.changes for caveat in change.caveats)
    texts = (caveat.text.partition(" an operand is ")[2].rstrip(".") for caveat in caveats)
    return {re.sub(r"±[\d,e]*\d", "±N", text) for text in texts}


@pytest.mark.parametrize("name", [name for name in CASES if not RULES[name].caveat])
def test_a_rule_is_exact_or_says_where_it_is_not(name):
    found = set()
    for text, since, until, operands in CASES[name]:
        opset = max(opset for opset in OPSETS if since <= opset <= until)
        found |= conditions(revised(*build(text, opset, operands, 0), name))
    assert found == INEXACT.get(name, set())


def test_the_caveat_names_the_size_at_which_a_function_body_overflows():
    [text] = caveats("y = Softplus(x)", "function-body", 18)
    assert 75 <= float(text.partition("±")[2].rstrip(".")) <= 88
    assert caveats("y = Softplus(x)", "softplus-by-formula", 18) == []


def test_half_precision_is_kept_between_the_nodes():
    """onnxruntime would compute the chain in float32, where the square of 400 is no problem."""
    assert caveats("y = ReduceL2(x)", "reduction-as-sum", x="f2,8") == []
    assert "beyond about" in caveats("y = ReduceL2(x)", "reduction-as-sum", x="h2,8")[0]


def test_a_normalization_in_half_precision_takes_large_values():
    model, feeds = build("y = LayerNormalization(x, S)", 17, {"x": "h1,8", "S": np.ones(8, np.float16)}, 0)
    revision = revised(model, feeds, "layer-norm-by-formula")
    assert revision.changes[-1].caveats == ()
    feeds = {"x": np.float16([[1, 2, 3, 4, 5, 6, 7, 400]])}
    [result] = ReferenceEvaluator(revision.candidate.data).run(None, feeds)  # it keeps to the declared types
    np.testing.assert_allclose(result[0, -2:], [-0.355, 2.645], atol=0.01)


@pytest.mark.parametrize(
    ("divisor", "reader", "step"),
    [
        (110, "Floor(r)", "Floor"),
        (110, "Cast<to=7>(r)", "Cast"),
        (110, "Equal(r, z)", "Equal"),
        (128, "Floor(r)", None),
        (110, "Cast<to=11>(r)", None),
        (110, "Sin(r)", None),
    ],
)
def test_the_last_bit_of_a_quotient_counts_before_a_step(divisor, reader, step):
    found = caveats(f"q = Div(x, W) r = Transpose(q) y = {reader}", "div-as-mul", x="f4", z="f4", W=np.float32(divisor))
    assert [f"a later {step} can" in text for text in found] == ([True] if step else [])


def test_small_results_count_before_a_logarithm():
    assert caveats("y = Softplus(x)", "softplus-by-formula") == []
    assert "a later Log needs" in caveats("s = Softplus(x) y = Log(s)", "softplus-by-formula")[0]


BRANCHES = """y = If(c) <then_branch = t () => (float[4] r) {{ {} }}, else_branch = e () => (float[4] r) {{ {} }}>"""


@pytest.mark.parametrize(("opset", "ir"), [(17, 8), (9, 3)])
def test_constants_of_one_name_stay_in_their_branches(opset, ir):
    branch = "k = Constant<value=float[1] {{{}}}>() s = Sqrt(k) r = Mul(x, s)"
    operands = {"x": np.ones(4, np.float32), "c": np.array(True)}
    model, feeds = build(BRANCHES.format(branch.format(4), branch.format(9)), opset, operands, 0, ir)
    revision = revised(model, feeds, "fold")
    onnx.checker.check_model(revision.candidate.data, full_check=True)
    session = open_session(revision.candidate.data)
    assert [session.run(None, feeds | {"c": np.array(c)})[0][0] for c in (True, False)] == [2, 3]
    assert b"Sqrt" not in revision.candidate.data


def test_a_branch_that_the_sample_does_not_take_is_checked(monkeypatch):
    text, operands = BRANCHES.format("r = Relu(x)", "r = Softplus(x)"), {"x": "f4", "c": np.array(True)}
    assert "beyond about" in caveats(text, "function-body", 18, **operands)[0]
    monkeypatch.setitem(RULES, "<lambda>", Rule(lambda g: g.Relu(g.x), ("Softplus",)))
    with pytest.raises(Unequal):
        caveats(text, "<lambda>", 18, **operands)


def test_an_operand_that_is_a_size_gets_no_large_values():
    model = parse("g (int64 n) => (float[?] y) { y = HannWindow(n) }")
    assert revised(model, {"n": np.array(8)}, "function-body").changes[-1].caveats == ()


@cache
def onnx_tests():
    """The first of onnx's own tests for each operator that onnxruntime runs, and all those of recurrent layers."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    found = {}
    for case in (case for case in cases if len(case.model.graph.node) == 1 and case.data_sets):
        model, operator = case.model, case.model.graph.node[0].op_type
        key = case.name if operator in ("GRU", "LSTM", "RNN") else operator
        model.ir_version, model.opset_import[0].version = 10, min(model.opset_import[0].version, 24)
        values = (numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0])
        values = (np.asarray(value) if isinstance(value, np.generic) else value for value in values)
        feeds = dict(zip((value.name for value in model.graph.input), values, strict=False))
        with suppress(Exception):
            if key not in found:
                open_session(model.SerializeToString()).run(None, feeds)
                found[key] = model, feeds
    return found


def test_no_rewrite_raises_on_the_tests_of_onnx():
    """An exception becomes a warning, which is an error here."""
    made = 0
    for model, feeds in onnx_tests().values():
        reviser = reviser_for(model, feeds)
        loaded = reviser.original.model
        for rewrite in (*(plan_for(loaded, rule, [0]) for rule in RULES.values()), *changes_for(loaded)):
            with suppress(Inapplicable):
                made += bool(reviser.rewritten(loaded, rewrite))
    assert made > 1000


def test_a_function_body_is_exact_or_says_where_it_is_not():
    found = {}
    for operator, (model, feeds) in onnx_tests().items():
        try:
            found[operator] = conditions(revised(model, feeds, "function-body"))
        except Unequal:
            found[operator] = {"refused"}
        except Inapplicable:
            continue
    assert len(found) >= 25
    assert {operator: said for operator, said in found.items() if said} == INEXACT_BODIES
