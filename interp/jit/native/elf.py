"""Loads an object file on Linux without LLVM, whose import would add a quarter to a warm start.

The file is mapped as it is, since its sections are aligned within it. Only the addresses in its
code are then filled in, as the System V ABIs of x86-64 and AArch64 define.
"""

import ctypes
import mmap
import struct
from functools import cache
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS = 2, 4  # Types of section.
_FUNCTION = 0x12  # The type of a symbol that is a global function.
_X86_ADDRESS, _ARM_JUMPS = 1, (282, 283)  # Types of relocation.
_ARM_QUARTERS = {264: 0, 266: 16, 268: 32, 269: 48}  # Each puts 16 bits of an address in a move.
_ARM_FAR_JUMP = struct.pack("<II", 0x58000050, 0xD61F0200)  # ldr x16, .+8; br x16
_LINK_BYTES = 16


class _Section(NamedTuple):
    type: int
    start: int
    size: int
    link: int  # For symbols, the section of their names.
    target: int  # For relocations, the section that they change.


@cache
def _process() -> ctypes.CDLL:
    process, size, flags = ctypes.CDLL(None), ctypes.c_size_t, ctypes.c_int
    process.mmap.argtypes = ctypes.c_void_p, size, flags, flags, flags, size
    process.mmap.restype = ctypes.c_ssize_t
    process.mprotect.argtypes = ctypes.c_void_p, size, flags
    process.munmap.argtypes = ctypes.c_void_p, size
    return process


def load(code: bytes) -> int:
    """The address of the file's one function, which stays for as long as the process.

    Raises OSError if memory cannot be made executable, and LookupError if LLVM must load the file.
    """
    (table,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
    sections = [
        _Section(*fields)
        for fields in struct.iter_unpack("<4xI16xQQII16x", code[table : table + 64 * count])
    ]

    def rows(type: int, layout: str) -> list[tuple[_Section, tuple[int, ...]]]:
        parts = ((s, code[s.start : s.start + s.size]) for s in sections if s.type == type)
        return [(s, row) for s, part in parts for row in struct.iter_unpack(layout, part)]

    symbols = rows(_SYMBOLS, "<IBxHQ8x")
    image = bytearray(code) + bytes(-len(code) % _LINK_BYTES)
    links = len(image)  # After the file is room for a far jump to each symbol.
    image += bytes(_LINK_BYTES * len(symbols))
    base = _writable(len(image))

    def address_of(symbol: int) -> int:
        section, (name, _, home, value) = symbols[symbol]
        if home:
            return base + sections[home].start + value
        name += sections[section.link].start
        return _library_function(code[name : code.index(0, name)].decode())

    for section, (offset, type, symbol, addend) in rows(_RELOCATIONS, "<QIIq"):
        place, address = sections[section.target].start + offset, address_of(symbol) + addend
        if type == _X86_ADDRESS:
            struct.pack_into("<Q", image, place, address)
            continue
        if type in _ARM_JUMPS:
            link = links + _LINK_BYTES * symbol
            struct.pack_into("<8sQ", image, link, _ARM_FAR_JUMP, address)
            bits = (link - place) // 4
        else:
            bits = (address >> _ARM_QUARTERS[type] & 0xFFFF) << 5
        struct.pack_into("<I", image, place, struct.unpack_from("<I", code, place)[0] | bits)
    ctypes.memmove(base, bytes(image), len(image))
    _make_executable(base, len(image))
    return address_of([row[1] for _, row in symbols].index(_FUNCTION))


def check_executable_memory() -> None:
    page = _writable(1)
    try:
        _make_executable(page, 1)
    finally:
        _process().munmap(page, 1)


def _writable(size: int) -> int:
    """Not Python's `mmap`, which would unmap the code at exit, under threads that still run it."""
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    if (address := int(_process().mmap(None, size, access, kind, -1, 0))) == -1:
        raise MemoryError
    return address


def _make_executable(address: int, size: int) -> None:
    """On Arm, Linux also brings the instruction cache up to date for such fresh pages."""
    if _process().mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise PermissionError


def _library_function(name: str) -> int:
    if not hasattr(_process(), name):
        raise LookupError(name)
    return ctypes.cast(getattr(_process(), name), ctypes.c_void_p).value or 0
