"""Find out which installed modules a script imports, so that a warm process can import them in the same way.

A lesson is one import: the module, with the variables and the search path that the script had set by then. The user's
own modules are never among them. They may do anything when they are imported, so each run imports them anew.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from importlib.machinery import PathFinder

from . import TYPE_CHECKING

if TYPE_CHECKING:
    from types import FrameType

PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def is_installed(name: str) -> bool:
    """Whether a package manager or Python itself put the module there."""
    top = name.partition(".")[0]
    if top in sys.builtin_module_names:
        return True
    spec = PathFinder.find_spec(top)
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    standard = os.path.join(os.path.dirname(os.__file__), "")
    return bool(places) and all(p.startswith(standard) or PACKAGE_FOLDERS & set(p.split(os.sep)) for p in places)


class Teacher:
    """A finder that finds nothing, and writes a lesson for each import that is no part of an installed module's."""

    def __init__(self, descriptor: int, scratch: str) -> None:
        self._descriptor, self._scratch = descriptor, scratch
        self._process, self._variables = os.getpid(), dict(os.environ)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if os.getpid() != self._process or _is_nested(sys._getframe()) or not is_installed(name):
            return
        keys = {*os.environ, *self._variables}
        changed = {key: os.environ.get(key) for key in keys if os.environ.get(key) != self._variables.get(key)}
        if not any(self._scratch in (value or "") for value in changed.values()):  # it would hold for this run alone
            lesson = json.dumps([name, changed, [entry for entry in sys.path if isinstance(entry, str)]])
            with contextlib.suppress(OSError):
                os.write(self._descriptor, lesson.encode() + b"\n")


def _is_nested(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_name == "_load_unlocked" and is_installed(frame.f_locals["spec"].name):
            return True
        frame = frame.f_back
    return False


def learn(name: str, variables: dict[str, str | None], path: list[str]) -> None:
    """What the script set is taken back afterwards, since each run sets it again. What the module set stays."""
    earlier_variables, earlier_path = {key: os.environ.get(key) for key in variables}, sys.path[:]
    _set(variables)
    sys.path[:] = path
    with contextlib.suppress(Exception, SystemExit):  # each run then meets that failure by itself
        importlib.import_module(name)
    _set({key: value for key, value in earlier_variables.items() if os.environ.get(key) == variables[key]})
    sys.path[:] = earlier_path + [entry for entry in sys.path if entry not in path + earlier_path]


def _set(variables: dict[str, str | None]) -> None:
    for key, value in variables.items():
        if value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value
