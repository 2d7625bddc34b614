"""Walk the stack of a stopped thread by the `.eh_frame` tables in its memory.

Stripped binaries keep these tables, and reading them needs no debugger and no library on the host.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import zlib

from . import TYPE_CHECKING
from .cfi import Cursor, find_rules
from .libc import call

if TYPE_CHECKING:
    from .cfi import Read

PTRACE_GETREGSET, NT_PRSTATUS, PT_LOAD, PT_GNU_EH_FRAME = 0x4204, 1, 1, 0x6474E550
MOST_FRAMES, GUARD_BYTES = 64, 1 << 16
# For each processor: where the kernel keeps each DWARF register, and the DWARF numbers of sp and pc.
LAYOUTS = {
    "x86_64": ((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 7, 16),
    "aarch64": (tuple(range(33)), 31, 32),
}
# What a signal handler returns to on each: the system call rt_sigreturn.
HANDLER_RETURNS = (bytes.fromhex("48c7c00f0000000f"), bytes.fromhex("681180d2010000d4"))
UNREADABLE = (OSError, OverflowError, LookupError, ValueError, struct.error)


class Module:
    def __init__(self, path: str, base: int, read: Read) -> None:
        header = read(base, 4096)
        if header[:5] != b"\x7fELF\x02":
            raise ValueError("not a 64-bit ELF file")
        start, size, count = struct.unpack_from("Q14xHH", header, 32)
        segments = [struct.unpack_from("I12xQ", header, start + index * size) for index in range(count)]
        self.path = path
        self.bias = base - (min(address for kind, address in segments if kind == PT_LOAD) & ~0xFFF)
        self.table = next((self.bias + address for kind, address in segments if kind == PT_GNU_EH_FRAME), 0)
        # The headers hold the size of every segment, and the build id follows them.
        self.build = f"{zlib.crc32(header[:1024]):08x}"


class Stack:
    def __init__(self) -> None:
        self.frames: list[tuple[str, int, str]] = []  # as (path, offset, build), innermost first
        self.overflow = False
        self.in_handler = False  # the frames end in a signal handler


def backtrace(thread: int, fault_address: int | None) -> Stack:
    stack = Stack()
    with contextlib.suppress(*UNREADABLE), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:

        def read(address: int, size: int) -> bytes:
            return os.pread(memory.fileno(), size, address)

        slots, sp, pc = LAYOUTS[os.uname().machine]
        registers = _registers(thread, slots)
        stack.overflow = fault_address is not None and abs(fault_address - registers[sp]) < GUARD_BYTES
        mappings = _mappings(thread)
        for depth in range(MOST_FRAMES):
            if depth and read(registers[pc], 8) in HANDLER_RETURNS:
                stack.in_handler = True
                break
            module = next((Module(path, base, read) for span, path, base in mappings if registers[pc] in span), None)
            if module:
                stack.frames.append((module.path, registers[pc] - module.bias, module.build))
                # A return address may already belong to the next function.
                rules = find_rules(read, module.table, registers[pc] - bool(depth))
                caller = rules.apply(registers, read)
                registers = {**caller, sp: rules.frame_address(registers), pc: caller[rules.return_column]}
            elif depth:
                break
            elif pc == 16:  # a call through a bad pointer: the return address is still where the call put it
                registers.update({pc: Cursor(read, registers[sp]).fixed("Q"), sp: registers[sp] + 8})
            else:
                registers[pc] = registers[30]
    return stack


def _registers(thread: int, slots: tuple[int, ...]) -> dict[int, int]:
    values = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    call("ptrace", PTRACE_GETREGSET, thread, NT_PRSTATUS, vector)
    return {number: values[slot] for number, slot in enumerate(slots)}


def _mappings(thread: int) -> list[tuple[range, str, int]]:
    """Each executable mapping of a file, with the address of that file's start."""
    found, bases = [], {}
    with open(f"/proc/{thread}/maps", "rb") as file:
        for fields in (os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in file):
            if len(fields) == 6 and fields[5].startswith("/"):
                start, end = (int(part, 16) for part in fields[0].split("-"))
                if int(fields[2], 16) == 0:
                    bases[fields[5]] = start
                if "x" in fields[1] and fields[5] in bases:
                    found.append((range(start, end), fields[5].partition(" (deleted)")[0], bases[fields[5]]))
    return found
