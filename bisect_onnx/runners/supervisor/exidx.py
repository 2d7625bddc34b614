"""Read `.ARM.exidx`, the table by which 32-bit Arm code unwinds. C++ has it, and C mostly does not."""

from __future__ import annotations

from . import TYPE_CHECKING
from .arm_code import LR, PC, SP, pop
from .cfi import Cursor, last_at_most

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .cfi import Read, Registers

CANNOT_UNWIND, COMPACT, FINISH = 1, 1 << 31, 0xB0


def caller_by_table(read: Read, table: range, address: int, registers: Registers) -> Registers:
    """The registers of the function that called the one at `address`. Raises LookupError if the table lacks it."""
    entries = table[::8]
    index = last_at_most(len(entries), lambda n: _relative(read, entries[n]), address)
    caller = {number: value for number, value in registers.items() if number != PC}
    code = iter(_instructions(read, entries[index] + 4))
    for operation in code:
        if operation == FINISH:
            break
        _execute(operation, code, caller, read)
    return {PC: caller[LR], **caller}


def _relative(read: Read, place: int) -> int:
    offset = Cursor(read, place).fixed("I") & 0x7FFFFFFF
    return place + offset - (offset >> 30 << 31)


def _instructions(read: Read, place: int) -> bytes:
    words = Cursor(read, place)
    if (first := words.fixed("I")) == CANNOT_UNWIND:
        raise LookupError(place)
    if not first & COMPACT:
        words = Cursor(read, _relative(read, place))
        first = words.fixed("I")
    if not first & COMPACT:  # a personality routine, after which GCC and Clang both put the length
        head = words.fixed("I").to_bytes(4, "big")
    else:  # the short form has no length
        head = first.to_bytes(4, "big")[1:] if first >> 24 & 0xF else (first & 0xFFFFFF).to_bytes(4, "big")
    return head[1:] + b"".join(words.fixed("I").to_bytes(4, "big") for _ in range(head[0]))


def _execute(operation: int, code: Iterator[int], registers: Registers, read: Read) -> None:
    if operation < 0x80:
        registers[SP] += ((operation & 0x3F) * 4 + 4) * (-1 if operation & 0x40 else 1)
    elif operation < 0x90 and (mask := ((operation & 0xF) << 8 | next(code, 0)) << 4):
        pop(mask, registers, read)
    elif 0x90 <= operation < 0xA0:
        registers[SP] = registers[operation & 0xF]
    elif 0xA0 <= operation < 0xB0:  # r4 and up, and perhaps lr
        pop(((2 << (operation & 7)) - 1) << 4 | bool(operation & 8) << LR, registers, read)
    elif operation == 0xB1:
        pop(next(code, 0), registers, read)
    elif operation == 0xB2:
        registers[SP] += 0x204 + 4 * Cursor(lambda *_: bytes([next(code, 0)]), 0).leb128()
    elif operation in (0xB3, 0xC8, 0xC9):  # floating-point registers, which only take room
        registers[SP] += 8 * (next(code, 0) & 0xF) + (12 if operation == 0xB3 else 8)
    elif operation & 0xF8 in (0xB8, 0xD0):
        registers[SP] += 8 * (operation & 7) + (12 if operation < 0xD0 else 8)
    else:
        raise LookupError(operation)
