"""Collect a converter's output, within a bound."""

import os
import re
import termios
import tty

HEAD, TAIL = 32 << 10, 224 << 10
MIDDLE = 64 << 10  # bytes of lines from between them, and as many again of those that look like errors
ALARM = re.compile(rb"(?im)^\W*[EF] |\[[EF][:\]]|error|fatal|fail|assert|support|invalid|cannot|exception")
LONGEST_LINE = 2000


def open_channel() -> tuple[int, int]:
    """A reading and a writing end for the output.

    A terminal where there is one to be had: into a pipe, C buffers whole blocks, and a crash loses the last lines.
    """
    try:
        reader, writer = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(writer)
    termios.tcsetwinsize(writer, (50, 500))
    return reader, writer


class BoundedLog:
    """Keeps the start and the end of a stream. Of the rest, it keeps lines that are new in more than their numbers."""

    def __init__(self, start: "BoundedLog | None" = None) -> None:
        self._kept: bytearray = bytearray(start._kept if start else b"")
        self._middle, self._shapes = bytearray(), set[bytes]()
        self._gap = self._dropped = 0  # where in `_kept` output is left out, and how much

    def read_from(self, descriptor: int) -> bool:
        """Take what is waiting. False at the end of the stream."""
        try:
            data = os.read(descriptor, 1 << 16)
        except OSError:  # a terminal ends with EIO
            return False
        self._kept += data
        if len(self._kept) > HEAD + TAIL + (1 << 16):
            # Whole lines go, unless one has no end.
            start = self._gap or self._kept.rfind(b"\n", 0, HEAD) + 1 or HEAD
            end = self._kept.rfind(b"\n", HEAD, len(self._kept) - TAIL) + 1 or len(self._kept) - TAIL
            self._sift(bytes(self._kept[start:end]))
            del self._kept[start:end]
            self._gap = start
        return bool(data)

    def text(self) -> str:
        gap = self._middle + f"[{self._dropped} bytes of output left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._gap] + gap + self._kept[self._gap :]).decode("utf-8", "replace")

    def _sift(self, data: bytes) -> None:
        self._dropped += len(data)
        if len(self._middle) > 2 * MIDDLE or (len(self._middle) > MIDDLE and not ALARM.search(data)):
            return
        shapes = data.translate(None, b"0123456789").split(b"\n")
        for line, shape in zip(data.split(b"\n"), shapes, strict=True) if not self._shapes.issuperset(shapes) else ():
            room = MIDDLE * (2 if shape not in self._shapes and ALARM.search(line) else 1)
            if _both_ends(shape) not in self._shapes and len(self._middle) <= room:
                self._shapes.add(_both_ends(shape))
                self._middle += _both_ends(line) + b"\n"
                self._dropped -= min(len(line), LONGEST_LINE)


def _both_ends(line: bytes) -> bytes:
    """A wrapper's words come first in a long line, and the cause last."""
    return line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE // 2] + b" ... " + line[-LONGEST_LINE // 2 :]
