"""The entry point: exit codes, and errors without tracebacks."""

import gc
import io
import os
import signal
import sys
import tempfile
import traceback
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from typing import NoReturn

from ..errors import CANNOT_TELL, BadInput, Error, UnusableOracle, out_of_memory
from ..runners.background import in_background
from .arguments import parse, request_of, settings_of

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
    from .display import complain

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
        if stopped := out_of_memory(error):
            complain(str(stopped))
            return stopped.exit_code
        complain(f"internal error: {type(error).__name__}: {error}\n{_save_traceback()}")
        return INTERNAL_ERROR


def _run(arguments: Namespace) -> int:
    """The imports take a second or two, which --help need not wait for."""
    with ExitStack() as stack:
        gc.disable()  # imports make many objects and no garbage
        early = [in_background(_head_start(arguments, stack))] if arguments.command == "reduce" else []
        try:
            from . import handlers
        finally:
            wait(early)  # what it has opened must be on the stack before that is closed
        gc.freeze()  # later collections, the one at the exit too, need not look at the imports' objects
        gc.enable()
        return int(getattr(handlers, arguments.command)(arguments, *(setup.result() for setup in early)))


def _head_start(arguments: Namespace, stack: ExitStack) -> Callable[[], object]:
    """A function that finds the converter and lets it import, while we do. It returns the setup.

    That is None where the oracle has to be installed first, or anything is wrong. The usual way then says so.
    """
    from ..commands.setup import set_up
    from ..runners.scratch import scratch_folder
    from ..testbed.settings import Settings

    def give_up(news: str) -> NoReturn:
        raise Error(news)

    def start() -> object:
        with suppress(Error, OSError):
            request, settings = request_of(arguments), Settings(**settings_of(arguments))
            if (not request.preset or request.preset.preload) and not (settings.remote or settings.cluster):
                folder = stack.enter_context(scratch_folder())
                setup = stack.enter_context(set_up(request, settings, folder, give_up, arguments.model))
                setup.warm_up()
                return setup
        return None

    return start


def _save_traceback() -> str:
    with suppress(OSError), tempfile.NamedTemporaryFile("w", prefix="onnx-bisect-error-", delete=False) as file:
        traceback.print_exc(file=file)
        return f"This is a bug in onnx-bisect. Please report it, with {file.name}. The best result so far is kept."
    return traceback.format_exc()
