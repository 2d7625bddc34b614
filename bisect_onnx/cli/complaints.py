"""Errors on standard error."""

import sys

from ..report.text import printable


def complain(message: str) -> None:
    print("error: " + "\n       ".join(map(printable, message.split("\n"))), file=sys.stderr)
