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

from bisect_onnx.model import samples, validity
from bisect_onnx.model.edits import candidate
from bisect_onnx.model.files import render
from bisect_onnx.model.load import load
from bisect_onnx.model.study import Study
from bisect_onnx.model.weights import Inapplicable
from bisect_onnx.passes import PASSES


def study_of(proto):
    model = load(save(proto), Path.cwd())
    return Study(replace(model, samples=next(samples.guesses(model, {}, {}, "bland"))))


def valid_candidate(study, edits):
    with suppress(Inapplicable):
        rendered = render(candidate(study, edits))
        Path("candidate.onnx").write_bytes(rendered.data)
        for check in ("full_check", "onnxruntime_run"):
            objection = validity.objection(check, Path("candidate.onnx").absolute(), rendered.model.samples)
            assert objection is None, f"{edits[0].target}: {onnx.printer.to_text(onnx.load('candidate.onnx'))[:3000]}"
        return rendered
    return None


@pytest.mark.parametrize("name", PASSES)
def test_every_edit_of_every_block_is_valid(name):
    built = 0
    for index, block in enumerate(BLOCKS):
        study = study_of(build([block, "activation"], dynamic=index % 2 == 0))
        built += sum(valid_candidate(study, [edit]) is not None for edit in PASSES[name](study))
    assert built


@settings(max_examples=60)
@given(generated_models(4), st.randoms(use_true_random=False))
def test_edits_stay_valid_one_after_another(model, random):
    study = study_of(model)
    for name in random.sample(sorted(PASSES), 6):
        edits = list(PASSES[name](study))
        if edits and (rendered := valid_candidate(study, [random.choice(edits)])):
            study = Study(rendered.model)


@settings(max_examples=40)
@given(generated_models(5), st.randoms(use_true_random=False))
def test_any_set_of_nodes_can_be_cut(model, random):
    study = study_of(model)
    edits = {edit.target: edit for edit in reversed(list(PASSES["cut"](study)))}
    valid_candidate(study, random.sample(list(edits.values()), random.randint(1, len(edits))))


@settings(max_examples=20)
@given(generated_models(5))
def test_a_candidate_without_edits_is_the_original_byte_for_byte(model):
    assert render(candidate(study_of(model), [])).data == model.SerializeToString()
