"""Take the user's script along in the bundle, on request. Images and arrays that it reads give way to made-up ones."""

import io
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...model.files.render import npy_bytes
from ...model.tensors.fills import Fill
from ...oracles.needed import needed_files
from ...oracles.protocol import FOLDER_VARIABLE, Recipe
from ...runners.job import FILES_VARIABLE
from ...scrub import Scrubber

FOLDER = "project"
TEXTS = {"", ".py", ".sh", ".txt", ".json", ".toml", ".yaml", ".yml", ".cfg", ".ini"}
MOST_TEXT_BYTES = 1 << 20


def with_project(recipe: Recipe, read: Sequence[Path], model_files: Sequence[Path], scrub: Scrubber) -> Recipe:
    """Only what lies in the current folder goes along. Anything else stays among the files that the bundle needs."""
    folder, taken, left = Path.cwd().resolve(), dict[str, bytes](), list[str]()
    for path in (path for path in needed_files(read) if path not in model_files):
        name = str(path.relative_to(folder)) if path.is_relative_to(folder) else None
        if name and (content := _shareable(path, len(taken))) is not None:
            taken[name] = content
        else:
            left.append(scrub(name or str(path)))
    if recipe.run is None or not taken:
        return recipe
    lines = [
        f'cd "${FILES_VARIABLE}/{FOLDER}" && export {FOLDER_VARIABLE}=$PWD || exit 125',
        *_defaults(recipe, scrub, taken),
    ]
    # For a command without {model}, the model is put at the path where the command opens it.
    if path_of_model := recipe.env.get("MODEL_PATH"):
        lines.append(f"mkdir -p -- {shlex.quote(str(Path(path_of_model).parent))}")
    return replace(
        recipe,
        run="\n".join([*lines, recipe.run]),
        needs="the converter",
        files={**recipe.files, **{f"{FOLDER}/{name}": content for name, content in taken.items()}},
        own_files=left,
        included=[name for name in taken if Path(name).suffix.lower() in TEXTS],
    )


def _defaults(recipe: Recipe, scrub: Scrubber, taken: Mapping[str, bytes]) -> list[str]:
    """The command's private words that are now in the bundle anyway."""
    known = {name: value for name, value in scrub.withheld.items() if any(value in file for file in taken)}
    known |= {name: value for name, value in recipe.env.items() if name == "MODEL_PATH"}
    return [f'[ -n "${name}" ] || {name}={shlex.quote(value)}' for name, value in known.items()]


def _shareable(path: Path, seed: int) -> bytes | None:
    from PIL import Image

    with suppress(OSError, ValueError):
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            return npy_bytes(Fill("varied").make(array.shape, array.dtype, seed))
        if path.suffix.lower() in TEXTS:
            is_text = path.stat().st_size <= MOST_TEXT_BYTES and not re.match(r"\.", path.name)  # such as .env
            return content if is_text and b"\0" not in (content := path.read_bytes()) else None
        with Image.open(path) as image:  # a gradient packs far better than noise
            made_up = Image.linear_gradient("L").rotate(47 * seed).resize(image.size).convert(image.mode)
            made_up.save(buffer := io.BytesIO(), image.format)
            return buffer.getvalue()
    return None
