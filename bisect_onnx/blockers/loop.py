"""The one loop over blockers: locate, take out, go on."""

from collections.abc import Iterator
from typing import Protocol

from .locate import AnyObstacle, Blocker


class BlockerRemover(Protocol[AnyObstacle]):
    """A way to take blockers out of a model. `Cutter` cuts them out, and `Replacer` rewrites them."""

    def locate(self, obstacle: AnyObstacle) -> Blocker[AnyObstacle]: ...

    def take_out(self, blocker: Blocker[AnyObstacle]) -> Iterator[AnyObstacle | None]:
        """For each way to take the blocker out, yield what stops the model then, or None if it passes.

        The next way is asked for only after the last one has led to a blocker that could not be taken out.
        """


def take_out_all(remover: BlockerRemover[AnyObstacle], obstacle: AnyObstacle) -> bool:
    """Take out the obstacle's blocker and all those behind it. Returns whether the model passes in the end."""
    blocker = remover.locate(obstacle)
    for behind in remover.take_out(blocker):  # noqa: SIM110
        if behind is None or take_out_all(remover, behind):
            return True
    return False
