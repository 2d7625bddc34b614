"""Walk the stack of a stopped thread by the unwind tables in its memory, and on 32-bit Arm also by its code.

Stripped binaries keep these tables, and reading them needs no debugger and no library on the host.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import zlib

from . import TYPE_CHECKING
from .cfi import Cursor, find_layout
from .libc import PROCESSOR, call

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .cfi import Read, Registers

PTRACE_GETREGSET, NT_PRSTATUS, NT_ARM_PAC_MASK = 0x4204, 1, 0x406
PT_LOAD, PT_GNU_EH_FRAME, PT_ARM_EXIDX = 1, 0x6474E550, 0x70000001
MOST_FRAMES, GUARD_BYTES, PAGE = 64, 1 << 16, 4096
UNREADABLE = (OSError, OverflowError, LookupError, ValueError, struct.error)


class Module:
    def __init__(self, path: str, base: int, read: Read) -> None:
        header = read(base, PAGE)
        if header[:4] != b"\x7fELF":
            raise ValueError("not an ELF file")
        is_wide = header[4] == 2
        start, size, count = struct.unpack_from("32xQ14xHH" if is_wide else "28xI10xHH", header)
        form = "I12xQ8xQ" if is_wide else "I4xI4xI"  # a segment's kind, address and size
        segments = [struct.unpack_from(form, header, start + index * size) for index in range(count)]
        self.path = path
        self.bias = base - (min(address for kind, address, _ in segments if kind == PT_LOAD) & ~0xFFF)
        self.segments = {kind: range(self.bias + at, self.bias + at + length) for kind, at, length in segments}
        # The headers hold the size of every segment, and the build id follows them.
        self.build = f"{zlib.crc32(header[:1024]):08x}"


class Stack:
    def __init__(self) -> None:
        self.frames: list[tuple[str, int, str]] = []  # as (path, offset, build), innermost first
        self.overflow = False
        self.in_handler = False  # the frames end in a signal handler


class Walker:
    """Goes from a frame to its caller's. There is one kind for each instruction set."""

    sp: int
    pc: int
    handler_returns: tuple[bytes, ...]  # what a signal handler returns to: the system call (rt_)sigreturn

    def __init__(self, thread: int, read: Read) -> None:
        self.thread, self.read, self._mappings = thread, read, _mappings(thread)

    def registers(self, saved: bytes) -> Registers:
        """By their DWARF numbers, from the form in which the kernel keeps them."""
        raise NotImplementedError

    def caller_of_nothing(self, registers: Registers) -> Registers:
        """After a call through a bad pointer, the return address is still where the call put it."""
        raise NotImplementedError

    def address(self, pointer: int) -> int:
        """Without the bits that are no part of a code address."""
        return pointer

    def caller(self, module: Module, registers: Registers, is_innermost: bool) -> Registers:
        # A return address may already belong to the next function.
        address = self.address(registers[self.pc]) - (not is_innermost)
        layout = find_layout(self.read, module.segments[PT_GNU_EH_FRAME].start, address)
        caller = layout.apply(registers, self.read)
        return {**caller, self.sp: layout.frame_address(registers), self.pc: caller[layout.return_column]}

    def mapping(self, address: int) -> tuple[range, str, int] | None:
        return next((mapping for mapping in self._mappings if address in mapping[0]), None)

    def ends_handler(self, pointer: int) -> bool:
        return self.read(self.address(pointer), 8).startswith(self.handler_returns)


class X86Walker(Walker):
    sp, pc, handler_returns = 7, 16, (bytes.fromhex("48c7c00f0000000f"),)

    def registers(self, saved: bytes) -> Registers:
        values = memoryview(saved).cast("Q")
        return {n: values[slot] for n, slot in enumerate((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16))}

    def caller_of_nothing(self, registers: Registers) -> Registers:
        return {**registers, self.pc: Cursor(self.read, registers[self.sp]).fixed("Q"), self.sp: registers[self.sp] + 8}


