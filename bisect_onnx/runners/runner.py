"""What the engine needs of a place where jobs run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .isolation import Isolation
from .job import Cancel, Job, Limits, Observation


@dataclass(frozen=True)
class Located:
    """A converter as one machine has it."""

    build: str | None  # the same where the converter is. None if the machine lacks it
    paths: Mapping[str, str]  # that machine's word for each word of `argv` that is a path on ours


@dataclass(frozen=True)
class Demand:
    locate: Callable[[], Located]  # picklable, to be called on each machine
    own_files: Mapping[str, bytes]  # what a command needs in its working folder


class Runner(ABC):
    """Several threads may run jobs at once."""

    isolation: Isolation
    memory_limit: int  # the default for a run that has its machine to itself
    ask_seconds = 60.0  # the time limit of `ask`
    shares_memory = True  # runs at the same time draw on the same memory
    wants_parts = False  # see `Part`
    in_process = False  # a job runs in this process, one at a time, where nothing can end it

    @abstractmethod
    def run(self, job: Job, cancel: Cancel) -> Observation:
        """Run the job to its end. Raises `Cancelled` soon after `cancel` is set, and `Unreachable`."""

    @abstractmethod
    def slots(self) -> int:
        """How many jobs the processors allow at once."""

    @abstractmethod
    def close(self) -> None:
        """End all that it has started."""

    def prepare(self, job: Job) -> None:  # noqa: B027
        """Start on what jobs like this one will need."""

    def admit(self, demand: Demand) -> None:  # noqa: B027
        """From now on, use only machines that meet it."""

    def machine(self) -> Mapping[str, str]:
        """The hardware and system for the report, where they are not this machine's."""
        return {}

    def ask(self, *argv: str) -> str:
        """The output of a short command, run where the jobs run."""
        return self.run(Job(argv, {}, Limits(self.ask_seconds, self.memory_limit)), Cancel()).log
