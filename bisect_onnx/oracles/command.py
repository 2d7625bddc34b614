"""An oracle that is the user's own shell command."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..runners.job import FILES_TOKEN, FILES_VARIABLE, MODEL_FILE, VIEW_VARIABLE
from .oracle import Oracle
from .preload import warm_form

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
# People write their commands for bash, which a device may lack.
ANY_SHELL = ("sh", "-c", f'export {FOLDER_VARIABLE}="$HOME"; exec "$(command -v bash || echo sh)" -c "$0"')
USE_PLACEHOLDER = "Let the script take the model's path as an argument: --oracle 'python convert.py {model}'"


def is_command(spec: str) -> bool:
    """One word that is no program is more likely a mistyped preset."""
    return "{model}" in spec or len(spec.split()) > 1 or bool(shutil.which(spec.strip())) or os.path.isfile(spec)


def command_oracle(command: str, preload: Sequence[str], model: Path | None, elsewhere: bool) -> Oracle:
    """A command without {model} opens `model` by itself. If it runs `elsewhere`, its program need not be here."""
    original = None if "{model}" in command else _opened_model(model, elsewhere)
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise BadInput(f"The oracle is not a whole shell command: {error}.", "Check its quotes.") from None
    program = PROGRAM.match(command + " ")
    if program and not elsewhere and program[1] not in SHELL_WORDS and not shutil.which(program[1]):
        if os.path.isfile(program[1]):
            path = program[1] if "/" in program[1] else f"./{program[1]}"
            raise UnusableOracle(f"{program[1]} cannot be run as it is.", f"Use {path}, after: chmod +x {path}")
        raise UnusableOracle(f"The command {program[1]} was not found.", "Install it, or give its full path.")
    named = (shutil.which(part) or part for word in words for part in {word, word.rpartition("=")[2]})
    folder = Path.cwd()
    variables = dict(PLACEHOLDERS)
    if original:  # its view has the folders above too
        del variables["../"]
        variables[str(original)] = (VIEW_VARIABLE, str(original))

    def expand(word: str) -> str:
        places = {FILES_VARIABLE: FILES_TOKEN, FOLDER_VARIABLE: str(folder), VIEW_VARIABLE: f"{FILES_TOKEN}/../work"}
        return re.sub(_keys(variables), lambda key: places[variables[key[0]][0]] + variables[key[0]][1], word)

    return Oracle(
        label=command,
        argv=(*(ANY_SHELL if elsewhere else (shutil.which("bash") or "/bin/sh", "-c")), substitute(command, variables)),
        env={} if elsewhere else {FOLDER_VARIABLE: str(folder)},
        files=tuple(Path(path).absolute() for path in named if os.path.isfile(path)),
        warm=warm_form(command, preload, expand) if preload else None,
        command=command,
        folder=folder,
        in_place_of=original,
    )


def _opened_model(model: Path | None, elsewhere: bool) -> Path:
    if model is None or elsewhere:
        reason = "it runs on another machine" if elsewhere else "there is no one file of yours that it would open"
        raise BadInput(f"The command lacks {{model}}, and {reason}.", USE_PLACEHOLDER)
    return model.parent.resolve() / model.name


def for_shell(command: str) -> str:
    return substitute(command, PLACEHOLDERS)


def substitute(command: str, variables: Mapping[str, tuple[str, str]]) -> str:
    """Replace each key by a shell variable and some plain text, quoted to suit where it stands.

    So no path ever becomes shell code. A key that is a path counts only at the start of one.
    """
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

    return re.sub(f"{_keys(variables)}|{QUOTING}", replace, command)


def _keys(variables: Mapping[str, object]) -> str:
    return "|".join(re.escape(key) if key[0] == "{" else rf"(?<![\w./*}}$-]){re.escape(key)}" for key in variables)
