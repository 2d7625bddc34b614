"""Our side of a warm process: start it, and have it fork a keeper for a run. See `supervisor/warm.py`."""

import json
import math
import os
import select
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..isolation import SOURCES, START
from ..job import Cancel, Cancelled, Warm
from ..log import BoundedLog, open_channel
from ..supervisor.warm import RUN, TEACH
from .keeper import POLL_SECONDS, Keeper

IMPORT_SECONDS, FORK_SECONDS = 600.0, 60.0
CREDENTIALS = struct.Struct("3i")


class ForkServer:
    def __init__(self, warm: Warm, folder: Path, request: Mapping[str, Any]) -> None:
        """The folders of its runs must be inside `folder`, since it can write nowhere else."""
        self.folder, self.log, self.usable = folder, BoundedLog(), False
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._settled, self._learnt, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._ready, self._wants_lessons, self._turn = self._settled, warm.learns, threading.Lock()
        # A child's "die with the parent" means the thread that started it, so that thread stays for as long.
        self._thread = threading.Thread(target=self._keep, args=(warm, request, theirs), daemon=True)
        self._thread.start()

    def _keep(self, warm: Warm, request: Mapping[str, Any], theirs: socket.socket) -> None:
        reader, writer = open_channel()
        keeper = None
        try:
            with theirs, open(writer, "wb") as output, tempfile.TemporaryFile(dir=self.folder) as question:
                question.write(json.dumps(request).encode() + b"\n")
                question.seek(0)
                argv = [*warm.python, "-c", START.format(module="warm"), str(SOURCES)]
                keeper = Keeper.start(argv, question, theirs.fileno(), output.fileno(), request["env"], self.folder)
            self.usable = self._await_imports(reader, IMPORT_SECONDS)
            self._settled.set()
            if self.usable and warm.learns:  # it imports for as long as the run that teaches it lasts
                self.usable = self._await_imports(reader, math.inf)
                self._learnt.set()
            if self.usable:
                self._closing.wait()
        except (OSError, subprocess.SubprocessError):
            pass  # the cold runs will show why
        finally:
            self.usable = False
            self._settled.set()
            self._learnt.set()
            if keeper:
                keeper.end()
            os.close(reader)
            self._channel.close()

    def _await_imports(self, reader: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._closing.is_set() and time.monotonic() < deadline:
            ready = select.select([reader, self._channel.fileno()], [], [], POLL_SECONDS)[0]
            if reader in ready and self.log.read_from(reader):
                continue
            if ready:  # if the import failed, this is the end of the stream
                return bool(self._channel.recv(1))
        return False

    def is_ready(self, cancel: Cancel) -> bool:
        """Wait for the imports. False if they failed."""
        deadline = time.monotonic() + IMPORT_SECONDS
        while not self._ready.wait(POLL_SECONDS):
            if cancel.is_set():
                raise Cancelled
            if time.monotonic() > deadline:
                self.usable = False
                self._ready.set()
        return self.usable

    def imported(self) -> list[str]:
        return list(json.loads((self.folder / "imported.json").read_bytes()))

    def fork(self, descriptors: Sequence[int], cancel: Cancel) -> Keeper | None:
        """None if the process has died. One that learns does so from its first run, and the others wait for that."""
        with self._turn:
            teaches, self._wants_lessons = self._wants_lessons, False
            self._ready = self._learnt if teaches else self._ready
        if not (teaches or self.is_ready(cancel)):
            return None
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, suppress(OSError):
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            ours.settimeout(FORK_SECONDS)
            earlier = psutil.pids()
            with theirs:
                socket.send_fds(self._channel, [TEACH if teaches else RUN], [*descriptors, theirs.fileno()])
            said, extras, _, _ = ours.recvmsg(1, socket.CMSG_SPACE(CREDENTIALS.size))
            if said:
                return Keeper(CREDENTIALS.unpack(extras[0][2])[0], ours.detach(), earlier)
        self.usable = False
        return None

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
