"""An oracle that is the user's own shell command."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..model.files import MODEL_FILE
from ..runners.job import FILES_VARIABLE
from .oracle import Oracle

FOLDER_VARIABLE = "ONNX_BISECT_FOLDER"
PLACEHOLDERS = {
    "{model}": (FILES_VARIABLE, f"/{MODEL_FILE}"),
    "{inputs}": (FILES_VARIABLE, "/inputs"),
    "{outputs}": (FILES_VARIABLE, "/outputs"),
    # The command runs in a mirror of the user's folder, whose parent is not the real one.
    "../": (FOLDER_VARIABLE, "/../"),
}
QUOTING = r"""\\[\\"']|["']"""
PROGRAM = re.compile(r"\s*([\w.+/-]+)\s")
SHELL_WORDS = {"cd", "exec", "export", "set", "ulimit", "if", "for", "while", "case", "eval", "trap", "umask", "unset"}
SHELL_WORDS |= {".", "exit", "command", "until", "source"}


def command_oracle(command: str) -> Oracle:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise BadInput(f"The oracle is not a whole shell command: {error}.", "Check its quotes.") from None
    program = PROGRAM.match(command)
    if program and program[1] not in SHELL_WORDS and not shutil.which(program[1]):
        if os.path.isfile(program[1]):
            path = program[1] if "/" in program[1] else f"./{program[1]}"
            raise UnusableOracle(f"{program[1]} cannot be run as it is.", f"Use {path}, after: chmod +x {path}")
        raise UnusableOracle(f"The command {program[1]} was not found.", "Install it, or give its full path.")
    named = (shutil.which(part) or part for word in words for part in {word, word.rpartition("=")[2]})
    folder = Path.cwd()
    return Oracle(
        label=command,
        argv=(shell(), "-c", for_shell(command)),
        env={FOLDER_VARIABLE: str(folder)},
        files=tuple(Path(path).absolute() for path in named if os.path.isfile(path)),
        command=command,
        folder=folder,
    )


def shell() -> str:
    """People write their commands for bash."""
    return shutil.which("bash") or "/bin/sh"


def for_shell(command: str) -> str:
    return substitute(command, PLACEHOLDERS)


def substitute(command: str, variables: Mapping[str, tuple[str, str]]) -> str:
    """Replace each key by a shell variable and some plain text, quoted to suit where it stands.

    So no path ever becomes shell code. A key that is a path counts only at the start of one.
    """
    keys = (re.escape(key) if key[0] == "{" else rf"(?<![\w./*}}$-]){re.escape(key)}" for key in variables)
    quote = ""

    def replace(found: re.Match[str]) -> str:
        nonlocal quote
        piece = found[0]
        if piece in variables:
            variable, rest = variables[piece]
            return {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[quote] % variable + rest
        if piece == "\\'" and quote == "'":  # a backslash escapes nothing between single quotes
            quote = ""
        elif len(piece) == 1 and quote in ("", piece):
            quote = "" if quote else piece
        return piece

    return re.sub("|".join([*keys, QUOTING]), replace, command)
