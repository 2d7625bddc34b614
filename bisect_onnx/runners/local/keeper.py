"""A running supervisor, whether we started it or a warm process forked it."""

import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0


class Keeper:
    def __init__(self, pid: int, lifeline: int, process: subprocess.Popen[bytes] | None = None) -> None:
        """`lifeline` comes to its end when the supervisor does."""
        self.pid, self.lifeline, self._process = pid, lifeline, process

    @classmethod
    def start(
        cls,
        argv: Sequence[str | Path],
        request: IO[bytes],
        report: int,
        log: int,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> "Keeper":
        ours, theirs = os.pipe()
        try:
            process = subprocess.Popen(
                [*argv, str(theirs)],
                stdin=request,
                stdout=report,
                stderr=log,
                pass_fds=[theirs],
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return cls(process.pid, ours, process)

    def has_ended(self, within: float = 0.0) -> bool:
        return bool(select.select([self.lifeline], [], [], within)[0])

    def converter_processes(self) -> list[psutil.Process]:
        """Everything below the supervisor's two processes."""
        with suppress(psutil.Error):
            return [child for child in psutil.Process(self.pid).children(recursive=True) if child.ppid() != self.pid]
        return []

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):  # on the first, the supervisor ends all that is below it
            if not self.has_ended():
                with suppress(OSError):
                    (os.kill if number == signal.SIGTERM else os.killpg)(self.pid, number)
                self.has_ended(GRACE_SECONDS)
        if self._process:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        os.close(self.lifeline)
