"""A reduction uses what `workaround` has learnt about the converter."""

import pytest
from models import chain, save
from running import cli, cli_json, operators, stand_in

pytestmark = pytest.mark.slow


def test_a_kind_that_was_refused_in_another_model_is_cut_out_first():
    oracle = ("--oracle", stand_in("if has('Softsign'): segfault()"))
    model = save(chain(*("Relu", "Neg", "Abs", "Tanh", "Exp", "Floor", "Softsign", "Ceil", "Sin", "Cos") * 3))
    blind = cli_json(model, *oracle, "--strategy=quick", "--jobs=1", "-o", "blind")
    cli("workaround", save(chain("Relu", "Softsign", "Abs"), "other.onnx"), *oracle)
    knowing = cli_json(model, *oracle, "--strategy=quick", "--jobs=1", "-o", "knowing")
    assert operators(blind) == operators(knowing) == ["Softsign"]
    assert knowing["oracle_calls"] <= blind["oracle_calls"] - 3
