"""What a running reduction tells whoever is watching."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    nodes: int
    bytes: int
    oracle_calls: int
    seconds: float
    step: str


class Listener:
    """Ignores everything. The command line has one that shows it."""

    def say(self, text: str) -> None:
        """A line for the user."""

    def update(self, progress: Progress) -> None:
        """The state has changed."""
