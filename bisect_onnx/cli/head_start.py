"""Let a converter import while we do. Nothing that this file imports may import onnx, which takes a second or two."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from ..engine.settings import Settings
from ..engine.venue import venue, warm_up
from ..errors import Error
from ..oracles.oracle import Oracle
from ..runners.runner import Runner
from ..runners.scratch import scratch_folder
from .requests import request_of, settings_of


@contextmanager
def head_start(arguments: Namespace) -> Iterator[tuple[Oracle, Runner] | None]:
    """None where the oracle has to be installed first, or anything is wrong. The usual way then says so in its turn."""
    with ExitStack() as stack:
        ready = None
        with suppress(Error, OSError):
            request, settings = request_of(arguments), Settings(**settings_of(arguments))
            imports = request.preload or (request.preset and request.preset.preload)
            if imports and not (settings.remote or settings.cluster):
                folder = stack.enter_context(scratch_folder())
                ready = stack.enter_context(venue(request, settings, folder, _give_up, arguments.model))
                warm_up(*ready)
        yield ready


def _give_up(news: str) -> NoReturn:
    raise Error(news)
