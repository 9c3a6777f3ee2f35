"""Links one AMD kernel. LLVM emits a relocatable object, but HIP loads only shared objects.

A kernel is its code, a descriptor of 64 bytes that points to the code, and a note that lists its arguments.
An object with anything more in it is refused.
"""

import struct
from typing import NamedTuple

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")

# The names are those of the ELF specification.
_ET_DYN = 3
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_STRTAB, _SHT_RELA = 1, 2, 3, 4
_SHT_HASH, _SHT_DYNAMIC, _SHT_NOTE, _SHT_DYNSYM = 5, 6, 7, 11
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_PHDR = 1, 2, 4, 6
_PF_X, _PF_W, _PF_R = 1, 2, 4
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 0, 4, 5, 6, 10, 11
_R_AMDGPU_REL64 = 5

_PAGE = 4096
_DESCRIPTOR_BYTES = 64
_CODE_OFFSET_AT = 16
"""Where the descriptor holds the distance from itself to the code."""
_SEGMENTS = 6


class _Kind(NamedTuple):
    type: int
    flags: int
    alignment: int
    entry_bytes: int = 0
    link: str = ""
    starts_page: bool = False


_SECTIONS = {
    ".note": _Kind(_SHT_NOTE, _SHF_ALLOC, 4),
    ".dynsym": _Kind(_SHT_DYNSYM, _SHF_ALLOC, 8, _SYMBOL.size, ".dynstr"),
    ".hash": _Kind(_SHT_HASH, _SHF_ALLOC, 4, 4, ".dynsym"),
    ".dynstr": _Kind(_SHT_STRTAB, _SHF_ALLOC, 1),
    ".rodata": _Kind(_SHT_PROGBITS, _SHF_ALLOC, 64),
    ".text": _Kind(_SHT_PROGBITS, _SHF_ALLOC | _SHF_EXECINSTR, 256, starts_page=True),
    ".dynamic": _Kind(_SHT_DYNAMIC, _SHF_ALLOC | _SHF_WRITE, 8, 16, ".dynstr", starts_page=True),
    # ROCm's loader looks for the kernel in this table, not in the dynamic one.
    ".symtab": _Kind(_SHT_SYMTAB, 0, 8, _SYMBOL.size, ".strtab"),
    ".shstrtab": _Kind(_SHT_STRTAB, 0, 1),
    ".strtab": _Kind(_SHT_STRTAB, 0, 1),
}
"""Those of the result, in the order of `ld.lld`. A section that is loaded has its offset in the file as its address."""
_NUMBERS = {"": 0} | {name: number for number, name in enumerate(_SECTIONS, 1)}


class _Symbol(NamedTuple):
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


def link(relocatable: bytes, symbol: str) -> bytes:
    """The shared object for the kernel `symbol`. Raises ValueError if the object holds more than that kernel."""
    given = _read_sections(relocatable)
    symbols = {_text_at(given[".strtab"], s.name): s for s in map(_Symbol._make, _SYMBOL.iter_unpack(given[".symtab"]))}
    homes = {symbol: ".text", f"{symbol}.kd": ".rodata"}
    strings = _string_table(list(homes))

    def contents(at: dict[str, int]) -> dict[str, bytes]:
        table = bytes(_SYMBOL.size)
        for name, home in homes.items():
            moved = symbols[name]._replace(name=_offset_of(name, strings), section=_NUMBERS[home], value=at[home])
            table += _SYMBOL.pack(*moved)
        descriptor = bytearray(given[".rodata"])
        struct.pack_into("<q", descriptor, _CODE_OFFSET_AT, at[".text"] - at[".rodata"])
        dynamic = {
            _DT_SYMTAB: at[".dynsym"],
            _DT_SYMENT: _SYMBOL.size,
            _DT_STRTAB: at[".dynstr"],
            _DT_STRSZ: len(strings),
            _DT_HASH: at[".hash"],
            _DT_NULL: 0,
        }
        return {
            ".note": given[".note"],
            ".dynsym": table,
            ".hash": struct.pack("<6I", 1, 3, 2, 0, 0, 1),  # one bucket, whose chain leads through both symbols
            ".dynstr": strings,
            ".rodata": bytes(descriptor),
            ".text": given[".text"],
            ".dynamic": b"".join(struct.pack("<qQ", *entry) for entry in dynamic.items()),
            ".symtab": table,
            ".shstrtab": _string_table(list(_SECTIONS)),
            ".strtab": strings,
        }

    # No section's size depends on an address, so a first draft with none gives the layout.
    offsets = _lay_out(contents(dict.fromkeys(_SECTIONS, 0)))
    return _write(relocatable, contents(offsets), offsets)


