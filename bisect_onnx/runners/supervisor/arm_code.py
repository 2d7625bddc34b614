"""Find the caller of a 32-bit Arm or Thumb function from its instructions, since C code there has no unwind tables.

The function's prologue says where it put its return address. What is found there counts only if it follows a call.
Searching the stack instead would find what earlier calls left behind, and that changes with the model.
An address of Thumb code is odd, as it is for the processor.
"""

from __future__ import annotations

import itertools
import re
import struct

from . import TYPE_CHECKING
from .cfi import Cursor

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .cfi import Read, Registers

    # "push" or "pop" with a mask of registers, "add" with its target, source and amount, or a change of course.
    # "store" has two registers, of which the second may be none, and an offset from sp. "store!" moves sp there too.
    Effect = tuple[str, int, int, int]

THUMB_FP, ARM_FP, SP, LR, PC, NONE = 7, 11, 13, 14, 15, -1
LONGEST_FUNCTION, LONGEST_PROLOGUE, MOST_AHEAD = 1 << 16, 48, 2000  # in bytes, and twice in instructions
MOST_PROLOGUES = 3  # constants among the code, and halves of instructions, can look like one
# How a prologue starts, in Arm and in Thumb code: a push with lr, or a store of one or two registers that lowers sp.
STARTS = (rb".[\x40-\x5f]\x2d\xe9|..\x2d\xe5|[\xf0-\xff].\x6d\xe1", rb".\xb5|\x2d\xe9.[\x40-\x5f]|\x4d\xf8|\x6d\xe9")
CALL, RETURN, BRANCH, OTHER = (("call", 0, 0, 0), ("return", 0, 0, 0), ("branch", 0, 0, 0), ("", 0, 0, 0))


def pop(mask: int, registers: Registers, read: Read) -> None:
    stack = Cursor(read, registers[SP])
    popped = {number: stack.fixed("I") for number in range(16) if mask >> number & 1}
    registers.update({SP: stack.address, **popped})


def follows_call(read: Read, address: int) -> bool:
    return any(next(_effects(read, address - size)) == (address, CALL) for size in ((2, 4) if address & 1 else (4,)))


def callers_by_code(read: Read, code: range, registers: Registers, is_innermost: bool) -> Iterator[Registers]:
    """What the caller's registers may be, the likeliest first. `code` is the mapping that has the function."""
    saved = (
        caller
        for start in itertools.islice(_prologues(read, code, registers[PC]), MOST_PROLOGUES)
        for caller in _undo_prologue(read, start, registers)
    )
    if is_innermost and (unsaved := _leave_leaf(read, registers)):
        # Looking ahead can run into the next function. If the return address was saved after all, that shows it.
        nearest = list(itertools.islice(saved, 1))
        yield from (caller for caller in nearest if caller[PC] == unsaved[PC])
        yield unsaved
        yield from nearest
    yield from saved


def _prologues(read: Read, code: range, pc: int) -> Iterator[int]:
    is_thumb, first = pc & 1, max(code.start, (pc & ~3) - LONGEST_FUNCTION)
    starts = re.compile(b"(?s)(?=%s)" % STARTS[is_thumb])
    for end in range(pc & ~1, first, -512):  # in pieces, since most functions are short
        start = max(first, end - 512)
        places = [start + found.start() for found in starts.finditer(read(start, end + 3 - start))]
        yield from (at + is_thumb for at in places[::-1] if at < end and at % (2 if is_thumb else 4) == 0)


