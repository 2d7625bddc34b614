"""Whatever a pass offers is valid, or refuses to be built."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from generated import BLOCKS, build, generated_models
from hypothesis import given, settings
from hypothesis import strategies as st
from models import save

from bisect_onnx.model.analysis import Analysis
from bisect_onnx.model.editing.edits import edited
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.graph.scopes import node_id
from bisect_onnx.model.running import validity
from bisect_onnx.model.samples import made_up
from bisect_onnx.model.tensors.weights import Inapplicable
from bisect_onnx.passes import PASSES

pytestmark = pytest.mark.quick


def analysis_of(proto):
    model = load(save(proto), Path.cwd())
    return Analysis(replace(model, samples=next(made_up.guesses(model, {}, {}, "bland"))))


def valid_candidate(analysis, edits):
    with suppress(Inapplicable):
        candidate = render(edited(analysis, edits))
        (path := Path("candidate.onnx").absolute()).write_bytes(candidate.data)
        for check in ("full_check", "onnxruntime_run"):
            objection = validity.objection(check, path, candidate.model.samples, analysis.bound)
            assert objection is None, f"{edits[0].target}: {onnx.printer.to_text(onnx.load('candidate.onnx'))[:3000]}"
        return candidate
    return None


@pytest.mark.parametrize("name", PASSES)
def test_every_edit_of_every_block_is_valid(name):
    built = 0
    for index, block in enumerate(BLOCKS):
        analysis = analysis_of(build([block, "activation"], dynamic=index % 2 == 0))
        built += sum(valid_candidate(analysis, [edit]) is not None for edit in PASSES[name](analysis))
    assert built


@settings(max_examples=60)
@given(generated_models(4), st.randoms(use_true_random=False))
def test_edits_stay_valid_one_after_another(model, random):
    analysis = analysis_of(model)
    for name in random.sample(sorted(PASSES), 6):
        edits = list(PASSES[name](analysis))
        if edits and (candidate := valid_candidate(analysis, [random.choice(edits)])):
            analysis = Analysis(candidate.model)


@settings(max_examples=40)
@given(generated_models(5, without=["call", "choice", "loop"]), st.randoms(use_true_random=False))
def test_any_set_of_nodes_can_be_cut(model, random):
    analysis = analysis_of(model)
    edits = {edit.target: edit for edit in reversed(list(PASSES["cut"](analysis)))}
    # One node stays, since a model must have an output.
    chosen = random.sample(list(edits.values()), random.randint(1, len(edits)))[: len(edits) - 1]
    left = {node_id(node) for node in valid_candidate(analysis, chosen).model.nodes}
    assert left.isdisjoint(edit.node for edit in chosen)


@settings(max_examples=20)
@given(generated_models(5))
def test_a_candidate_without_edits_is_the_original_byte_for_byte(model):
    assert render(edited(analysis_of(model), [])).data == model.SerializeToString()
