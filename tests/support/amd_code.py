"""Reads AMD code objects without AMD's tools, and holds them to what the launcher and the speed need."""

import collections
import struct

import msgspec

from pyhipdnn._core.tensor import ITEMSIZES
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn.kernels.lang.launch import MAX_BLOCK
from pyhipdnn.kernels.lang.tiles import Course, Group, Tile

_NOTE_HEADER = struct.pack("<I", 32) + b"AMDGPU\0\0"  # the type NT_AMDGPU_METADATA, and the owner
_MEMORY_FORMAT = 0b110111
# From AMD's instruction-set manuals: where an instruction says that its memory is global, and its opcodes.
_CDNA = {"segment_bit": 14, 23: "load", 31: "store"}
_RDNA3 = {"segment_bit": 16, 23: "load", 29: "store"}
_GLOBAL = 2
_WAIT, _LOADS_LEFT = 0xBF8C, 0xC00F


def metadata(image):
    """What the code object tells the runtime about its only kernel: `.args`, `.vgpr_count` and so on."""
    at = image.index(_NOTE_HEADER)
    (size,) = struct.unpack_from("<I", image, at - 4)
    (kernel,) = msgspec.msgpack.decode(image[at + len(_NOTE_HEADER) :][:size])["amdhsa.kernels"]
    return kernel


def sections(image):
    """The address and the content of each, by name."""
    (table,), (count, names_at) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 60)
    headers = [struct.unpack_from("<I12xQQQ", image, table + 64 * number) for number in range(count)]
    names = image[headers[names_at][2] :]
    return {
        names[name : names.index(0, name)].decode(): (address, image[start : start + size])
        for name, address, start, size in headers
    }


def wide_accesses(image, arch):
    """How many instructions load and store 16 bytes of global memory. For CDNA and RDNA 3."""
    encoding = _CDNA if arch.startswith("gfx9") else _RDNA3
    return collections.Counter(
        encoding[word >> 18 & 127]
        for (word,) in struct.iter_unpack("<I", sections(image)[".text"][1])
        if word >> 26 == _MEMORY_FORMAT and word >> encoding["segment_bit"] & 3 == _GLOBAL
        if word >> 18 & 127 in encoding
    )


def waits_for_every_load(image):
    """How many instructions wait until no load is in flight: `s_waitcnt vmcnt(0)`, for CDNA."""
    words = struct.iter_unpack("<I", sections(image)[".text"][1])
    return sum(word >> 16 == _WAIT and not word & _LOADS_LEFT for (word,) in words)


def check_launchable(launch, code, arch):
    described = metadata(code.binary)
    assert described[".name"] == code.symbol
    assert described[".wavefront_size"] == AbsentGPU(arch).traits.wave
    assert launch.block <= described[".max_flat_workgroup_size"] == MAX_BLOCK
    codes = "qqq" + "Q" * len(launch.pointers) + launch.flat_scalars()[0]
    ends = [struct.calcsize(codes[: index + 1]) for index in range(len(codes))]
    expected = [(end - struct.calcsize(kind), struct.calcsize(kind)) for kind, end in zip(codes, ends, strict=True)]
    assert [(a[".offset"], a[".size"]) for a in described[".args"]] == expected, launch.kernel


def scratch_bytes(code):
    described = metadata(code.binary)
    assert not described[".uses_dynamic_stack"]
    return described[".private_segment_fixed_size"]


def tiles_of(launch):
    options = (option.tile if isinstance(option, Course) else option for option in launch.options)
    return [option for option in options if isinstance(option, Tile)]


def check_wide_accesses(compiled, arch, dtype):
    """Every variant whose tiles allow it moves 16 bytes at a time. Returns the modules that have such a variant."""
    seen = set()
    for launch, code in compiled:
        if launch.kernel.buffering:
            assert wide_accesses(code.binary, arch), launch.kernel
        chunks = [tile.chunk for tile in tiles_of(launch)]
        if chunks and min(chunks) * ITEMSIZES[dtype] >= 16:
            narrows = ITEMSIZES[launch.pointers[-1].dtype] < ITEMSIZES[dtype]  # as a conversion to 16 bits does
            reduces = any(isinstance(option, Group | Course) for option in launch.options)  # it stores little
            spreads = launch.factory.endswith(("whole_planes_backward", "unfold_rows"))  # few or unaligned loads
            wanted = {"load"} if narrows or reduces else {"store"} if spreads else {"load", "store"}
            assert wanted <= wide_accesses(code.binary, arch).keys(), launch.kernel
            seen.add(launch.factory.partition(".")[0])
    return seen
