"""Build Arm guests from Debian's packages, without running any of their code.

Usage: python tests/support/guest_images.py

It needs no root, and leaves the host's apt and dpkg as they are. Each part is built once, into `.tools/guests`.
"""

import fcntl
import functools
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILT = ROOT / ".tools/guests"
USERLAND, PYTHON = "bookworm", "3.11"
PACKAGES = ("bash", "busybox-static", "dropbear-bin", "libstdc++6", "python3")
KERNELS = {"arm64": ("bookworm", "linux-image-arm64"), "armhf": ("bullseye", "linux-image-armmp")}  # 6.1 and 5.10
MODULES = ("virtio_mmio", "virtio_blk", "virtio_net", "virtio-rng", "crc32c_generic", "ext4", "overlay")
WHEELS = {
    "onnx-bisect": tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"],
    "torch": ["torch==2.9.1"],  # for aarch64, this is a CPU build
}
RECIPE = f"{zlib.crc32(Path(__file__).read_bytes() + repr(WHEELS).encode()):08x}"

EARLY_INIT = """#!/busybox sh
for module in /*.ko; do /busybox insmod $module; done
/busybox mkdir -p /dev /new
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /new
/busybox mount --move /dev /new/dev
exec /busybox switch_root /new /init
"""
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/bin
mkdir -p /proc /sys /tmp /var/tmp /dev/shm /etc/dropbear /usr/local/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs -o nosuid,nodev shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s /bin/env /usr/bin/env
chmod 1777 /tmp /var/tmp
chown -R 1000:1000 /home/pi /usr/local/bin
for disk in /dev/vd[b-z]; do
    [ -b $disk ] && mkdir -p /opt/${disk#/dev/} && mount -t ext4 -o ro $disk /opt/${disk#/dev/} &&
        echo /opt/${disk#/dev/} >>/usr/lib/python3/dist-packages/wheels.pth
done
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
dropbear -R -s -E
echo guest is up
while :; do sleep 3600; done
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def once(build):
    """`build` fills a folder, with the help of a temporary one. The result is the function that returns that folder."""

    @functools.wraps(build)
    def built(*names):
        folder = BUILT / RECIPE / "-".join([build.__name__, *names])
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                for outdated in set(BUILT.iterdir()) - {folder.parent}:
                    shutil.rmtree(outdated, ignore_errors=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                    (result := Path(work, "result")).mkdir()
                    build(result, Path(work), *names)
                    result.rename(folder)
        return folder

    return built


def apt_options(work, suite, architecture):
    """For an apt of our own, which has nothing installed and uses the host's mirror."""
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").decode().split()
    if not mirrors:
        raise RuntimeError("apt knows no mirror of Debian. On a Debian host, run: apt-get update")
    for name in ("lists/partial", "archives/partial", "none"):
        (work / name).mkdir(parents=True)
    (work / "status").touch()
    key = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (work / "sources.list").write_text(f"deb [signed-by={key}] {mirrors[0]} {suite} main\n")
    (work / "hooks.conf").write_text("#clear APT::Update;\n")
    settings = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "none",
        "Dir::State": work,
        "Dir::State::Status": work / "status",
        "Dir::Cache": work,
        "Dir::Cache::pkgcache": "packages.bin",
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Debug::NoLocking": 1,
    }
    options = ["-c", work / "hooks.conf", *(f"-o{name}={value}" for name, value in settings.items())]
    run("apt-get", *options, "update", "--error-on=any")
    return options


def make_disk(tree, image, spare_megabytes):
    size = sum(path.lstat().st_size + 4096 for path in tree.rglob("*")) * 5 // 4 + (spare_megabytes << 20)
    options = ["-q", "-t", "ext4", "-b", 4096, "-i", 8192, "-O", "^has_journal"]
    run(shutil.which("mke2fs") or "/usr/sbin/mke2fs", *options, "-d", tree, image, f"{size >> 10}k")


def byte_compile(tree):
    """An emulated Python would take minutes. Only the same release of Python can do it for the guest."""
    if sys.version.startswith(f"{PYTHON}."):
        command = [sys.executable, "-m", "compileall", "-qq", "-x", r"/tests?/|/_internal/opinfo/", "-s", tree, tree]
        subprocess.run(command, check=False)  # packages ship files that are not meant to compile


@once
def key(result, work):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "guest", "-f", result / "user")


@once
def userland(result, work, architecture):
    """`disk`, with the user pi, and a static `busybox`."""
    apt, tree = apt_options(work, USERLAND, architecture), work / "tree"
    run("apt-get", *apt, "install", "--yes", "--download-only", "--no-install-recommends", *PACKAGES)
    for package in sorted(work.glob("archives/*.deb")):
        run("dpkg-deb", "--extract", package, tree)
    byte_compile(tree / f"usr/lib/python{PYTHON}")
    for name in ("home/pi/.ssh", "usr/lib/python3/dist-packages"):
        (tree / name).mkdir(0o755, parents=True, exist_ok=True)
    (tree / "home/pi").chmod(0o755)
    shutil.copy(key() / "user.pub", tree / "home/pi/.ssh/authorized_keys")
    (tree / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\npi:x:1000:1000::/home/pi:/bin/sh\n")
    (tree / "etc/group").write_text("root:x:0:\npi:x:1000:\n")
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    shutil.copy(tree / "bin/busybox", result)
    make_disk(tree, result / "disk", 500)


@once
def kernel(result, work, architecture):
    """`image`, and the `initrd` that mounts a userland."""
    suite, name = KERNELS[architecture]
    apt, early = apt_options(work, suite, architecture), work / "early"
    package = re.search(r"Depends: (linux-image-\S+)", run("apt-cache", *apt, "depends", name).decode())[1]
    run("apt-get", *apt, "download", package, cwd=work)
    run("dpkg-deb", "--extract", next(work.glob("*.deb")), work / "tree")
    shutil.copy(next(work.glob("tree/boot/vmlinuz-*")), result / "image")
    files, order = {path.stem: path for path in work.glob("tree/lib/modules/**/*.ko")}, []

    def add(module):
        if module in files and module not in order:  # the others are built in
            for needed in re.search(rb"\0depends=([^\0]*)", files[module].read_bytes())[1].decode().split(","):
                add(needed)
            order.append(module)

    for module in MODULES:
        add(module)
    early.mkdir()
    for position, module in enumerate(order):
        shutil.copy(files[module], early / f"{position:02}-{module}.ko")
    shutil.copy(userland(architecture) / "busybox", early)
    (early / "init").write_text(EARLY_INIT)
    (early / "init").chmod(0o755)
    names = "\n".join(path.name for path in early.iterdir()).encode()
    (result / "initrd").write_bytes(run("cpio", "-o", "-H", "newc", "-R", "0:0", input=names, cwd=early))


@once
def wheels(result, work, name):
    """A `disk` of Python packages for aarch64. A guest that has it can import them."""
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{n}" for n in range(17, 37)))]
    options = ["--quiet", "--no-compile", "--only-binary=:all:", f"--python-version={PYTHON}", *platforms]
    run(sys.executable, "-m", "pip", "install", *options, "--target", work / "tree", *WHEELS[name])
    byte_compile(work / "tree")
    make_disk(work / "tree", result / "disk", 16)


if __name__ == "__main__":
    for part, names in ((userland, KERNELS), (kernel, KERNELS), (wheels, WHEELS)):
        for name in names:
            print(part(name), flush=True)
