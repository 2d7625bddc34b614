"""What `workaround` has learnt about a converter, which guides a reduction too."""

import os
from contextlib import suppress
from pathlib import Path

from ..legalize.knowledge import Knowledge, knowledge_of
from ..model.model import Model
from ..oracles import environments
from ..runners import worker
from ..testbed.policy import check_seconds_for
from ..testbed.testbed import Testbed


def stored_knowledge(testbed: Testbed) -> Knowledge:
    return knowledge_of(testbed, Path(os.environ.get("ONNX_BISECT_KINDS") or environments.root().with_name("kinds")))


def known_kinds(testbed: Testbed, model: Model) -> dict[int, bool]:
    """For each node of a kind that was tried alone, whether the converter took it."""
    if (knowledge := stored_knowledge(testbed)).is_empty:
        return {}
    from ..model.running.facts import Facts  # these take a while to import
    from ..rewrites.kinds import kinds_in

    bound = worker.Bound(check_seconds_for((len(model.ids), 0), 0))
    with suppress(worker.Died):  # it would only have ordered the work
        kinds = worker.call(bound, kinds_in, model, worker.call(bound, Facts.of, model))
        return {number: taken for number, kind in kinds.items() if (taken := knowledge.is_legal(kind)) is not None}
    return {}
