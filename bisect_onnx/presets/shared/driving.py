"""What the scripts that run a converter have in common. It needs Python 3.8 or newer.

Such a script reads inputs/input_<position>.npy, and writes outputs/output_<position>.npy. It exits with 127 if the
converter is not there, and with 126 after an error of its own. Neither is a verdict on the model.
"""

from __future__ import annotations

import ctypes
import glob
import json
import os
import subprocess
import sys
import traceback
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # several converters use onnxruntime
UNSIGNED = {2: 1, 4: 2, 12: 4, 13: 8}  # ONNX's element types, with their bytes


@contextmanager
def importing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, ImportError) and error.name in ("numpy", "onnx"):
            print(f"This script needs {error.name} beside the converter: pip install {error.name}", file=sys.stderr)
        sys.exit(127)


def converter(call: Any, *arguments: Any, **keywords: Any) -> Any:
    """Only what comes out of such a call is the converter's failure. Its traceback has no line of our scripts."""
    try:
        return call(*arguments, **keywords)
    except Exception as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        if frames is None and isinstance(error, TypeError):  # it does not take these arguments
            raise
        _flush()
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    except SystemExit as ending:
        sys.exit(ending.code or "The converter ended the program before it was done.")
    finally:
        _flush()


def _flush() -> None:
    """What native code has printed must come before what follows from it."""
    ctypes.CDLL(None).fflush(None)


def run_program(*argv: str) -> None:
    """End as it does, if it fails."""
    if code := subprocess.run(argv, check=False).returncode:
        sys.exit(128 - code if code < 0 else code)


def no_verdict(reason: str) -> NoReturn:
    print(f"{reason}, so there is no verdict on the model.", file=sys.stderr)
    sys.exit(126)


def input_names(graph: Any) -> list[str]:
    constants = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in constants]


def has_external_data(graph: Any) -> bool:
    return any(tensor.external_data for tensor in graph.initializer)


def sample(position: int) -> Any:
    import numpy as np

    path = f"inputs/input_{position}.npy"
    if not os.path.exists(path) and os.path.exists(f"inputs/input_{position}.pb"):
        no_verdict(f"NumPy cannot hold input {position}")
    return np.load(path)


def samples(graph: Any) -> dict[str, Any]:
    return {name: sample(position) for position, name in enumerate(input_names(graph))}


def save_outputs(outputs: Iterable[Any]) -> None:
    import numpy as np

    os.makedirs("outputs", exist_ok=True)
    for position, output in enumerate(outputs):
        if isinstance(output, (np.ndarray, np.generic)):  # sequences and maps are not compared
            stored = str if output.dtype == object else np.float32 if output.dtype.isbuiltin == 2 else output.dtype
            np.save(f"outputs/output_{position}.npy", output.astype(stored))


def kept_nodes() -> list[str] | None:
    """The names of the nodes to keep in float. None if this run is not about that."""
    if not os.path.exists("keep.txt"):
        return None
    with open("keep.txt", encoding="utf-8") as file:
        return file.read().splitlines()


def save_kept(names: list[str]) -> None:
    """What the converter calls them."""
    with open("outputs/kept.json", "w") as file:
        json.dump(names, file)


def run_held_out(run: Callable[[dict[str, Any]], Iterable[Any]]) -> None:
    """Save the results for each sample in held_out/, under its file's name."""
    import numpy as np

    for path in sorted(glob.glob("held_out/*.npz")):
        with np.load(path) as archive:
            results = {f"output_{position}": value for position, value in enumerate(run(dict(archive)))}
        arrays: dict[str, Any] = {key: value for key, value in results.items() if isinstance(value, np.ndarray)}
        np.savez(os.path.join("outputs", os.path.basename(path)), **arrays)


def as_declared(outputs: Iterable[Any], graph: Any, least_rank: int = 0) -> Iterator[Any]:
    """A runtime gives the bits of an unsigned type that it lacks as signed, and pads a shape to its `least_rank`."""
    import numpy as np

    for output, value in zip(outputs, graph.output):
        kind, data = value.type.tensor_type, np.asarray(output)
        if data.dtype.kind == "i" and kind.elem_type in UNSIGNED:
            data = data.astype(f"u{min(data.itemsize, UNSIGNED[kind.elem_type])}")
        rank = len(kind.shape.dim)
        is_padded = kind.HasField("shape") and rank < data.ndim <= least_rank and data.squeeze().ndim <= rank
        yield data.reshape([-1] * rank) if is_padded else data


def start(main: Callable[[str, dict[str, Any]], None]) -> None:
    """Call `main` with the model's path and the options."""
    try:
        main(sys.argv[1], json.loads(sys.argv[2]) if sys.argv[2:] else {})
    except Exception:
        traceback.print_exc()
        no_verdict("That error is this script's, not the converter's")
