"""Read DWARF call frame information: for one address, where the caller's registers were saved."""

from __future__ import annotations

import struct

from . import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    Read = Callable[[int, int], bytes]
    Registers = dict[int, int]  # by their DWARF numbers

FIXED_FORMATS = {0x0: "Q", 0x2: "H", 0x3: "I", 0x4: "Q", 0xA: "h", 0xB: "i", 0xC: "q"}
PC_RELATIVE, SORTED_TABLE = 0x10, 0x3B
ADVANCES = {0x02: "B", 0x03: "H", 0x04: "I"}


class Cursor:
    def __init__(self, read: Read, address: int) -> None:
        self.read, self.address = read, address

    def fixed(self, form: str) -> int:
        size = struct.calcsize(form)
        self.address += size
        return int(struct.unpack(form, self.read(self.address - size, size))[0])

    def leb128(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.fixed("B")
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def pointer(self, encoding: int) -> int:
        base = self.address if encoding & 0x70 == PC_RELATIVE else 0
        return base + self.fixed(FIXED_FORMATS[encoding & 0xF])

    def skip_block(self) -> None:
        size = self.leb128()
        self.address += size


class FrameLayout:
    """The frame's address as (register, offset), and the offsets from it at which registers are saved."""

    def __init__(self, return_column: int) -> None:
        self.return_column = return_column
        self.frame = (-1, 0)
        self.saved: dict[int, int | None] = {}  # None: the value is lost to us

    def frame_address(self, registers: Registers) -> int:
        return registers[self.frame[0]] + self.frame[1]

    def apply(self, registers: Registers, read: Read) -> Registers:
        address = self.frame_address(registers)
        kept = {number: value for number, value in registers.items() if number not in self.saved}
        kept.update((n, Cursor(read, address + at).fixed("Q")) for n, at in self.saved.items() if at is not None)
        return kept


def find_layout(read: Read, table: int, address: int) -> FrameLayout:
    """The layout at `address`, from the `.eh_frame_hdr` at `table`. Raises LookupError if it has none."""
    entry = Cursor(read, _find_entry(read, table, address))
    entry_end = entry.fixed("I") + entry.address
    common = Cursor(read, entry.address - entry.fixed("I"))
    common_end = common.fixed("I") + common.address
    common.address += 5  # its id and version
    augmentation = bytes(iter(lambda: common.fixed("B"), 0))
    scales = common.leb128(), common.leb128(signed=True)
    layout, encoding = FrameLayout(common.leb128()), 0
    for letter in augmentation.decode():
        if letter == "z":
            common.leb128()
        elif letter == "P":
            common.pointer(common.fixed("B"))
        elif letter == "L":
            common.fixed("B")
        elif letter == "R":
            encoding = common.fixed("B")
    start, size = entry.pointer(encoding), entry.pointer(encoding & 0xF)
    if not start <= address < start + size:
        raise LookupError(address)
    if augmentation.startswith(b"z"):
        entry.skip_block()
    _execute(common, common_end, layout, scales, size)
    _execute(entry, entry_end, layout, scales, address - start)
    return layout


def _find_entry(read: Read, table: int, address: int) -> int:
    header = Cursor(read, table + 1)
    frames_encoding, count_encoding, table_encoding = (header.fixed("B") for _ in range(3))
    header.pointer(frames_encoding)
    count = header.pointer(count_encoding)

    def field(index: int, offset: int = 0) -> int:
        return table + Cursor(read, header.address + 8 * index + offset).fixed("i")

    if table_encoding != SORTED_TABLE:
        raise LookupError(address)
    return field(last_at_most(count, field, address), 4)


def last_at_most(count: int, key: Callable[[int], int], address: int) -> int:
    """The index of the entry for `address` in a sorted table. `bisect` takes no key in Python 3.8."""
    index, end = -1, count
    while end - index > 1:
        middle = (index + end) // 2
        index, end = (middle, end) if key(middle) <= address else (index, middle)
    if index < 0:
        raise LookupError(address)
    return index


def _execute(code: Cursor, end: int, layout: FrameLayout, scales: tuple[int, int], distance: int) -> None:
    """Run DW_CFA instructions until they have advanced past `distance` bytes of the function."""
    code_scale, data_scale = scales
    initial, remembered = dict(layout.saved), []
    while code.address < end and distance >= 0:
        operation = code.fixed("B")
        kind, operand = divmod(operation, 64)
        if kind == 1 or operation in ADVANCES:
            distance -= code_scale * (operand if kind else code.fixed(ADVANCES[operation]))
        elif kind == 2 or operation in (0x05, 0x11):  # offset, offset_extended, offset_extended_sf
            register = operand if kind else code.leb128()
            layout.saved[register] = data_scale * code.leb128(signed=operation == 0x11)
        elif kind == 3 or operation in (0x06, 0x08):  # restore, restore_extended, same_value
            register = operand if kind else code.leb128()
            layout.saved.pop(register, None)
            if register in initial and operation != 0x08:
                layout.saved[register] = initial[register]
        elif operation in (0x07, 0x09, 0x10, 0x16):  # undefined, register, expression, val_expression
            layout.saved[code.leb128()] = None
            if operation == 0x09:
                code.leb128()
            elif operation != 0x07:
                code.skip_block()
        elif operation == 0x0A:  # remember_state
            remembered.append((layout.frame, dict(layout.saved)))
        elif operation == 0x0B:  # restore_state
            layout.frame, layout.saved = remembered.pop()
        elif operation == 0x0C:  # def_cfa
            layout.frame = code.leb128(), code.leb128()
        elif operation == 0x0D:  # def_cfa_register
            layout.frame = code.leb128(), layout.frame[1]
        elif operation == 0x0E:  # def_cfa_offset
            layout.frame = layout.frame[0], code.leb128()
        elif operation == 0x0F:  # def_cfa_expression
            code.skip_block()
            layout.frame = (-1, 0)
        elif operation == 0x2E:  # GNU_args_size
            code.leb128()
        elif operation not in (0x00, 0x2D):  # nop, AARCH64_negate_ra_state
            raise LookupError(operation)
