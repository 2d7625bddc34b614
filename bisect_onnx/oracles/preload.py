"""Take a user's Python command apart, so that a warm process can fork for it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import BadInput
from ..runners.job import Warm

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", re.DOTALL)
SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?#\n]")
FLAGS_WITH_VALUES = ("-W", "-X")


def warm_form(command: str, modules: Sequence[str], expand: Callable[[str], str]) -> Warm:
    """`expand` fills in a word's placeholders."""
    names = tuple(name.strip() for entry in modules for name in entry.split(","))
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise BadInput(f"--preload {name!r} is not the name of a module.", "Write it as after import: rknn.api")
    words, env = [os.path.expanduser(word) for word in shlex.split(command)], []
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        env.append((assignment[1], assignment[2]))
        del words[0]
    end = 1
    while end < len(words) and words[end].startswith("-") and words[end] not in ("-c", "-m"):
        end += 1 + (words[end] in FLAGS_WITH_VALUES)
    is_python = words and re.fullmatch(r"python[\d.]*", Path(words[0]).name)
    if not is_python or end >= len(words) or SHELL_SYNTAX.search(QUOTED.sub("", command)):
        raise BadInput(
            "--preload needs one plain Python command, such as 'python convert.py {model}'.",
            "Move pipes, variables and other shell syntax into the script, or leave --preload out.",
        )
    python = shutil.which(words[0], path=dict(env).get("PATH")) or words[0]
    return Warm((os.path.abspath(python), *words[1:end]), tuple(map(expand, words[end:])), names, tuple(env))
