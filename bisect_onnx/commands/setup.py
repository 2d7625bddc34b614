"""Choose where the oracle runs, find it there, and open testbeds on the two. It does not import onnx."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput, Stopped, UnusableOracle, out_of_memory
from ..model.files.sniff import text_form
from ..oracles.preload import LEARN
from ..oracles.protocol import USE_PLACEHOLDER, Oracle
from ..presets.resolve import Circumstances, OracleRequest, resolve
from ..runners import isolation
from ..runners.job import Unreachable
from ..runners.local.function import FunctionRunner
from ..runners.local.runner import LocalRunner
from ..runners.runner import Runner
from ..runners.scratch import is_scratch
from ..testbed.settings import Settings
from ..testbed.store import Store

if TYPE_CHECKING:
    from ..testbed.testbed import Testbed


@dataclass(frozen=True)
class Setup:
    oracle: Oracle
    runner: Runner

    @contextmanager
    def open_testbed(self, settings: Settings, folder: Path, store: Store | None = None) -> Iterator[Testbed]:
        """`folder` is scratch space. Without a `store`, the testbed knows no earlier run.

        While it is open, whatever this thread has onnx or onnxruntime do is under the user's limits.
        """
        from ..runners import worker
        from ..testbed.policy import ceiling_of
        from ..testbed.testbed import Testbed

        testbed = Testbed(self.oracle, self.runner, settings, folder, store or self.store(folder, settings, False))
        with closing(testbed), worker.under(ceiling_of(settings)):
            yield testbed

    def store(self, folder: Path, settings: Settings, resume: bool = True) -> Store:
        return Store(folder, self.oracle, self.runner, settings, resume)

    def warm_up(self) -> None:
        self.runner.prepare(self.oracle.template)

    def describe_sandbox(self, say: Callable[[str], None]) -> None:
        if not self.runner.in_process:
            say(f"Sandbox: {self.runner.isolation.describe()}.")
            if why := self.runner.isolation.why_no_crash_sites:
                say(f"Crash sites cannot be read here ({why}). Crashes are told apart by signal and message.")


@contextmanager
def outside_errors() -> Iterator[None]:
    """Put a full disk, a lack of memory and a machine that is out of reach into the user's terms."""
    try:
        yield
    except Unreachable as error:
        raise UnusableOracle(*error.args) from None
    except Exception as error:
        if stopped := out_of_memory(error):
            raise stopped from None
        if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(
            f"The disk is full, or nearly{f', at {error.filename}' if error.filename else ''}.",
            "Free some space, or set TMPDIR and -o to a larger disk. Then run the same command again.",
        ) from None


@contextmanager
def set_up(
    request: OracleRequest, settings: Settings, folder: Path, say: Callable[[str], None], model: Path | None = None
) -> Iterator[Setup]:
    """`folder` is scratch space. `model` is the file that a command without {model} is taken to open."""
    model = None if model and is_scratch(model) else model
    if callable(request.spec) and (settings.remote or settings.cluster):
        raise BadInput("A Python function runs in your own process.", "Give a command or a preset as the oracle.")
    if callable(request.spec) and settings.memory_limit:
        raise BadInput(
            "A Python function runs in your own process, whose memory cannot be limited.",
            "Leave out memory_limit, or give a command as the oracle, such as 'python convert.py {model}'.",
        )
    if settings.remote and not (request.preset or "{model}" in str(request.spec)):
        raise BadInput("The command lacks {model}, and it runs on another machine.", USE_PLACEHOLDER)
    if settings.remote and request.preload:
        raise BadInput("--preload does not work with --remote.", "Leave it out.")
    if not (request.preload or request.preset or settings.remote or settings.cluster):
        request = replace(request, preload=(LEARN,))
    with closing(_runner(request, settings, folder, say)) as runner:
        # A cluster is asked nothing until it is known which of its workers will do.
        asked = LocalRunner(folder, isolation.available()) if settings.cluster else runner
        ask = partial(asked.ask, "sh", "-c")
        elsewhere = settings.remote, bool(settings.cluster)
        oracle = resolve(request, Circumstances(say, ask, settings.compare, *elsewhere, model, settings.input_shapes))
        if (opened := oracle.template.in_place_of) and opened.is_file() and (form := text_form(opened)):
            raise BadInput(
                f"The command lacks {{model}}, and candidates are binary while {opened.name} is in {form}.",
                USE_PLACEHOLDER,
            )
        if settings.compare and not oracle.traits.writes_outputs:
            raise BadInput(
                "--compare needs an oracle that gives outputs.",
                "Use a preset that runs the model, or a command that writes output_0.npy and so on into {outputs}.",
                "For a tool that writes another ONNX model, give it {converted} as the path.",
            )
        if settings.cluster:
            runner.admit(oracle.demand())
        if settings.sandbox == "strict" and runner.isolation.missing:
            reason, remedy = "its host offers no means", runner.isolation.remedy
            if callable(request.spec):
                reason, remedy = "a Python function runs in your own process", "Give a command or a preset"
            raise UnusableOracle(
                f"--sandbox strict cannot enforce {' or '.join(map(repr, runner.isolation.missing))}: {reason}.",
                f"{remedy}. Or use --sandbox auto to go on with less.",
            )
        yield Setup(oracle, runner)


def _runner(request: OracleRequest, settings: Settings, folder: Path, say: Callable[[str], None]) -> Runner:
    if settings.remote:
        from ..runners.device.runner import DeviceRunner

        return DeviceRunner(settings.remote, folder, settings.sandbox, say)
    if settings.cluster:
        from ..runners.cluster.runner import ClusterRunner

        return ClusterRunner(settings.cluster, settings.sandbox, say)
    if callable(request.spec):
        return FunctionRunner(folder, request.spec, is_timed=bool(settings.timeout or settings.max_time))
    return LocalRunner(folder, isolation.available().under(settings.sandbox))
