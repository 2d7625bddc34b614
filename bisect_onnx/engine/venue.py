"""Choose where oracle calls run, and find the oracle there."""

import errno
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ..errors import BadInput, Stopped, UnusableOracle
from ..oracles.builds import demand
from ..oracles.command import USE_PLACEHOLDER
from ..oracles.oracle import Oracle
from ..oracles.resolve import Circumstances, OracleRequest, resolve
from ..runners import isolation
from ..runners.job import Job, Limits, Unreachable
from ..runners.local import LocalRunner
from ..runners.runner import Runner
from .settings import Settings


@contextmanager
def outside_errors() -> Iterator[None]:
    """Put a full disk and a machine that is out of reach into the user's terms."""
    try:
        yield
    except Unreachable as error:
        raise UnusableOracle(*error.args) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(
            f"The disk is full, or nearly{f', at {error.filename}' if error.filename else ''}.",
            "Free some space, or set TMPDIR and -o to a larger disk. Then run the same command again.",
        ) from None


@contextmanager
def venue(
    request: OracleRequest, settings: Settings, folder: Path, say: Callable[[str], None], model: Path | None = None
) -> Iterator[tuple[Oracle, Runner]]:
    """`folder` is scratch space. `model` is the file that a command without {model} is taken to open."""
    if callable(request.spec) and (settings.remote or settings.cluster):
        raise BadInput("A Python function runs in your own process.", "Give a command or a preset as the oracle.")
    if settings.remote and not (request.preset or "{model}" in str(request.spec)):
        raise BadInput("The command lacks {model}, and it runs on another machine.", USE_PLACEHOLDER)
    if settings.remote and request.preload:
        raise BadInput("--preload does not work with --remote.", "Leave it out.")
    with closing(_runner(request, settings, folder, say)) as runner:
        # A cluster is asked nothing until it is known which of its workers will do.
        asked = LocalRunner(folder, isolation.available()) if settings.cluster else runner
        ask = partial(asked.ask, "sh", "-c")
        oracle = resolve(
            request, Circumstances(say, ask, settings.compare, settings.remote, bool(settings.cluster), model)
        )
        if settings.cluster:
            runner.admit(demand(oracle))
        if settings.sandbox == "strict" and runner.isolation.missing:
            reason = "a Python function runs in your own process" if callable(request.spec) else "its host forbids it"
            raise UnusableOracle(
                f"--sandbox strict cannot enforce {' or '.join(map(repr, runner.isolation.missing))}: {reason}.",
                "Allow user namespaces or Landlock, or use --sandbox auto to go on with less.",
            )
        yield oracle, runner


def warm_up(oracle: Oracle, runner: Runner) -> None:
    runner.prepare(Job(oracle.argv, {}, Limits(0, 0), oracle.env, oracle.folder, warm=oracle.warm))


def _runner(request: OracleRequest, settings: Settings, folder: Path, say: Callable[[str], None]) -> Runner:
    confine = settings.sandbox != "off"
    if settings.remote:
        from ..runners.device import DeviceRunner

        return DeviceRunner(settings.remote, folder, confine, say)
    if settings.cluster:
        from ..runners.cluster import ClusterRunner

        return ClusterRunner(settings.cluster, confine, settings.sandbox == "strict", say)
    if callable(request.spec):
        return LocalRunner(folder, isolation.Isolation(frozenset()))
    return LocalRunner(folder, isolation.available() if confine else isolation.available().unconfined())