def _undo_prologue(read: Read, start: int, registers: Registers) -> Iterator[Registers]:
    """By the frame pointer, which alone is right after `alloca`, and then by the stack pointer."""
    pointer = THUMB_FP if start & 1 else ARM_FP
    offsets, slots = {SP: -_spilled(read, start)}, {}  # both from the caller's stack pointer
    for end, (kind, first, source, amount) in itertools.islice(_effects(read, start), LONGEST_PROLOGUE):
        if end > registers[PC] or kind in ("pop", "call", "return", "branch"):
            break
        if kind == "push":
            for number in (number for number in range(15, -1, -1) if first >> number & 1):
                slots[number] = offsets[SP] = offsets[SP] - 4
        elif kind.startswith("store"):
            slots = {first: offsets[SP] + amount, source: offsets[SP] + amount + 4, **slots}
            if kind == "store!":
                offsets[SP] += amount
        elif kind == "add" and first in (SP, pointer) and source in offsets:
            offsets[first] = offsets[source] + amount
    for base in (base for base in (pointer, SP) if base in offsets):
        top = registers[base] - offsets[base]
        try:
            kept = {number: Cursor(read, top + at).fixed("I") for number, at in slots.items() if number != NONE}
        except (OSError, struct.error):
            continue
        if LR in kept and top > registers[SP]:
            yield {**registers, **kept, SP: top, PC: kept[LR]}


def _spilled(read: Read, start: int) -> int:
    """The bytes that a function takes for its arguments before it saves anything, as one with `...` does."""
    kind, first, source, amount = next(_effects(read, start - (2 if start & 1 else 4)))[1]
    if kind == "push" and first < 16:
        return 4 * bin(first).count("1")
    return -amount if (kind, first, source) == ("add", SP, SP) and -16 <= amount < 0 else 0


def _leave_leaf(read: Read, registers: Registers) -> Registers | None:
    """Go on to the function's end. None if that shows that the return address is no longer in lr."""
    caller, pointers = {**registers, PC: registers[LR]}, (SP, THUMB_FP if registers[PC] & 1 else ARM_FP)
    try:
        for _, (kind, first, source, amount) in itertools.islice(_effects(read, registers[PC]), MOST_AHEAD):
            if kind == "call" or (kind == "pop" and first >> LR):
                return None
            if kind == "return" or (kind == "push" and first >> LR):
                return caller
            if kind == "pop":
                pop(first, caller, read)
            elif kind == "push":
                caller[SP] -= 4 * bin(first).count("1")
            elif kind == "store!":
                caller[SP] += amount
            elif kind == "add" and first in pointers and source in pointers:
                caller[first] = caller[source] + amount
    except (OSError, struct.error):
        pass
    return None


def _effects(read: Read, address: int) -> Iterator[tuple[int, Effect]]:
    """Of each instruction from `address` on, with the address of the next."""
    is_thumb, code = address & 1, Cursor(read, address & ~1)
    while True:
        first = code.fixed("H" if is_thumb else "I")
        effect = _arm(first) if not is_thumb else _thumb(first) if first < 0xE800 else _wide(first, code.fixed("H"))
        yield code.address + is_thumb, effect


def _thumb(word: int) -> Effect:
    if word & 0xFE00 == 0xB400:
        return "push", word & 0xFF | (word >> 8 & 1) << LR, 0, 0
    if word & 0xFE00 == 0xBC00:
        return "pop", word & 0xFF | (word >> 8 & 1) << PC, 0, 0
    if word & 0xFF00 == 0xB000:
        return "add", SP, SP, (word & 0x7F) * (-4 if word & 0x80 else 4)
    if word & 0xF800 == 0x9000:
        return "store", word >> 8 & 7, NONE, (word & 0xFF) * 4
    if word & 0xF800 == 0xA800:
        return "add", word >> 8 & 7, SP, (word & 0xFF) * 4
    if word & 0xF800 == 0x3000:
        return "add", word >> 8 & 7, word >> 8 & 7, word & 0xFF
    if word & 0xFF00 == 0x4600:  # mov
        return "add", word >> 4 & 8 | word & 7, word >> 3 & 0xF, 0
    if word & 0xFF87 == 0x4780:
        return CALL
    if word >= 0xD000 or word & 0xF500 == 0xB100:
        return BRANCH
    return RETURN if word == 0x4770 else OTHER


