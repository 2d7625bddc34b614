"""Find out whether a message only names a node's neighbour, which is then as innocent as any other would be."""

from ..model.analysis import Analysis
from ..model.editing.cut_edges import covered
from ..model.files.render import Candidate, render, shared_pack
from ..model.graph.scopes import MAIN
from ..passes.cut import Form, removal
from ..testbed.verdicts import Other, Passed
from .shrinker import Shrinker


def learn_neighbour(shrinker: Shrinker, without: Other) -> None:
    """`without` is the best model without one node, and its message differs in a word or two.

    A stand-in takes that node's place. If those words change yet again, and the stand-in passes alone, they are noise.
    """
    judge, best, part = shrinker.trials.goal.failures, shrinker.best.candidate.model, without.candidate.model
    if not (changed := judge.changed_words(without.observation)):
        return
    constant = {name for scope, name in shrinker.analysis.topology.foldable if scope == MAIN}
    model = covered(part, best, {node.op_type for node in best.nodes}, constant)
    shrinker.watcher.tried(
        "a stand-in for a neighbour", trial := shrinker.trials.verdict(render(model, shared_pack(model)))
    )
    third = judge.changed_words(trial.observation) if isinstance(trial, Other) else None
    if third and third.lost == changed.lost and third.new != changed.new:
        stand_ins = shrinker.build([removal(number, Form.NATURAL) for number in part.ids], Analysis(model))
        if isinstance(stand_ins, Candidate) and isinstance(shrinker.trials.verdict(stand_ins), Passed):
            judge.take_for_noise(changed.lost)
