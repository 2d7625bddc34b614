"""Turn a result into text for the terminal, into Markdown or into a page, with the templates in `templates/`.

Nothing from a model or a log can become markup, or move a terminal's cursor. The pages are self-contained. They have
the original's names, so they stay out of the bundle.
"""

import shlex
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...failures.clearest import gist
from ...model.graph.scopes import node_id
from ...model.running.compare_outputs import CERTAIN, ROUNDING
from .. import text
from ..results import findings, night
from . import charts, diagram, error_chart, excerpts, stage_chart


def render(name: str, **values: object) -> str:
    return _environment(PurePath(name).suffix).get_template(name).render(values).strip("\n") + "\n"


def terminal_lines(name: str, **values: object) -> list[str]:
    """Empty lines are left out, so that templates for the terminal need not mind them."""
    return list(filter(None, render(name, **values).split("\n")))


def prepare(*names: str) -> None:
    """Compile these templates now, while there is time."""
    for name in names:
        _environment(PurePath(name).suffix).get_template(name)


@cache
def _environment(suffix: str) -> Environment:
    """In text and Markdown, a line that starts with % is a statement. Markdown escapes its values with filters."""

    def finalize(value: object) -> object:
        if suffix == ".md" or isinstance(value, Markup):
            return value
        return text.printable(str(value), keep="\n\t" if suffix == ".html" else "")

    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0]),
        autoescape=suffix == ".html",
        undefined=StrictUndefined,
        trim_blocks=suffix == ".html",
        line_statement_prefix="%",
        keep_trailing_newline=True,
        finalize=finalize,
    )
    filters = text.shortened, text.count, text.code, text.cell, text.fenced, text.plain, text.first_few, text.listed
    environment.filters.update(
        {function.__name__: function for function in (*filters, text.percent, gist, node_id, tally)}
    )
    environment.filters.update(quoted=lambda path: shlex.quote(str(path)), grouped="{:,}".format)
    environment.globals.update(charts=charts, diagram=diagram, excerpts=excerpts, findings=findings, night=night)
    environment.globals.update(ROUNDING=ROUNDING, RUINED=CERTAIN, error_chart=error_chart, stage_chart=stage_chart)
    return environment


def tally(words: Iterable[str], last: str = "") -> str:
    """As in "3 Conv, 1 Relu": the commonest first, but the word `last` at the end."""
    counts = sorted(Counter(words).most_common(), key=lambda pair: pair[0] == last)
    return ", ".join(f"{number:,} {word}" for word, number in counts)
