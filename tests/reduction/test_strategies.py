from pathlib import Path

import pytest
from models import ROOT, chain, op_types

from benchmarks.planted import fails_on_chain
from bisect_onnx import Error, reduce
from bisect_onnx.passes import PASSES
from bisect_onnx.reduction.strategy import BUILT_IN, SEARCHES, load_strategy

OWN = '# 我的\nformat = 1\nextends = "quick"\n\n[[stages]]\nsteps = [{ pass = "rename" }]\n'


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_strategies_reach_the_pair(name):
    result = reduce(chain(), fails_on_chain("Abs", "Tanh"), strategy=name)
    assert op_types(result.model) == ["Abs", "Tanh"]
    assert bool(result.details["what_matters"]) == (name != "quick")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_strategy_of_the_users_own(encoding, newline):
    Path("own.toml").write_text(OWN, encoding, newline=newline)
    model = reduce(chain(), fails_on_chain("Abs"), strategy="own.toml").model
    assert [node.name for node in model.graph.node] == ["n0"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "", "format = 1"),
        ("format = 1", "format = 2", "newer onnx-bisect"),
        ("rename", "renam", "no pass 'renam'"),
        ("steps", "step", "no key 'step'"),
        ('"rename"', '"rename", search = "ddmin"', "the pass cut alone"),
        ("}]", "}", "malformed"),
    ],
)
def test_a_mistake_in_a_strategy_is_named(old, new, cause):
    Path("own.toml").write_text(OWN.replace(old, new))
    with pytest.raises(Error, match=cause):
        load_strategy("own.toml")


def test_the_manual_names_every_pass_and_search():
    manual = (ROOT / "docs/strategies.md").read_text()
    assert [name for name in (*PASSES, *SEARCHES, *BUILT_IN) if f"`{name}`" not in manual] == []
