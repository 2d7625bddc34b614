"""The entry point: exit codes, and errors without tracebacks."""

import io
import os
import signal
import sys
import tempfile
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from ..errors import CANNOT_TELL, BadInput, Error, UnusableOracle
from .arguments import parse

INTERRUPTED, INTERNAL_ERROR = 130, 255


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if os.name != "posix":
        print("error: onnx-bisect needs Linux to run converters in a sandbox. On Windows, use WSL.", file=sys.stderr)
        return BadInput.exit_code
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from .complaints import complain

    try:
        return _run(arguments)
    except Error as error:
        complain(str(error))
        cannot_tell = isinstance(error, UnusableOracle) and arguments.command in ("check", "replay")
        return CANNOT_TELL if cannot_tell else error.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # whoever read the output has gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED
    except Exception as error:
        complain(f"internal error: {type(error).__name__}: {error}\n{_save_traceback()}")
        return INTERNAL_ERROR


def _run(arguments: Namespace) -> int:
    """The imports take a second or two, which --help need not wait for."""
    if arguments.command != "reduce":
        from . import commands

        return int(getattr(commands, arguments.command)(arguments))
    from .head_start import head_start

    with head_start(arguments) as ready:
        from . import commands

        return commands.reduce(arguments, ready)


def _save_traceback() -> str:
    with suppress(OSError), tempfile.NamedTemporaryFile("w", prefix="onnx-bisect-error-", delete=False) as file:
        traceback.print_exc(file=file)
        return f"This is a bug in onnx-bisect. Please report it, with {file.name}. The best result so far is kept."
    return traceback.format_exc()