def _wide(first: int, second: int) -> Effect:
    """A Thumb instruction of two halves."""
    if first in (0xE92D, 0xE8BD):
        return "push" if first == 0xE92D else "pop", second, 0, 0
    if (first, second & 0xFFF) in ((0xF84D, 0xD04), (0xF85D, 0xB04)):
        return "push" if first == 0xF84D else "pop", 1 << (second >> 12), 0, 0
    if first in (0xE96D, 0xE9CD):  # strd
        kind, size = ("store!", -4) if first == 0xE96D else ("store", 4)
        return kind, second >> 12, second >> 8 & 0xF, (second & 0xFF) * size
    if (first, second & 0xF00) == (0xF84D, 0xD00):
        return "store!", second >> 12, NONE, -(second & 0xFF)
    if first == 0xF8CD:
        return "store", second >> 12, NONE, second & 0xFFF
    if first == 0xE8FD or (first, second & 0xF00) == (0xF85D, 0xB00):  # a load that raises sp
        return "add", SP, SP, (second & 0xFF) * (4 if first == 0xE8FD else 1)
    if first & 0xFFBF in (0xED2D, 0xECBD) and second & 0xE00 == 0xA00:  # vpush, vpop
        return "add", SP, SP, (second & 0xFF) * (-4 if first & 0x100 else 4)
    if first & 0xF800 == 0xF000 and second & 0x8000:
        return CALL if second & 0x4000 else BRANCH
    amount = (first >> 10 & 1) << 11 | (second >> 12 & 7) << 8 | second & 0xFF
    if first & 0xFBE0 in (0xF100, 0xF1A0):
        amount = _rotated(0x80 | amount & 0x7F, amount >> 7) if amount >> 10 else amount & 0xFF
    elif first & 0xFBF0 not in (0xF200, 0xF2A0):
        return OTHER
    return "add", second >> 8 & 0xF, first & 0xF, -amount if first & 0x80 else amount


def _arm(word: int) -> Effect:
    if word >> 28 == 0xF:
        return CALL if word >> 25 == 0x7D else OTHER
    word &= 0x0FFFFFFF  # without its condition
    target, source = word >> 12 & 0xF, word >> 16 & 0xF
    if word >> 16 in (0x92D, 0x8BD):
        return "push" if word >> 16 == 0x92D else "pop", word & 0xFFFF, 0, 0
    if word & 0xFFF0FFF in (0x52D0004, 0x49D0004):
        return "push" if word >> 16 == 0x52D else "pop", 1 << target, 0, 0
    if word >> 16 in (0x52D, 0x58D):
        return (
            ("store!", target, NONE, -(word & 0xFFF)) if word >> 16 == 0x52D else ("store", target, NONE, word & 0xFFF)
        )
    offset = word >> 4 & 0xF0 | word & 0xF
    if word & 0xFFF00F0 in (0x16D00F0, 0x1CD00F0):  # strd
        return ("store!", target, target + 1, -offset) if word >> 16 == 0x16D else ("store", target, target + 1, offset)
    if word >> 16 == 0x49D or word & 0xFFF00F0 == 0x0CD00D0:  # a load that raises sp
        return "add", SP, SP, word & 0xFFF if word >> 16 == 0x49D else offset
    if word & 0xFBF0E00 in (0xD2D0A00, 0xCBD0A00):  # vpush, vpop
        return "add", SP, SP, (word & 0xFF) * (-4 if word >> 24 & 1 else 4)
    if word >> 21 in (0x14, 0x12):
        return "add", target, source, _rotated(word & 0xFF, word >> 7 & 0x1E) * (1 if word >> 21 == 0x14 else -1)
    if word & 0xFFF0FF0 == 0x1A00000:  # mov
        return "add", target, word & 0xF, 0
    if word >> 24 == 0xB or word >> 4 == 0x12FFF3:
        return CALL
    return RETURN if word == 0x12FFF1E else BRANCH if word >> 24 == 0xA else OTHER


def _rotated(value: int, by: int) -> int:
    return (value >> by | value << 32 - by) & 0xFFFFFFFF
