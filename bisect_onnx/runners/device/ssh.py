"""One connection over the user's own ssh, which all sessions share, and a folder that lasts as long as it does."""

import io
import os
import re
import select
import shlex
import subprocess
import tarfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..job import Cancel, Cancelled, File, Unreachable
from ..local.keeper import GRACE_SECONDS, POLL_SECONDS

SCRIPT = (Path(__file__).parent / "device.sh").read_text()
TOLD = re.compile(r"^@onnx-bisect (\w+) (.*)$", re.MULTILINE)
CONNECT_SECONDS = 180.0  # the user may have a password to type
SSH_FAILED = 255
# The socket's path is relative, since a full one may be over the limit for sockets.
COMMON = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oControlPersist=no")
MASTER = ("-oControlMaster=yes", "-oServerAliveInterval=10", "-oServerAliveCountMax=3", "-oConnectTimeout=20")
SESSION = ("-oControlMaster=no", "-oProxyCommand=false")  # without the shared connection, it must not make its own


class Lost(Exception):
    """The connection broke."""


class Connection:
    def __init__(self, host: str, folder: Path, earlier: Sequence[str]) -> None:
        """`earlier` has the marks of connections that broke. Raises `Lost`, with what ssh said."""
        self.mark, self._host, self._local = uuid.uuid4().hex, host, folder
        try:
            # It stays in the terminal's session, where ssh asks for passwords.
            self._master = self._start((*MASTER, "-oBatchMode=yes") if earlier else MASTER, "sh", own_session=False)
        except FileNotFoundError:
            raise Unreachable("--remote needs ssh, which is not on PATH.", "Install OpenSSH's client.") from None
        try:
            self.facts = self._greeting(shlex.join(["hold", self.mark, *earlier]))
        except BaseException:
            self.close()
            raise
        self.folder = self.facts["folder"]

    def _greeting(self, call: str) -> dict[str, str]:
        assert self._master.stdin and self._master.stderr
        with suppress(BrokenPipeError):
            self._master.stdin.write(f"{SCRIPT}\n{call}; exit\n".encode())
        said, deadline = b"", time.monotonic() + CONNECT_SECONDS
        while not re.search(rb"@onnx-bisect folder .*\n", said):
            ready = select.select([self._master.stderr], [], [], max(0.0, deadline - time.monotonic()))[0]
            if not (chunk := ready and os.read(self._master.stderr.fileno(), 1 << 16)):
                raise Lost(TOLD.sub("", os.fsdecode(said)).strip().rpartition("\n")[2] or "it does not answer")
            said += chunk
        return dict(TOLD.findall(os.fsdecode(said)))

    def _start(self, options: Sequence[str], command: str, own_session: bool) -> subprocess.Popen[bytes]:
        argv = ["ssh", *COMMON, *options, f"-oControlPath=./ssh-{self.mark[:8]}", "--", self._host, command]
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, 0, None, pipe, pipe, pipe, cwd=self._local, start_new_session=own_session)

    def session(self, line: str) -> subprocess.Popen[bytes]:
        """The user's login shell may be of any kind, so it only has to start `sh`."""
        return self._start(SESSION, shlex.join(["sh", "-c", line]), own_session=True)

    def call(self, line: str, given: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
        with self.session(line) as process:
            output, errors = process.communicate(given)
        if process.returncode == SSH_FAILED or process.returncode < 0:
            raise Lost(os.fsdecode(errors).strip())
        return subprocess.CompletedProcess(line, process.returncode, output, errors)

    def send(self, folder: str, files: Mapping[str, File], cancel: Cancel) -> str | None:
        """Returns the device's complaint, if it has one."""
        line = f"mkdir {shlex.quote(folder)} && cd {shlex.quote(folder)} && tar -xmf -"
        with self.session(line) as process:
            assert process.stdin
            with suppress(BrokenPipeError), tarfile.open(fileobj=process.stdin, mode="w|") as archive:
                for name, file in files.items():
                    entry = tarfile.TarInfo(name)
                    entry.size, entry.uid, entry.gid = file.size, 0, 0
                    content = file.content
                    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as reader:
                        archive.addfile(entry, reader)
            errors = os.fsdecode(process.communicate()[1]).strip()
        if process.returncode == SSH_FAILED or self._master.poll() is not None:
            raise Lost(errors)
        if cancel.is_set():
            self.call(f"rm -rf {shlex.quote(folder)}")
            raise Cancelled
        return errors or "tar failed" if process.returncode else None

    def close(self) -> None:
        """The end of its input makes the device clean up."""
        end_session(self._master)


def end_session(process: subprocess.Popen[bytes]) -> None:
    with process:
        try:
            process.communicate(timeout=GRACE_SECONDS)
        except (subprocess.TimeoutExpired, ValueError):
            process.terminate()
            time.sleep(POLL_SECONDS)
            process.kill()
