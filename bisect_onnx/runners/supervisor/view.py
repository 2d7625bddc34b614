"""The folder in which a command starts: it shows the user's, and what is written to it is thrown away.

Under an overlay it is the user's folder itself. Otherwise it is a view in the scratch folder, with copies of small
files and links to the rest. Where the tracer sees writes, a link becomes a copy before anything is written through it.
"""

from __future__ import annotations

import contextlib
import os

from . import copies, namespaces
from .throwaway import Throwaway, is_within, ways_to

TEMPORARY = ".onnx-bisect-tmp"
SAMPLES = ("inputs/input_", "inputs/sample_")  # a job's files that are no part of its model


class Unprotected(Exception):
    pass


def stand_ins(files: str, name: str, model: str) -> dict[str, str]:
    """The job's file for each of the user's paths, so that the one called `name` takes the place of `model`."""
    own, beside = f"{files}/{name}", os.path.dirname(model)
    paths = [f"{parent}/{file}" for parent, _, found in os.walk(files) for file in found]
    others = [path for path in paths if path != os.path.normpath(own) and not path.startswith(SAMPLES, len(files) + 1)]
    places = {os.path.normpath(f"{beside}/{os.path.relpath(path, os.path.dirname(own))}"): path for path in others}
    if os.path.isfile(f"{own}.data"):  # some converters look there, whatever the model says
        places[f"{model}.data"] = f"{own}.data"
    return {**places, model: own}


class View:
    def __init__(self, scratch: str, folder: str, model: str | None) -> None:
        """With `model`, the command opens that file by itself."""
        self._scratch, self._folder, self._model = scratch, folder, model
        self._root = f"{scratch}/work"  # below it, each path is as it really is
        self.cwd = self._root + folder
        self.temporary: str | None = None  # a better $TMPDIR than the scratch folder's
        self.has_links = False

    def build(self, files: dict[str, str], writable: list[str], throwaway: Throwaway, features: set[str]) -> None:
        """`files` is the result of `stand_ins`. The `writable` folders get no links to folders below them."""
        top = throwaway.top_of(self._folder)
        if top and all(map(throwaway.top_of, files)):
            self._enter_overlay(top)
        else:
            self._copy(files, features)
            self._detach_folders([self._root + path for path in writable if is_within(path, self._folder)])
        for place, source in files.items():
            if throwaway.top_of(place):
                copies.copy_file(source, place)
            elif "mount-namespace" in features:
                with contextlib.suppress(OSError):  # for a script that names the model by its full path
                    namespaces.bind_file(source, place)

    def real_path(self, path: str) -> str:
        return path[len(self._root) :] if is_within(path, self._root) else path

    def linked_folder(self, path: str) -> str | None:
        """The folder of the user's by which the view leads to this real path, if it is only linked to."""
        below = [way for way in ways_to(path)[:0:-1] if way != self._folder and is_within(way, self._folder)]
        return next((way for way in below if os.path.islink(self._root + way)), None)

    def _detach_folders(self, pending: list[str]) -> None:
        room = copies.GENEROUS.entries
        for folder in pending:
            if room > 0 and os.path.isdir(folder):
                self.detach(folder, follows=True, truncates=False)
                room -= len(found := copies.entries(self.real_path(folder)))
                pending += [f"{folder}/{entry.name}" for entry in found if entry.is_dir(follow_symlinks=False)]

    def detach(self, path: str, follows: bool, truncates: bool) -> None:
        """Turn the links on the way to `path` into copies. Unless the call `follows` the last, it may stay a link."""
        ways = [way for way in ways_to(os.path.normpath(path))[::-1] if is_within(way, self._root)]
        for way in ways if follows else ways[:-1]:
            if not os.path.islink(way) or is_within(source := os.path.realpath(way), self._scratch):
                continue
            if os.path.isdir(source):
                os.unlink(way)
                os.mkdir(way)
                copies.link_entries(source, way)
            elif os.path.isfile(source) or not os.path.exists(source):
                os.unlink(way)
                if os.path.isfile(source):
                    open(way, "xb").close() if truncates else copies.copy_file(source, way)
                    os.chmod(way, os.stat(source).st_mode & 0o777)

    def _enter_overlay(self, top: str) -> None:
        self.cwd = self._folder
        if self._model:  # the command may name the model by way of the view's root
            os.symlink(first := ways_to(self._model)[-2], self._root + first)
        if top != self._folder:  # a finished file is often renamed out of $TMPDIR, which works only within one mount
            self.temporary = f"{top}/{TEMPORARY}"
            os.makedirs(self.temporary, 0o700, exist_ok=True)

    def _copy(self, files: dict[str, str], features: set[str]) -> None:
        self.has_links = True
        # Scripts and programs find their model and their libraries by way of `..`, so the folders above are shown too.
        real = {above for folder in (self._folder, *map(os.path.dirname, files)) for above in ways_to(folder)}
        for path in real:
            os.makedirs(self._root + path, exist_ok=True)
        for place, source in files.items():
            copies.copy_file(source, self._root + place)
        budget = copies.GENEROUS if self._model else copies.QUICK
        is_exposed = bool(self._model) and features.isdisjoint({"mount-namespace", "landlock"})
        # A program that is linked to finds its own files beside the link's target, so links stay where they safely can.
        follows = is_exposed and "audit" not in features
        if (
            not copies.copy_or_link(self._folder, self.cwd, budget, os.path.dirname(self._scratch), follows)
            and is_exposed
        ):
            assert self._model
            raise Unprotected(
                "this folder is too large to copy for each run, and nothing here keeps a script from writing to it. "
                f"Use a smaller folder, or write {{model}} where the command takes {os.path.basename(self._model)}"
            )
        for path in real:
            copies.link_entries(path, self._root + path)
