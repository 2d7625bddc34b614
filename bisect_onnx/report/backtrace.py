"""A crash's frames, with the names that gdb finds for them. gdb only reads the modules: nothing runs again."""

import re
import shutil
import subprocess
from collections.abc import Sequence

from ..runners.job import Frame

MOST_FRAMES = 24
GDB_SECONDS = 60
SEPARATOR = "@frame@"
SAFELY = ("-nx", "-batch", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off")


def backtrace(frames: Sequence[Frame], symbolize: bool) -> list[str]:
    frames = frames[:MOST_FRAMES]
    symbols: dict[Frame, str] = {}
    if symbolize and (gdb := shutil.which("gdb")):
        for path in dict.fromkeys(frame.path for frame in frames):
            own = list(dict.fromkeys(frame for frame in frames if frame.path == path))
            symbols |= zip(own, _symbols(gdb, path, [f.offset - (f != frames[0]) for f in own]), strict=False)
    return [f"#{n:<2} {f.module}+{f.offset:#x} {symbols.get(f, '')}".rstrip() for n, f in enumerate(frames)]


def _symbols(gdb: str, path: str, addresses: list[int]) -> list[str]:
    commands = [c for a in addresses for c in (f"echo {SEPARATOR}\\n", f"info symbol {a:#x}", f"info line *{a:#x}")]
    argv = [gdb, *SAFELY, *(word for command in commands for word in ("-ex", command)), path]
    try:
        output = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=GDB_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return []
    found = []
    for answer in output.stdout.decode(errors="replace").split(SEPARATOR)[1:]:
        name = re.search(r"^(.+?)(?: \+ \d+)? in section ", answer, re.MULTILINE)
        line = re.search(r'^Line (\d+) of "(?:.*/)?(.*?)"', answer, re.MULTILINE)
        found.append((f"in {name[1][:200]}" if name else "") + (f" at {line[2]}:{line[1]}" if line else ""))
    return found
