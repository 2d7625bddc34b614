"""On generated models with planted bugs, the result is valid, still fails, and no single node can go."""

from generated import generated_models
from hypothesis import given, settings
from hypothesis import strategies as st
from models import assert_valid, save

from benchmarks.planted import fails_on_nodes, flow, nodes_of
from bisect_onnx import reduce


def assert_exactly(result, names, oracle):
    """The oracle needs each of the named nodes, so none of them can go."""
    assert_valid(result.model)
    assert oracle(save(result.model))
    assert sorted(node.name for node in nodes_of(result.model)) == sorted(names)
    assert result.status == "minimal"


@settings(max_examples=25)
@given(generated_models(6, without=["call"]), st.sampled_from(["default", "quick"]), st.data())
def test_scattered_nodes_are_found_wherever_they_are(model, strategy, data):
    names = data.draw(st.lists(st.sampled_from([n.name for n in nodes_of(model)]), min_size=1, max_size=3, unique=True))
    oracle = fails_on_nodes(names)
    result = reduce(model, oracle, strategy=strategy)
    if any(attribute.HasField("g") for node in nodes_of(result.model) for attribute in node.attribute):
        # A body must return something, and nodes in two branches need their If.
        assert_valid(result.model)
        assert oracle(save(result.model))
        assert {node.op_type for node in nodes_of(result.model) if node.name not in names} <= {"If", "Loop"}
    else:
        assert_exactly(result, names, oracle)


@settings(max_examples=25)
@given(generated_models(8, without=["call", "choice", "loop"]), st.sampled_from(["quick", "ddmin"]), st.data())
def test_neighbours_stay_joined(model, strategy, data):
    dag = flow(model)
    names = [dag.nodes[index]["node"].name for index in data.draw(st.sampled_from(list(dag.edges)))]
    oracle = fails_on_nodes(names, joined="edge")
    assert_exactly(reduce(model, oracle, strategy=strategy), names, oracle)
