"""Take the user out of texts that others will read: folders, login, host, secrets, and the original's names.

Only whole things are replaced, and only those that tell something. An ordinary word stays, whoever is called by it.
"""

import getpass
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

HIDDEN, FOLDER = "<hidden>", "<folder>"
HARMLESS_VARIABLES = re.compile(r"PWD|OLDPWD|HOME|SHELL|_|LANG(UAGE)?|LC_\w+|TERM|COLORTERM|\w*_VERSION|\w*PATH")
SECRET_VARIABLES = re.compile(r"(?i)token|secret|passw(?:or)?d|passphrase|credential|auth|cookie|licen[sc]e|key|pass\b")
SHORTEST_SECRET, SHORTEST_VALUE = 4, 8
# The last word of a setting's name. The first kind always names a secret. The second is also a word of compilers' logs.
SECRET_WORDS = ("password", "passwd", "passphrase", "secret", "credential", "authorization", "cookie", "apikey")
DOUBTFUL_WORDS = {"key", "token", "auth", "license", "licence", "pass"}
OWNERS = {"api", "access", "auth", "secret", "private", "license", "licence", "user", "admin", "db", "proxy", "ssh"}
SETTING = re.compile(
    r"(?<![\w-])(?=[\w-]{0,40}(?i:pass|secret|credential|auth|cookie|key|token|licen))"
    r"(?:(?P<flag>--[\w-]{1,60}) +(?!-)|(?P<name>[\w-]{1,60})(?:\\?[\"'])?(?P<sign>=| = |:[ \t]*))"
    r"(?:(?:Bearer|Basic) +)?|\bBearer +"
)
QUOTED = r"""\\?"(?P<double>[^"\n]*?)\\?"|'(?P<single>[^'\n]*)'"""
VALUE = re.compile(rf"""{QUOTED}|(?P<bare>[^\s"']{{0,4000}}[^\s"',;)}}\]])""")
SHELL_VALUE = re.compile(rf"""{QUOTED}|(?P<bare>(?:\\[^"'\n]|[^\s"'\\;|&()<>`$])+)""")
GENERATED = re.compile(r"(?=(?:[A-Za-z]*\d){2})(?=(?:\d*[A-Za-z]){2})[A-Za-z\d]{8}|[A-Za-z\d]{24}|(?:[A-Z\d]{4,}-){2}")
URL_LOGIN = re.compile(r"(?<=://)[^/\s@\"'$]+(?=@)")
BEFORE_ACCOUNT = r"(?:/home/|/Users/|@|\b(?i:user|login|host)(?:name)?[=:] ?)"
PIECE = re.compile(r"[^\W_]+")
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
REST_OF_NAME = re.compile(r"(?:[\w.-]{0,200}\w)?")
# Words of machines and of our own files, which neither manual has.
MORE_WORDS = """
    admin administrator alpine amd arm aarch azureuser builder centos conda config cpu cuda debian dev developer docker
    fedora gcc github gitlab gnu gpu guest jenkins jovyan linux localhost mermaid net nobody noninteractive numpy nvidia
    onnx onnxruntime opt pytorch raspberrypi rebuilt repro runner src tmp torch ubuntu usr vagrant var venv vscode
    worker workspace
"""
Kind = Literal["secret", "variable", "folder", "login", "host", "name"]


@cache
def _vocabulary() -> frozenset[str]:
    """The words of ONNX's and Python's manuals, which are always at hand. Those with capitals may be people."""
    from onnx import defs

    schemas = defs.get_all_schemas_with_history()
    texts = {MORE_WORDS, *(schema.doc or "" for schema in schemas)}
    for schema in schemas:
        texts |= {schema.name.lower(), " ".join(WORD.findall(schema.name)).lower()}
        texts |= {f"{p.name} {p.description}" for p in (*schema.inputs, *schema.outputs)}
        texts |= {f"{a.name} {a.description}" for a in schema.attributes.values()}
    with suppress(ImportError):
        from pydoc_data.topics import topics

        texts |= set(topics.values())
    return frozenset(re.findall(r"(?<![A-Za-z])[a-z]+", " ".join(texts)))


def is_ordinary(word: str) -> bool:
    word = word.lower()
    return len(word) < 3 or word.isdigit() or not _vocabulary().isdisjoint({word, word.removesuffix("s")})


def is_telling(name: str) -> bool:
    """Whether it has a word that no log has by chance. `layernorm` is two ordinary ones."""

    def is_compound(word: str) -> bool:
        return any(is_ordinary(word[:cut]) and is_ordinary(word[cut:]) for cut in range(3, len(word) - 2))

    words = WORD.findall(name)
    return any(not (word.isascii() and (is_ordinary(word) or is_compound(word[:40]))) for word in words)