class Aarch64Walker(Walker):
    sp, pc, handler_returns = 31, 32, (bytes.fromhex("681180d2010000d4"),)
    _signature = 0  # with pointer authentication, these bits of a return address hold its signature

    def registers(self, saved: bytes) -> Registers:
        with contextlib.suppress(OSError):  # the processor or the kernel has none
            self._signature = struct.unpack("8xQ", _register_set(self.thread, NT_ARM_PAC_MASK))[0]
        return dict(enumerate(struct.unpack_from("33Q", saved)))

    def address(self, pointer: int) -> int:
        return pointer & ~self._signature

    def caller_of_nothing(self, registers: Registers) -> Registers:
        return {**registers, self.pc: registers[30]}


class ArmWalker(Walker):
    sp, pc = 13, 15
    # In Arm code, and in Thumb code of two sizes. Old programs use the kernel's own, in which `svc` has an operand.
    handler_returns = tuple(
        bytes.fromhex(form.format(number))
        for number in ("77", "ad")
        for form in ("{0}70a0e3000000ef", "{0}70a0e3{0}0090ef", "4ff0{0}0700df", "{0}2700df")
    )

    def registers(self, saved: bytes) -> Registers:
        *values, status = struct.unpack_from("17I", saved)
        return {**dict(enumerate(values)), self.pc: values[self.pc] | status >> 5 & 1}  # odd in Thumb code

    def address(self, pointer: int) -> int:
        return pointer & ~1

    def caller_of_nothing(self, registers: Registers) -> Registers:
        return {**registers, self.pc: registers[14]}

    def caller(self, module: Module, registers: Registers, is_innermost: bool) -> Registers:
        from .arm_code import follows_call

        for caller in self._guesses(module, registers, is_innermost):
            with contextlib.suppress(*UNREADABLE):
                pointer, has_moved = caller[self.pc], is_innermost or caller[self.sp] > registers[self.sp]
                is_return = self.mapping(pointer) and follows_call(self.read, pointer)
                if has_moved and (is_return or self.ends_handler(pointer)):
                    return caller
        raise LookupError(registers[self.pc])

    def _guesses(self, module: Module, registers: Registers, is_innermost: bool) -> Iterator[Registers]:
        from .arm_code import callers_by_code
        from .exidx import caller_by_table

        address = self.address(registers[self.pc])
        with contextlib.suppress(*UNREADABLE):
            yield caller_by_table(self.read, module.segments[PT_ARM_EXIDX], address - (not is_innermost), registers)
        if mapping := self.mapping(address):
            yield from callers_by_code(self.read, mapping[0], registers, is_innermost)


# By the size of a thread's registers, since a 64-bit kernel also runs 32-bit programs.
WALKERS = {("x86_64", 216): X86Walker, ("arm", 272): Aarch64Walker, ("arm", 72): ArmWalker}


def backtrace(thread: int, fault_address: int | None) -> Stack:
    stack = Stack()
    with contextlib.suppress(*UNREADABLE), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        read, modules = _reader(memory.fileno()), {}
        saved = _register_set(thread, NT_PRSTATUS)
        walker = WALKERS[PROCESSOR, len(saved)](thread, read)
        registers = walker.registers(saved)
        stack.overflow = fault_address is not None and abs(fault_address - registers[walker.sp]) < GUARD_BYTES
        for depth in range(MOST_FRAMES):
            address = walker.address(registers[walker.pc])
            if depth and walker.ends_handler(address):
                stack.in_handler = True
                break
            if mapping := walker.mapping(address):
                if mapping not in modules:
                    modules[mapping] = Module(*mapping[1:], read)
                module = modules[mapping]
                stack.frames.append((module.path, address - module.bias, module.build))
                registers = walker.caller(module, registers, not depth)
            elif depth:
                break
            else:
                registers = walker.caller_of_nothing(registers)
    return stack


def _reader(memory: int) -> Read:
    """Tables and code are read a few bytes at a time, and on a small board a system call for each is slow."""
    pages: dict[int, bytes] = {}

    def read(address: int, size: int) -> bytes:
        page, start = divmod(address, PAGE)
        if start + size > PAGE:
            return os.pread(memory, size, address)
        if page not in pages:
            pages[page] = os.pread(memory, PAGE, page * PAGE)
        return pages[page][start : start + size]

    return read


def _register_set(thread: int, kind: int) -> bytes:
    values = ctypes.create_string_buffer(512)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), len(values))
    call("ptrace", PTRACE_GETREGSET, thread, kind, vector)
    return values.raw[: vector[1]]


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
