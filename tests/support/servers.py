"""Real servers on loopback, which a test starts and ends: OpenSSH, and Dask's scheduler and workers."""

import getpass
import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from running import program, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_family(pid):
    with suppress(psutil.Error):
        for process in [(parent := psutil.Process(pid)), *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def serving(command, log, **options):
    with (
        log.open("ab") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options) as server,
    ):
        try:
            yield server
        finally:
            kill_family(server.pid)


def ssh_wrapper(folder, port, user, key, more=""):
    """Write an `ssh` into the folder, for which every host is that port on loopback."""
    (folder / "config").write_text(
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {user}\nIdentityFile {key}\n"
        f"IdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n{more}"
    )
    # ssh finds the user's configuration without $HOME, so this is the only way to give it another.
    command = shlex.join([program("ssh"), "-F", str(folder / "config")])
    (wrapper := folder / "ssh").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)


@contextmanager
def ssh_server(folder, monkeypatch, environment):
    """`ssh board` reaches it. Sessions get `environment`. Yields the server's process."""
    sshd, port = program("sshd", "/usr/sbin/sshd"), free_port()
    for name in ("host", "user"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # sshd wants it, and the service that makes it does not run
    variables = " ".join(f'"{name}={value}"' for name, value in environment.items())
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nSetEnv {variables}\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    ssh_wrapper(folder, port, getpass.getuser(), folder / "user")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    with serving([sshd, "-D", "-e", "-f", folder / "sshd_config"], log := folder / "log") as server:
        wait_until(lambda: "Server listening" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield server


@contextmanager
def dask_cluster(folder, environments, scheduler_options=()):
    """One worker with one thread for each of `environments`. Yields the address, and the workers' processes."""
    dask = [Path(sys.executable).with_name("dask")]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        command = [*dask, "scheduler", *quiet, "--port", "0", "--scheduler-file", folder / "address"]
        stack.enter_context(serving([*command, *scheduler_options], log := folder / "log", cwd=folder))
        wait_until(lambda: (folder / "address").exists() and (folder / "address").read_text().endswith("}"))
        address, workers = json.loads((folder / "address").read_text())["address"], []
        for number, environment in enumerate(environments):
            (own := folder / f"worker-{number}").mkdir()
            command = [*dask, "worker", address, *quiet, "--nthreads=1", "--no-nanny", "--local-directory", folder]
            variables = {**os.environ, "TMPDIR": str(own), **environment}
            workers.append(stack.enter_context(serving(command, log, cwd=own, env=variables)))
        wait_until(lambda: log.read_text().count("Registered to") == len(workers))
        yield address, workers
