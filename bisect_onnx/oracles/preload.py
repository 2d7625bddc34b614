"""Take a user's Python command apart, so that a warm process can fork for it."""

import ast
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import BadInput
from ..runners.job import Warm

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", re.DOTALL)
SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?#\n]")
FLAGS_WITH_VALUES = ("-W", "-X")
PLAIN_FLAG = re.compile(r"-[BbEIOPqRsSuv]+|-[WX].*")  # the others, such as -mname, run something themselves
# Names with an underscore are those of the hooks that every start of an interpreter runs.
PACKAGE_CODE = re.compile(r"/(?:site|dist)-packages/(?:__pycache__/)?[^_].*\.(?:py|pyc|so)$")
PYTHON = re.compile(r"python[\d.]*")
# Where the interpreter's path is long or has a space, pip has a shell start it.
SHEBANG = re.compile(r"""#!/bin/sh\n'''exec' ([^$`\n]+) "\$0" "\$@"\n|#! *(?:/usr/bin/env +)?(.+)\n""")
LONGEST_SHEBANG = 4096
LEARN = "\0learn"  # in place of the modules to import


def warm_form(command: str, modules: Sequence[str], expand: Callable[[str], str]) -> Warm | None:
    """`expand` fills in a word's placeholders. None if they are to be learnt, and the command is not plain."""
    warm = _taken_apart(command, expand)
    if LEARN in modules:
        return warm and replace(warm, modules=_leading_imports(warm.arguments), learns=True)
    names = tuple(name.strip() for entry in modules for name in entry.split(","))
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise BadInput(f"--preload {name!r} is not the name of a module.", "Write it as after import: rknn.api")
    if not warm:
        raise BadInput(
            "--preload needs one plain Python command, such as 'python convert.py {model}'.",
            "Move pipes, variables and other shell syntax into the script, or leave --preload out.",
        )
    return replace(warm, modules=names)


def imports_packages(read: Iterable[Path]) -> bool:
    """Whether a command that read these files has anything to gain from a warm process."""
    return any(PACKAGE_CODE.search(str(path)) for path in read)


def _taken_apart(command: str, expand: Callable[[str], str]) -> Warm | None:
    words, env = [os.path.expanduser(word) for word in shlex.split(command)], []
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        env.append((assignment[1], assignment[2]))
        del words[0]
    if words and not PYTHON.fullmatch(Path(words[0]).name):
        program = shutil.which(words[0], path=dict(env).get("PATH"))
        words = [*_interpreter_of(program), program, *words[1:]] if program else []
    end = 1
    while end < len(words) and PLAIN_FLAG.fullmatch(words[end]):
        end += 1 + (words[end] in FLAGS_WITH_VALUES)
    is_python = words and PYTHON.fullmatch(Path(words[0]).name)
    if not is_python or end >= len(words) or SHELL_SYNTAX.search(QUOTED.sub("", command)):
        return None
    if words[end].startswith("-") and words[end] not in ("-c", "-m"):
        return None
    python = shutil.which(words[0], path=dict(env).get("PATH")) or words[0]
    return Warm((os.path.abspath(python), *words[1:end]), tuple(map(expand, words[end:])), (), tuple(env))


def _interpreter_of(program: str) -> list[str]:
    """The words that start a script, such as the one that pip writes for a package's command. A binary has none."""
    with suppress(OSError, ValueError), open(program, "rb") as file:
        if found := SHEBANG.match(os.fsdecode(file.read(LONGEST_SHEBANG))):
            return shlex.split(found[1] or found[2])
    return []


def _leading_imports(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """What a script imports before it does anything else, unless that is only the standard library."""
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError, IndexError, RecursionError):
        is_file = os.path.isfile(arguments[0])
        source = arguments[1] if arguments[0] == "-c" else Path(arguments[0]).read_bytes() if is_file else ""
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
        for statement in statements:
            if isinstance(statement, ast.Import):
                names += [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
                names.append(statement.module)
            elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                break
    return () if all(name.partition(".")[0] in sys.stdlib_module_names for name in names) else tuple(names)
