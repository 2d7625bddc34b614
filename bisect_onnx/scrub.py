"""Take the user out of texts that others will read: folders, login, host, secrets, and the original's names."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from .runners.job import MODEL_FILE

HIDDEN = "<hidden>"
SECRET_WORDS = r"(?i:token|secret|passw(?:or)?d|passphrase|credential|auth|cookie|licen[sc]e|key|pass\b)"
HARMLESS_VARIABLES = re.compile(r"PWD|OLDPWD|HOME|SHELL|_|LANG(UAGE)?|LC_\w+|TERM|COLORTERM|\w*_VERSION|\w*PATH")
SHORTEST_SECRET, SHORTEST_VALUE = 4, 8
WRITTEN_SECRETS = re.compile(
    rf"((?<![\w-])[\w-]{{0,40}}{SECRET_WORDS}S?=|--[\w-]{{0,40}}{SECRET_WORDS} +|Bearer +)(?![\"']?\$)"
    r"(\"[^\"]*\"|'[^']*'|[^\s\"']+)"
)
URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
WORD = re.compile(r"[A-Za-z]{1,11}|\d+|.{1,3}")  # a name like this is more likely to be in a log by chance


class Scrubber:
    def __init__(
        self, names: Iterable[str] = (), folders: Mapping[Path, str] | None = None, device: Iterable[str] = ()
    ) -> None:
        """Hides `names` and a `device`'s login and host as whole words. Each of `folders` gives way to its label."""
        self._exact: dict[str, str] = {}
        self._words = {name: HIDDEN for name in names if not WORD.fullmatch(name) and name != MODEL_FILE}
        for variable, value in os.environ.items():
            if HARMLESS_VARIABLES.fullmatch(variable):
                continue
            # Any long value may be a secret, whatever its variable is called. Paths are needed, and lose their home.
            is_secret = re.search(SECRET_WORDS, variable) and len(value) >= SHORTEST_SECRET
            if is_secret or (len(value) >= SHORTEST_VALUE and not value.startswith("/") and not WORD.fullmatch(value)):
                self._exact[value] = f"${variable}"
        self._words |= dict.fromkeys(device, "<device>")
        self._words[socket.gethostname()] = "<host>"
        with suppress(OSError, KeyError):
            self._words[getpass.getuser()] = "<user>"
        self._words |= {os.environ[name]: "<user>" for name in ("USER", "LOGNAME") if os.environ.get(name)}
        homes = {Path.home(): "~", Path.home().resolve(): "~"}
        self._folders = {str(path): label for path, label in {**(folders or {}), **homes}.items() if path.name}

    def __call__(self, text: str) -> str:
        text = self.secrets(text)
        for folder in _longest_first(self._folders, text):
            text = re.sub(rf"{re.escape(folder)}(?![\w.-])", self._folders[folder], text)
        return self.words(text)

    def secrets(self, text: str) -> str:
        for value in _longest_first(self._exact, text):
            text = text.replace(value, self._exact[value])
        return URL_LOGIN.sub(HIDDEN, WRITTEN_SECRETS.sub(rf"\1{HIDDEN}", text))

    def words(self, text: str) -> str:
        for word in _longest_first(self._words, text):
            text = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(word)}(?![A-Za-z0-9])", self._words[word], text)
        return text


def _longest_first(candidates: Iterable[str], text: str) -> list[str]:
    return sorted((found for found in candidates if found and found in text), key=len, reverse=True)