@dataclass(frozen=True)
class Private:
    """A stretch of a text, and what to show in its place."""

    start: int
    end: int
    label: str
    kind: Kind


class Scrubber:
    def __init__(
        self,
        names: Iterable[str] = (),
        folders: Mapping[Path, str] | None = None,
        device: Iterable[str] = (),
        files: Iterable[str] = (),
        public: Iterable[str] = (),
    ) -> None:
        """Hides `names`, the names of `files` with what is derived from them, and a `device`'s login and host.

        Each of `folders` gives way to its label. The names in `public` are shared anyway, so they stay whole.
        """
        self.withheld: dict[str, str] = {}  # the value of each variable that `withhold` has named
        self._public, self._files = set(public), set(files)
        self._stems = {file[: dot.start()] for file in self._files for dot in re.finditer(r"\.[A-Za-z]|$", file)}
        self._stems -= self._public
        self._names: dict[str, list[str]] = defaultdict(list)  # by their longest piece, so that few are looked for
        for name in {*names, *self._stems} - self._public:
            if len(name) > 3 and (pieces := PIECE.findall(name)):
                self._names[max(pieces, key=len)].append(name)
        self._variables = {v: name for name, v in sorted(os.environ.items()) if not HARMLESS_VARIABLES.fullmatch(name)}
        logins = {os.environ.get("USER", ""), os.environ.get("LOGNAME", "")}
        with suppress(OSError, KeyError):
            logins.add(getpass.getuser())
        self._people = dict.fromkeys(device, "<device>") | {socket.gethostname(): "<host>"}
        self._people |= dict.fromkeys(logins, "<user>")
        homes = {Path.home(): "~", Path.home().resolve(): "~"}
        self._folders = {str(path): label for path, label in {**(folders or {}), **homes}.items() if path.name}

    def __call__(self, text: str) -> str:
        parts, end = [], 0
        for found in self.find(text):
            parts += [text[end : found.start], found.label]
            end = found.end
        return "".join(parts) + text[end:]

    def find(self, text: str, in_shell: bool = False) -> list[Private]:
        """In order, and without overlaps. Of two that are as long, the kind that comes first here is taken."""
        kinds = self._find_folders(text), self._find_people(text), self._find_variables(text)
        found = [item for kind in (*kinds, _find_secrets(text, in_shell), self._find_names(text)) for item in kind]
        kept: list[Private] = []
        for item in sorted(found, key=lambda item: (item.start, -item.end)):
            if not kept or item.start >= kept[-1].end:
                kept.append(item)
            elif item.end > kept[-1].end:
                kept[-1] = replace(kept[-1], end=item.end, label=HIDDEN, kind="name")
        return kept

    def withhold(self, value: str) -> str:
        """The name of a variable that stands for the value in a shared command."""
        known = {known: name for name, known in self.withheld.items()}
        name = known.get(value, f"HIDDEN_{len(known) + 1}")
        self.withheld[name] = value
        return name

    def _find_folders(self, text: str) -> Iterator[Private]:
        for folder, label in self._folders.items():
            start = r"(?<![\w.}>\"'-])|(?<=\W[\"'])|(?<=^[\"'])" if folder.count("/") == 1 else ""  # not /opt/root
            start = start if folder.startswith("/") else r"(?<![\w./-])|(?<=[^.]\./)|(?<=^\./)"
            for found in re.finditer(rf"(?:{start}){re.escape(folder)}(?![\w-]|\.\w)", text) if folder in text else ():
                yield Private(*found.span(), label, "folder")

    def _find_people(self, text: str) -> Iterator[Private]:
        for name, label in self._people.items():
            if not name or name not in text:
                continue
            kind: Kind = "login" if label == "<user>" else "host"
            if not is_ordinary(name):
                yield from (Private(*span, label, kind) for span in self._derived(name, text))
                continue
            word = re.escape(name)
            for found in re.finditer(rf"{BEFORE_ACCOUNT}({word})(?![\w-])|(?<![\w.-])({word})@", text):
                yield Private(*found.span(found.lastindex or 0), label, kind)

    def _find_variables(self, text: str) -> Iterator[Private]:
        for value, name in self._variables.items():
            if len(value) < SHORTEST_SECRET or value not in text or value in self._public:
                continue
            if SECRET_VARIABLES.search(name):
                may_be_secret = not (value.isalpha() and is_ordinary(value))
            else:  # any long value may be one. Paths are needed, and lose their home
                is_long = len(value) >= SHORTEST_VALUE and not value.startswith("/")
                may_be_secret = is_long and (is_telling(value) or bool(GENERATED.search(value)))
            edge = "" if GENERATED.search(value) else r"\w"
            for found in _whole(value, text, edge) if may_be_secret else ():
                yield Private(*found.span(), f"${name}", "variable")

    def _find_names(self, text: str) -> Iterator[Private]:
        pieces, spans = set(PIECE.findall(text)), list[tuple[int, int]]()
        for name in (name for piece in pieces for name in self._names.get(piece, ())):
            own = PIECE.findall(name)
            if not pieces.issuperset(own) or name not in text:
                continue
            if is_telling(name):
                spans += self._derived(name, text)
            elif name in self._stems and not is_ordinary(name):  # it is an ordinary phrase, unless it names a file
                spans += [span for span in self._derived(name, text) if _is_file_name(text[slice(*span)], name)]
            elif len(own) > 2:
                spans += self._unshared(name, text, _whole(name, text, r"\w|\w[.:/-]|::", r"\w|[.:/-]\w|::"))
        for file in (file for file in self._files - self._public if "." in file and file in text):
            spans += self._unshared(file, text, _whole(file, text, r"[\w.-]", r"\w"))
        return (Private(start, end, HIDDEN, "name") for start, end in spans)

    def _derived(self, name: str, text: str) -> Iterator[tuple[int, int]]:
        """Each whole name that has `name` in it, as `acme_fp16.rknn` has `acme`."""
        for start, end in self._unshared(name, text, _whole(name, text, r"[A-Za-z0-9<]", r"[A-Za-z0-9]")):
            before, after = REST_OF_NAME.match(text[max(0, start - 200) : start][::-1]), REST_OF_NAME.match(text, end)
            assert before
            assert after
            yield start - before.end(), after.end()

    def _unshared(self, name: str, text: str, found: Iterable[re.Match[str]]) -> Iterator[tuple[int, int]]:
        """Leave out the places where it is a part of a public name."""
        around = [(other, other.index(name)) for other in self._public if name in other] if name in text else []
        for match in found:
            if not any(text.startswith(other, max(0, match.start() - offset)) for other, offset in around):
                yield match.span()


