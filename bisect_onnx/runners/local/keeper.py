"""A running supervisor, whether we started it or a warm process forked it."""

import os
import select
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0
FULL_LOOK_EVERY = 20  # looks. A process is missed if its parent comes or goes during a look


class Keeper:
    def __init__(
        self, pid: int, lifeline: int, earlier: Iterable[int], process: subprocess.Popen[bytes] | None = None
    ) -> None:
        """`lifeline` comes to its end when the supervisor does. The `earlier` processes were there before it."""
        self.pid, self.lifeline, self._process = pid, lifeline, process
        self._seen, self._looks = set(earlier), 0
        self._watchers: set[int] = set()
        self._below: dict[int, psutil.Process] = {}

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
        earlier, (ours, theirs) = psutil.pids(), os.pipe()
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
        return cls(process.pid, ours, earlier, process)

    def has_ended(self, within: float = 0.0) -> bool:
        return bool(select.select([self.lifeline], [], [], within)[0])

    def converter_processes(self) -> list[psutil.Process]:
        """Everything below the supervisor's two processes. It is asked often, so only new processes are looked at."""
        alive, children = set(psutil.pids()), defaultdict[int, list[psutil.Process]](list)
        self._looks += 1
        for pid in (alive - self._seen if self._looks % FULL_LOOK_EVERY else alive) - self._watchers:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        self._seen, self._below = alive, {pid: process for pid, process in self._below.items() if pid in alive}
        if not self._watchers:  # its later children are orphans of the converter's
            self._watchers = {process.pid for process in children.pop(self.pid, ())}
        parents = [self.pid, *self._watchers, *self._below]
        for parent in parents:
            found = {process.pid: process for process in children.pop(parent, ())}
            self._below |= found
            parents += found
        return list(self._below.values())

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
