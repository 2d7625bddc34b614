"""What keeps large models out of memory, with the thresholds lowered so that small ones take those ways."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import op_types, parse, save
from onnx import TensorProto, helper, numpy_helper

from bisect_onnx import reduce
from bisect_onnx.errors import BadInput
from bisect_onnx.model.analysis import Analysis
from bisect_onnx.model.files import parse as parsing
from bisect_onnx.model.files import render as rendering
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import StagingFolder, digest_of, render
from bisect_onnx.model.graph.scopes import MAIN
from bisect_onnx.model.running import evaluate, trace, validity
from bisect_onnx.model.samples.made_up import guesses
from bisect_onnx.model.tensors import weights
from bisect_onnx.runners.worker import Bound

SIZE = 2048  # elements
VALUES = np.random.default_rng(3).random((8, SIZE), np.float32)


@pytest.fixture
def streamed(monkeypatch):
    for module, name in ((weights, "STREAMED_FROM"), (weights, "MAPPED_FROM"), (rendering, "CHECKED_APART_FROM")):
        monkeypatch.setattr(module, name, 1024)
    monkeypatch.setattr(parsing, "LEFT_FROM", 1024)


def loaded(model):
    Path("store").mkdir(exist_ok=True)
    model = load(model if isinstance(model, Path) else save(model), Path("store").absolute())
    return replace(model, samples=next(guesses(model, {}, {}, "varied")))


def weighted():
    """With weights in each kind of field, and in each kind of place."""
    model = parse(f"""g (float[{SIZE}] x, bool c) => (float[{SIZE}] y) {{
        k = Constant<value = float[1] {{0}}>()  a = Add(x, u)  b = Mul(a, v)  d = Sub(b, k)
        y = If(c) <then_branch = t () => (float[{SIZE}] p) {{ p = Add(d, inner) }},
                   else_branch = e () => (float[{SIZE}] q) {{ q = Div(d, w) }}> }}""")
    located = numpy_helper.from_array(VALUES[2], "w")
    located.data_location, located.doc_string = TensorProto.DEFAULT, "after the values"
    listed = helper.make_tensor("v", TensorProto.FLOAT, [SIZE], VALUES[1])
    halves = helper.make_tensor("halves", TensorProto.FLOAT16, [SIZE], VALUES[5])
    words = helper.make_tensor("words", TensorProto.STRING, [SIZE], [b"word"] * SIZE)
    model.graph.initializer.extend([numpy_helper.from_array(VALUES[0], "u"), listed, located, halves, words])
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(VALUES[3]))
    model.graph.node[-1].attribute[0].g.initializer.append(numpy_helper.from_array(VALUES[4], "inner"))
    return model


def with_training_weight(model):
    model.training_info.add().initialization.initializer.append(numpy_helper.from_array(VALUES[6], "t"))


def with_values_twice(model):
    model.graph.initializer[0].float_data.extend(VALUES[7])


def with_unknown_field(model):
    model.graph.initializer[0].MergeFromString(b"\xfa\x07\x03abc")


def with_group(model):
    model.graph.MergeFromString(b"\xfb\x07\x08\x01\xfc\x07")


@pytest.mark.parametrize("change", [id, with_training_weight, with_values_twice, with_unknown_field, with_group])
def test_a_streamed_model_has_the_bytes_and_references_of_one_in_memory(change, request):
    change(model := weighted())
    usual = loaded(model)
    request.getfixturevalue("streamed")
    lean, data = loaded(model), model.SerializeToString()
    assert bool(parsing.parse(Path("model.onnx")).left) == (change in (id, with_unknown_field))
    candidate = render(lean)
    assert lean.proto == usual.proto and candidate.content.in_memory == (change is with_group)
    assert (candidate.data, candidate.digest, candidate.size) == (data, digest_of(data), len(data))
    assert [weights.read(tensor).tobytes() for tensor in lean.proto.graph.initializer[:3]] == list(
        map(bytes, VALUES[:3])
    )


def test_a_truncated_large_file_is_refused(streamed):
    Path("cut.onnx").write_bytes(weighted().SerializeToString()[:-9000])
    with pytest.raises(BadInput, match="truncated"):
        loaded(Path("cut.onnx"))


@pytest.mark.parametrize("missing", [0, 4])
def test_checks_say_the_same_of_a_large_model_without_reading_it_whole(missing, request):
    model = weighted()
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[missing:]
    request.getfixturevalue("streamed")
    lean = loaded(model)
    path = StagingFolder(Path("stage")).put(render(lean))
    assert Path("model.onnx").stat().st_size - path.stat().st_size > (3 - bool(missing)) * VALUES[0].nbytes
    ours, whole = (
        [validity.objection(check, file, lean.samples, Bound(60)) is None for check in validity.CHECKS]
        for file in (path, Path("model.onnx").absolute())
    )
    assert ours == whole and ours[-1] == (not missing)


def test_each_job_keeps_its_file_until_it_ends(streamed):
    stage, model = StagingFolder(Path("stage")), weighted()
    first = stage.files(render(loaded(model)), False, True)["model.onnx"]
    model.graph.name = "another"
    second = stage.files(render(loaded(model)), False, True)["model.onnx"]
    assert [onnx.load(file.content).graph.name for file in (first, second)] == ["g", "another"]
    assert {second.read(part.offset, part.length) for part in second.parts} > set(map(bytes, VALUES[:5]))
    del first
    assert list(Path("stage").iterdir()) == [second.content]


def test_a_streamed_model_reduces_from_its_own_bytes(streamed):
    seen, original = [], save(weighted())
    result = reduce(original, lambda path: seen.append(path.read_bytes()) or bytes(VALUES[1]) in seen[-1], output="out")
    assert seen[0] == original.read_bytes() and op_types(Path("out/minimal.onnx")) == ["Mul"]
    assert result.status == "minimal" and Path("out/minimal.onnx").read_bytes() in seen


def traced(model, monkeypatch, recorded, replayed=0):
    monkeypatch.setattr(trace, "RECORDED_BYTES", recorded)
    monkeypatch.setattr(trace, "REPLAYED_BYTES", replayed)
    return Analysis(model).trace


def on_disk():
    return sum(path.stat().st_size for path in Path("store").glob("trace-*/*"))


def test_values_that_are_computed_again_are_those_of_the_run(monkeypatch):
    model = weighted()
    model.graph.node[-1].attribute[1].g.node.insert(0, helper.make_node("Unknown", ["b"], ["made_up"], domain="own"))
    model.graph.node[-1].attribute[1].g.node[1].input[0] = "made_up"
    model = loaded(model)
    whole, lean = (traced(model, monkeypatch, recorded) for recorded in (1 << 30, 0))
    keys = [key for key, fact in whole.facts.items() if fact.has_value]
    assert lean.facts == whole.facts and {name for _, name in keys} == {*"kabdypq", "made_up"}
    assert all(np.array_equal(lean.value(key), whole.value(key)) for key in reversed(keys))


@pytest.mark.parametrize("draw", ["RandomUniformLike(x)", "Dropout(x, ratio, training)", "own.Draw(x)"])
def test_values_after_a_random_operator_fit_its_one_draw(draw, monkeypatch):
    text = f"""<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
        g (float[{SIZE}] x) => (float[?] y) <float ratio = {{0.5}}, bool training = {{1}}, float low = {{0.1}}> {{
            r = {draw}  a = Neg(r)  b = Neg(a)  high = Greater(b, low)  y = Compress(b, high) }}
        <domain: "own", opset_import: ["" : 17]> Draw (x) => (y) {{ y = RandomUniformLike(x) }}"""
    found = traced(loaded(onnx.parser.parse_model(text)), monkeypatch, 0)
    y, b, r = (found.value((MAIN, name)) for name in "ybr")
    assert np.array_equal(b, r) and np.array_equal(y, r[r > 0.1]) and y.shape == found.shape((MAIN, "y"))
    assert not any(fact.invented for fact in found.facts.values())


def long_chain():
    steps = " ".join(f"v{index + 1} = Add(v{index}, v0)" for index in range(40))
    return parse(f"g (float[{SIZE}] v0) => (float[{SIZE}] v40) {{ {steps} }}")


def test_a_trace_keeps_few_values_on_disk(monkeypatch):
    model, one = loaded(long_chain()), VALUES[0].nbytes
    found = traced(model, monkeypatch, 2 * one, 3 * one)
    for index in (20, 30, 10, 40, 35, 11, 20):
        assert np.allclose(found.value((MAIN, f"v{index}")), (index + 1) * model.samples["v0"], atol=1e-4)
        assert on_disk() < 6 * one
    del found
    assert on_disk() == 0


def test_a_run_keeps_few_values_in_memory(monkeypatch):
    monkeypatch.setattr(evaluate, "BATCH_BYTES", 4 * VALUES[0].nbytes)
    model = loaded(long_chain())
    state = evaluate.Evaluator(model, {}, ())
    state.enter(model.proto.graph, model.samples)
    assert max(len(state.values) for _ in state.each(model.nodes)) <= 4
    assert len(state.types) == 41 and not state.invented
