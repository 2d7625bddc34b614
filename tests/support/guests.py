"""Emulated Arm machines, which a test starts and ends. Their only network is ssh, from this machine's loopback."""

import os
import shlex
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import guest_images
import pytest
from running import program, wait_until
from servers import free_port, serving, ssh_wrapper

# qemu's own algorithm for pointer authentication, and no scalable vectors: the real ones are slow to emulate.
EMULATORS = {
    "arm64": ("qemu-system-aarch64", "virt", "max,pauth-impdef=on,sve=off,sme=off"),
    "armhf": ("qemu-system-arm", "virt,highmem=off", "cortex-a15"),
}
CRASHER = Path(__file__).with_name("crasher.c")
COMPILERS = {"arm64": "aarch64-linux-gnu-gcc", "armhf": "arm-linux-gnueabihf-gcc"}


@dataclass(frozen=True)
class Guest:
    folder: Path
    userland: str

    def shell(self, line, given=b""):
        done = subprocess.run([self.folder / "ssh", "board", line], input=given, capture_output=True, check=False)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode()

    def put(self, path, name):
        self.shell(f"cat >{shlex.quote(name)} && chmod +x {shlex.quote(name)}", Path(path).read_bytes())


@contextmanager
def guest(folder, kernel, userland, megabytes, wheels=()):
    """`ssh board` reaches it. The user is pi, not root. What it writes is gone with the guest."""
    emulator, machine, processor = EMULATORS[kernel]
    command = [program(emulator), "-nodefaults", "-nographic", "-no-reboot", "-serial", "stdio"]
    for needed in ("apt-get", "cpio", "dpkg-deb", "ssh-keygen"):
        program(needed)
    boot = guest_images.kernel(kernel)
    disks = [guest_images.userland(userland), *map(guest_images.wheels, wheels)]
    command += ["-machine", machine, "-cpu", processor, "-m", megabytes, "-device", "virtio-rng-device"]
    command += ["-kernel", boot / "image", "-initrd", boot / "initrd"]
    command += ["-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests nosoftlockup"]
    for number, disk in reversed(list(enumerate(disks))):  # the guest counts them from the last
        command += ["-drive", f"file={disk / 'disk'},format=raw,if=none,snapshot=on,id=disk{number}"]
        command += ["-device", f"virtio-blk-device,drive=disk{number}"]
    port = free_port()
    command += ["-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"]
    command += ["-device", "virtio-net-device,netdev=net"]
    ssh_wrapper(folder, port, "pi", guest_images.key() / "user", "StrictHostKeyChecking accept-new\nLogLevel ERROR\n")
    with serving(command, log := folder / "console", stdin=subprocess.DEVNULL) as running:
        wait_until(lambda: b"guest is up" in log.read_bytes() or running.poll() is not None)
        assert running.poll() is None, log.read_text(errors="replace")
        (board := Guest(folder, userland)).shell("true")  # the first connection makes its host key
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(folder), prepend=os.pathsep)
            yield board


def cross_compiled(architecture, source, output, *flags):
    """Stripped, as released programs are."""
    subprocess.run([program(COMPILERS[architecture]), *flags, source, "-o", f"{output}.symbols"], check=True)
    strip = program(COMPILERS[architecture].replace("gcc", "strip"))
    subprocess.run([strip, f"{output}.symbols", "-o", output], check=True)
    return Path(output)
