"""Collect a converter's output, within a bound."""

import os
import termios
import tty

HEAD, TAIL = 32 << 10, 224 << 10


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
    """Keeps the start and the end of a stream."""

    def __init__(self, start: "BoundedLog | None" = None) -> None:
        self._kept: bytearray = bytearray(start._kept if start else b"")
        self._dropped = 0

    def read_from(self, descriptor: int) -> bool:
        """Take what is waiting. False at the end of the stream."""
        try:
            data = os.read(descriptor, 1 << 16)
        except OSError:  # a terminal ends with EIO
            return False
        self._kept += data
        if (extra := len(self._kept) - HEAD - TAIL) > 0:
            del self._kept[HEAD : HEAD + extra]
            self._dropped += extra
        return bool(data)

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes of output left out]\n".encode() if self._dropped else b""
        return (self._kept[:HEAD] + gap + self._kept[HEAD:]).decode("utf-8", "replace")
