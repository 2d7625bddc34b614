"""Put variables in the place of parts of a shell command, quoted so that the command keeps its meaning."""

import re
from collections.abc import Iterable, Mapping

from ..scrub import Private, Scrubber
from .protocol import FOLDER_VARIABLE

QUOTING = r"""\\[\\"']|["']"""
EXPANSIONS = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}  # by the quote that is open
# What is code there, and not text.
SYNTAX = {"": re.compile(r"""[;|&()<>`$"'\n]"""), '"': re.compile(r'["`]|\$\('), "'": re.compile("'")}
VARIABLE_START = re.compile(r"\$\{?\w*$")
KNOWN_FOLDERS = {"~": "HOME", ".": FOLDER_VARIABLE}


def substitute(command: str, variables: Mapping[str, tuple[str, str]]) -> str:
    """Replace each key by a shell variable and some plain text, quoted to suit where it stands.

    So no path ever becomes shell code. A key that is a path counts only at the start of one.
    """

    def replace(found: re.Match[str]) -> str:
        variable, rest = variables[found[0]]
        return EXPANSIONS[_open_quote(command[: found.start()])] % variable + rest

    return re.sub(keys(variables), replace, command) if variables else command


def keys(variables: Mapping[str, object]) -> str:
    return "|".join(re.escape(key) if key[0] == "{" else rf"(?<![\w./*}}$-]){re.escape(key)}" for key in variables)


def shared_command(command: str, scrub: Scrubber, placeholders: Iterable[str]) -> tuple[str, list[str]]:
    """The command without what is private, and the variables that someone may have to set for it.

    What no variable can stand for is left, such as the name of another variable. The search of the bundle lists it.
    """
    parts, end, variables = [], 0, list[str]()
    braced = [found.span() for key in placeholders if key[0] == "{" for found in re.finditer(re.escape(key), command)]
    for found in scrub.find(command, in_shell=True):
        before, text = command[: found.start], command[found.start : found.end]
        quote = _open_quote(before)
        is_assigned = not quote and text.isidentifier() and command.startswith("=", found.end) and before[-1:] != "-"
        is_code = is_assigned or SYNTAX[quote].search(re.sub(r"\\.", "", text) if quote != "'" else text)
        is_variable = quote != "'" and VARIABLE_START.search(before)
        if is_code or is_variable or any(start < found.end and found.start < stop for start, stop in braced):
            continue
        name, default = _variable(found, text if quote else re.sub(r"\\(.)", r"\1", text), scrub)
        is_several_words = not quote and re.search(r"(?<!\\)\s", text)
        parts += [command[end : found.start], EXPANSIONS['"' if is_several_words else quote] % (name + default)]
        end = found.end
        if name not in (*variables, *KNOWN_FOLDERS.values()):
            variables.append(name)
    return "".join(parts) + command[end:], variables


def _variable(found: Private, value: str, scrub: Scrubber) -> tuple[str, str]:
    """Its name, and a default that is plain text even to a further shell."""
    if found.kind == "variable":
        return found.label.removeprefix("$"), ""
    if found.label in KNOWN_FOLDERS:
        return KNOWN_FOLDERS[found.label], ""
    return scrub.withhold(value), ":-." if found.kind == "folder" else ":-hidden"


def _open_quote(text: str) -> str:
    quote = ""
    for piece in re.findall(QUOTING, text):
        if piece == "\\'" and quote == "'":  # a backslash escapes nothing between single quotes
            quote = ""
        elif len(piece) == 1 and quote in ("", piece):
            quote = "" if quote else piece
    return quote
