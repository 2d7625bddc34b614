"""A crash's frames, with the names that gdb finds for them, on the machine where it happened."""

import re
from dataclasses import replace

from ..failures.log_parser import ESCAPES
from ..reduction.baseline import Baseline
from ..runners.job import Frame
from ..runners.runner import Runner
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Same

MOST_FRAMES = 24
SEPARATOR = "@frame@"
SAFELY = ("-nx", "-batch", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off")


def backtrace(baseline: Baseline, best: Same, testbed: Testbed, with_names: bool) -> list[str]:
    """gdb only reads the modules. The converter runs again only on a device where no frames could be read."""
    crash, runner = baseline.goal.failures.reader.crash(best.observation), testbed.runner
    frames = crash.frames[:MOST_FRAMES] if crash else ()
    symbols: dict[Frame, str] = {}
    wanted = with_names and baseline.failure.signature.kind == "signal"
    if wanted and (frames or testbed.settings.remote) and "/" in runner.ask("sh", "-c", "command -v gdb"):
        if not runner.isolation.reads_crash_sites:
            job = testbed.job(best.candidate, baseline.policy)
            argv = ("gdb", *SAFELY, "-ex", "run", "-ex", f"backtrace {MOST_FRAMES}", "--args", *job.argv)
            return re.findall(r"^#\d+ .*", testbed.run_job(replace(job, argv=argv)).log, re.MULTILINE)
        for path in dict.fromkeys(frame.path for frame in frames):
            own = list(dict.fromkeys(frame for frame in frames if frame.path == path))
            symbols |= zip(own, _symbols(runner, path, [f.offset - (f != frames[0]) for f in own]), strict=False)
    return [f"#{n:<2} {f.module}+{f.offset:#x} {symbols.get(f, '')}".rstrip() for n, f in enumerate(frames)]


def _symbols(runner: Runner, path: str, addresses: list[int]) -> list[str]:
    commands = [c for a in addresses for c in (f"echo {SEPARATOR}\\n", f"info symbol {a:#x}", f"info line *{a:#x}")]
    output = runner.ask("gdb", *SAFELY, *(word for command in commands for word in ("-ex", command)), path)
    found = []
    for answer in ESCAPES.sub("", output).split(SEPARATOR)[1:]:
        name = re.search(r"^(.+?)(?: \+ \d+)? in section ", answer, re.MULTILINE)
        line = re.search(r'^Line (\d+) of "(?:.*/)?(.*?)"', answer, re.MULTILINE)
        found.append((f"in {name[1][:200]}" if name else "") + (f" at {line[2]}:{line[1]}" if line else ""))
    return found
