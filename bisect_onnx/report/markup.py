"""The pieces of a self-contained HTML page. Nothing from a model or a log can become markup."""

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

from .text import printable

POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(title: str, body: Iterable[str]) -> str:
    style = (resources.files(__package__) / "page.css").read_text()
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{style}</style></head><body>\n" + "\n".join(body) + "\n</body></html>\n"
    )


def tag(name: str, text: str, css_class: str = "") -> str:
    """The only way by which text gets into the page."""
    content = html.escape(printable(text, keep="\n\t"))
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{name}{attribute}>{content.replace(chr(10), '<br>') if name == 'td' else content}</{name}>"


def row(cell: str, texts: Iterable[str]) -> str:
    return f"<tr>{''.join(tag(cell, text) for text in texts)}</tr>"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"<table>{row('th', heads)}{''.join(row('td', cells) for cells in rows)}</table>"


def details(summary: str, text: str) -> str:
    return f"<details>{tag('summary', summary)}{tag('pre', text)}</details>" if text else ""


def figures(values: Mapping[str, str]) -> str:
    return "<dl>" + "".join(f"<div>{tag('dt', key)}{tag('dd', value)}</div>" for key, value in values.items()) + "</dl>"
