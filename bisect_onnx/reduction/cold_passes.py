"""Run models in new processes that have passed in forks. Most pass there too, so they share one run if they can."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from ..model.editing.side_by_side import side_by_side
from ..model.files.render import Candidate, external_data, render
from ..model.model import Model
from ..testbed.trials import Trials
from ..testbed.verdicts import Passed, Trial
from .goal import SameFailure

T = TypeVar("T")


def cold_verdicts(
    trials: Trials[SameFailure], models: Mapping[T, Candidate], apart: Collection[T]
) -> Iterator[tuple[T, Trial]]:
    """Those that stay `apart` get their own run. So does each of the others, unless they pass side by side."""
    fitting = [name for name in models if name not in apart and _keeps_its_form(models[name].model)]
    sharing = [name for name in fitting if _versions(models[name].model) == _versions(models[fitting[0]].model)]
    if len(sharing) < 2 or trials.testbed.oracle.traits.single_input:
        sharing = []
    alone = [name for name in models if name not in sharing]
    shared = [render(side_by_side([models[name].model for name in sharing]))] if sharing else []
    verdicts = trials.cold.each([*(models[name] for name in alone), *shared])
    yield from zip(alone, verdicts, strict=False)
    if isinstance(together := next(verdicts, None), Passed):
        yield from ((name, together) for name in sharing)
    else:
        yield from zip(sharing, trials.cold.each(models[name] for name in sharing), strict=True)


def _keeps_its_form(model: Model) -> bool:
    """Whether it stays as it is beside others, but for its names."""
    has_extras = model.proto.graph.value_info or model.proto.functions or model.more_samples or external_data(model)
    return not has_extras and all(node.name for node in model.nodes)


def _versions(model: Model) -> object:
    return model.proto.ir_version, model.proto.opset_import
