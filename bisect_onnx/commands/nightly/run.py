"""`nightly` from start to end."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...output.reports.summaries import remove_summary, write_summary
from ...output.results.night import FRESH, Summary
from ...presets.resolve import OracleRequest
from ...reduction.strategy import load_strategy
from ...testbed.progress import Listener
from ...testbed.settings import Settings
from ..setup import outside_errors
from . import history
from .model_list import model_list
from .night import Night
from .summary import summarize
from .tracks import tracks


def nightly(
    paths: Sequence[str],
    specs: Sequence[str],
    shared: OracleRequest,
    settings: Settings,
    folder: Path,
    listener: Listener,
) -> Summary:
    began = time.monotonic()
    load_strategy(settings.strategy)  # a mistake in it should not wait for the first failure
    planned = tracks(specs, shared, replace(settings, max_time=None), model_list(paths, folder))
    with outside_errors(), history.opened(folder) as past:
        remove_summary(folder)
        night = Night(folder, past, listener)
        found = night.run(planned, settings.max_time)
        summary = summarize(found, folder, time.monotonic() - began)
        past.add_night(summary.judged, summary.with_status(*FRESH, "known"), summary.with_status(*FRESH))
        write_summary(summary, folder, past.nights())
        night.end(found)
    return summary
