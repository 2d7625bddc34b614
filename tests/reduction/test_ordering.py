"""Which calls the search makes, and which it saves, on scripted converters."""

import itertools
from pathlib import Path

import onnx
import pytest
from models import chain, op_types, parse, shapes
from scripted import error, passes, reduce, segfault

from benchmarks.planted import flow
from benchmarks.rebuilt_reports import Graph, cnn
from bisect_onnx.cli.display import PlainDisplay
from bisect_onnx.testbed.progress import Progress

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]


def names(values):
    return [value.name for value in values]


def edges(model):
    dag = flow(model)
    return {tuple(dag.nodes[end]["node"].op_type for end in edge) for edge in dag.edges}


def test_a_script_that_needs_the_original_input_gets_models_that_have_it():
    def script(run):
        if [shape[:2] for shape in shapes(run.model.graph.input)] != [[1, 3]]:
            return error("error: the mean has 3 channels")
        return run.has("GlobalAveragePool") and segfault()

    result = reduce(script, cnn(Graph(), None))
    assert (result.operators, result.status) == (["GlobalAveragePool"], "minimal")
    assert len(result.runs) <= 13


def test_a_script_that_names_the_outputs_gets_models_that_have_them():
    model = chain(*["Relu", "Neg"] * 20, "Sigmoid", *["Relu", "Neg"] * 20, "Abs")

    def script(run):
        if run.has("Relu") or run.has("Neg") or run.has("Sigmoid"):  # the control has none of these
            ours, theirs = run.model.graph, model.graph
            if (names(ours.input), names(ours.output)) != (names(theirs.input), names(theirs.output)):
                return error("error: no such tensor")
        return run.has("Sigmoid") and segfault()

    result = reduce(script, model)
    assert result.operators == ["Sigmoid", "Abs"]
    assert len(result.runs) <= 22


def test_errors_that_only_look_like_a_fixed_interface_do_not_keep_nodes():
    model = parse("""g (float[4,4] x) => (float[16] y) <int64[1] s={16}, int64[2] u={4,4}> { a = Relu(x)
        b = Reshape(a, s) c = Neg(b) d = Reshape(c, u) e = Det(d) f = Sigmoid(e) g = Expand(f, s) y = Exp(g) }""")

    def script(run):
        return error("error: busy") if 3 <= run.number <= 6 else run.has("Sigmoid") and segfault()

    assert reduce(script, model).operators == ["Sigmoid"]


def test_a_dynamic_shape_stays_computed_while_the_rest_is_cut():
    before, after = (" ".join(f"{v}{n + 1} = Relu({v}{n})" for n in range(30)) for v in "ab")
    model = parse(f"""g (float[n,4] a0) => (float[n,2,2] b30)
        <int64[1] zero={{0}}, int64[1] one={{1}}, int64[2] two={{2,2}}>
        {{ {before} s = Shape(a30) i = Cast<to=6>(s) j = Slice(i, zero, one) k = Cast<to=7>(j)
        t = Concat<axis=0>(k, two) b0 = Reshape(a30, t) {after} }}""")

    def script(run):
        needed = {("Shape", "Cast"), ("Slice", "Cast"), ("Concat", "Reshape"), ("Cast", "Concat"), ("Cast", "Slice")}
        return needed <= edges(run.model) and "?" in shapes(run.model.graph.input)[0] and segfault()

    result = reduce(script, model)
    assert result.operators == ["Shape", "Cast", "Slice", "Cast", "Concat", "Reshape"]
    assert next(run.number for run in result.runs if len(run.model.graph.node) == 6 and script(run)) <= 8


def test_a_fused_group_is_not_taken_apart_in_every_way_twice():
    group = ("Sigmoid", "Abs", "Tanh", "Softsign", "Exp", "Floor", "Sin", "Cos")
    needed = set(itertools.pairwise(group))
    model = chain(*["Relu", "Neg"] * 10, *group, *["Relu", "Neg"] * 10)
    Path("own.toml").write_text('format = 1\nextends = "default"\nexplain = false')
    result = reduce(lambda run: needed <= edges(run.model) and segfault(), model, strategy="own.toml")
    assert (tuple(result.operators), result.status) == (group, "minimal")
    assert len(result.runs) <= 41  # of which the claim that no node can go takes 22


def test_nodes_that_undo_each_other_still_go_together():
    model = parse("""g (float[2,3] x) => (float[2,3] y)
        { a = Sigmoid(x) b = Transpose(a) c = Transpose(b) y = Tanh(c) }""")

    def script(run):
        is_joined = len(run.model.graph.input) == 1 and run.has("Sigmoid", "Tanh")
        return (
            is_joined
            and shapes(run.model.graph.input) == [[2, 3]]
            and op_types(run.model).count("Transpose") != 1
            and segfault()
        )

    assert reduce(script, model, strategy="default").operators == ["Sigmoid", "Tanh"]


@pytest.mark.parametrize(("above", "name"), [(0, "n0"), (1, "step_2")])
def test_a_stage_is_left_out_for_few_nodes(above, name):
    Path("own.toml").write_text(
        f'format = 1\nextends = "quick"\n[[stages]]\nabove = {above}\nsteps = [{{ pass = "rename" }}]'
    )
    reduce(lambda run: run.has("Sigmoid") and segfault(), strategy="own.toml")
    assert [node.name for node in onnx.load("out/minimal.onnx").graph.node] == [name]


def test_the_order_of_calls_does_not_depend_on_how_long_they_take():
    def calls(seconds, folder):
        result = reduce(lambda run: segfault(seconds=seconds) if run.has("Sigmoid", "Exp") else passes(seconds=seconds))
        Path("out").rename(folder)
        return [op_types(run.model) for run in result.runs]

    assert calls(0.01, "fast") == calls(100, "slow")


def test_a_run_that_stops_early_lists_its_operators():
    lines = [f"c{n} = Constant<value_float=1.0>()" for n in range(22)] + [
        f"v{n + 1} = Add(v{n}, c{n})" for n in range(22)
    ]
    model = parse(f"g (float[2] v0) => (float[2] y) {{ {' '.join(lines)} y = Sigmoid(v22) }}")
    result = reduce(lambda run: segfault(seconds=100) if run.has("Sigmoid") else passes(), model, max_time=50)
    assert "Operators left: 22 Add, 1 Sigmoid, 22 Constant." in result.summary


@pytest.mark.parametrize(
    ("left", "clock"), [(None, "1:15  "), (524.5, "1:15 (8:45 left)  "), (-3, "1:15 (time is up)  ")]
)
def test_the_display_shows_the_time_that_is_left(left, clock, capsys):
    PlainDisplay().update(Progress(3, 100, 7, 75.5, "cut", left))
    assert capsys.readouterr().err.startswith(clock + "3 nodes")