def _read_sections(relocatable: bytes) -> dict[str, bytes]:
    *_, table, _, _, _, _, _, count, names_at = _FILE_HEADER.unpack_from(relocatable)
    headers = list(_SECTION_HEADER.iter_unpack(relocatable[table : table + count * _SECTION_HEADER.size]))
    stored = [relocatable[offset : offset + size] for _, _, _, _, offset, size, *_ in headers]
    sections = {}
    for (name_at, kind, flags, *_), content in zip(headers, stored, strict=True):
        name = _text_at(stored[names_at], name_at)
        if content and (flags & _SHF_ALLOC or kind == _SHT_RELA) and name not in (*_SECTIONS, ".rela.rodata"):
            raise ValueError(f"the kernel has a section {name}, from a call or from data in memory")
        sections[name] = content
    relocations = [(place, kind) for place, kind, _, _ in _RELOCATION.iter_unpack(sections.get(".rela.rodata", b""))]
    if len(sections.get(".rodata", b"")) != _DESCRIPTOR_BYTES or relocations != [(_CODE_OFFSET_AT, _R_AMDGPU_REL64)]:
        raise ValueError("the object must hold exactly one kernel, and no constants in memory")
    return sections


def _lay_out(contents: dict[str, bytes]) -> dict[str, int]:
    offsets, end = {}, _FILE_HEADER.size + _SEGMENTS * _PROGRAM_HEADER.size
    for name, kind in _SECTIONS.items():
        offsets[name] = _rounded_up(end, _PAGE if kind.starts_page else kind.alignment)
        end = offsets[name] + len(contents[name])
    return offsets


def _write(relocatable: bytes, contents: dict[str, bytes], offsets: dict[str, int]) -> bytes:
    def segment(kind: int, rights: int, start: int, size: int, alignment: int) -> bytes:
        return _PROGRAM_HEADER.pack(kind, rights, start, start, start, size, size, alignment)

    def extent(name: str) -> tuple[int, int]:
        return offsets[name], len(contents[name])

    image = bytearray(_FILE_HEADER.size)
    image += segment(_PT_PHDR, _PF_R, _FILE_HEADER.size, _SEGMENTS * _PROGRAM_HEADER.size, 8)
    image += segment(_PT_LOAD, _PF_R, 0, sum(extent(".rodata")), _PAGE)
    image += segment(_PT_LOAD, _PF_R | _PF_X, *extent(".text"), _PAGE)
    image += segment(_PT_LOAD, _PF_R | _PF_W, *extent(".dynamic"), _PAGE)
    image += segment(_PT_DYNAMIC, _PF_R | _PF_W, *extent(".dynamic"), 8)
    image += segment(_PT_NOTE, _PF_R, *extent(".note"), 4)
    for name in _SECTIONS:
        image = image.ljust(offsets[name], b"\0") + contents[name]

    # The section headers come last: HIP is given no size, and takes their end for the file's.
    headers_at = _rounded_up(len(image), 8)
    image = image.ljust(headers_at + _SECTION_HEADER.size, b"\0")
    for name, kind in _SECTIONS.items():
        address, first_global = offsets[name] if kind.flags else 0, int(kind.type in (_SHT_SYMTAB, _SHT_DYNSYM))
        image += _SECTION_HEADER.pack(
            *(_offset_of(name, contents[".shstrtab"]), kind.type, kind.flags, address, *extent(name)),
            *(_NUMBERS[kind.link], first_global, kind.alignment, kind.entry_bytes),
        )
    identity, _, machine, version, _, _, _, flags, *_ = _FILE_HEADER.unpack_from(relocatable)
    _FILE_HEADER.pack_into(
        *(image, 0, identity, _ET_DYN, machine, version, 0, _FILE_HEADER.size, headers_at, flags, _FILE_HEADER.size),
        *(_PROGRAM_HEADER.size, _SEGMENTS, _SECTION_HEADER.size, len(_NUMBERS), _NUMBERS[".shstrtab"]),
    )
    return bytes(image)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _string_table(names: list[str]) -> bytes:
    return "\0".join(["", *names, ""]).encode()


def _offset_of(name: str, table: bytes) -> int:
    return table.index(_string_table([name])) + 1


def _text_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()