def _whole(name: str, text: str, not_before: str, not_after: str | None = None) -> Iterator[re.Match[str]]:
    """An end that is punctuation, as in `/layer/Conv`, needs no gap."""
    befores = not_before.split("|") if not_before and name[0].isalnum() else []
    after = (not_after or not_before) if name[-1].isalnum() else ""
    pattern = "".join(f"(?<!{b})" for b in befores) + re.escape(name)
    return re.finditer(f"{pattern}(?!{after})" if after else pattern, text)


def _is_file_name(found: str, stem: str) -> bool:
    return found.startswith(stem) and "." in found[len(stem) :]


def _find_secrets(text: str, in_shell: bool) -> Iterator[Private]:
    """Passwords in URLs, and the values of options, variables, dictionaries and YAML whose name says that they are."""
    yield from (Private(*found.span(), HIDDEN, "secret") for found in URL_LOGIN.finditer(text))
    for setting in SETTING.finditer(text):
        value = (SHELL_VALUE if in_shell else VALUE).match(text, setting.end())
        if value and (group := value.lastgroup) and value[group] and _is_secret(setting, value[group], group != "bare"):
            yield Private(*value.span(group), HIDDEN, "secret")


def _is_secret(setting: re.Match[str], value: str, is_quoted: bool) -> bool:
    if re.match(r"\$[\w{(]|[{\[:]", value) or value.lower() in ("true", "false", "none", "null"):
        return False  # it comes from elsewhere, or is no text
    if setting[0].rstrip().endswith(("Bearer", "Basic")):
        return True
    words = [word.lower() for word in WORD.findall(setting["flag"] or setting["name"])] or [""]
    last, owner = re.sub(r"(?<!s)s$", "", words[-1]), "".join(words[-2:-1])
    may_be_prose = (setting["sign"] or "").startswith(":") and setting.end("name") == setting.start("sign")
    may_be_prose &= len(words) == 1
    if last.endswith(SECRET_WORDS) or (last in DOUBTFUL_WORDS and owner in OWNERS):
        return is_quoted or not (may_be_prose and value.isalpha() and is_ordinary(value))
    if last not in DOUBTFUL_WORDS and not last.endswith("token"):
        return False
    return bool(GENERATED.search(value)) or (is_telling(value) and not may_be_prose and last != "pass")
