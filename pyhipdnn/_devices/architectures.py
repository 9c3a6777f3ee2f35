"""A GPU's traits, from what its driver reports or, when it is absent, from its architecture's name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices.base import Device, Traits
from pyhipdnn.kernels.lang.launch import wave_width

_MAX_ITEMS = 2**31
"""HIP refuses a launch of 2^32 work-items, counted in whole blocks."""


class _MemorySystem(NamedTuple):
    transfers_per_clock: int = 2
    infinity_cache_bytes: int = 0


# HIP reports the memory controller's clock, which HBM3 and GDDR6 multiply, and leaves out the last level of cache.
# Each family has the cache of its largest member: too large a figure only costs tuning some memory.
_DISCRETE_AMD_MEMORY = {
    "gfx94": _MemorySystem(4, 256 << 20),
    "gfx95": _MemorySystem(4, 256 << 20),
    "gfx103": _MemorySystem(16, 128 << 20),
    "gfx110": _MemorySystem(16, 96 << 20),
    "gfx120": _MemorySystem(16, 64 << 20),
}
_STRIX_HALO, _STRIX_HALO_MEMORY = "gfx1151", _MemorySystem(8, 32 << 20)
"""Unlike other integrated GPUs it always has LPDDR5X, and an Infinity Cache."""


def parse_arch(text: str) -> tuple[str, str]:
    """The target and the architecture, without features such as `:xnack-`: our code runs with or without them."""
    name = text.strip().lower()
    if found := re.fullmatch(r"(gfx[0-9]{2,3}[0-9a-f])(:(sramecc|xnack)[+-])*", name):
        return "hip", found[1]
    if re.fullmatch(r"sm_[1-9][0-9]{1,2}", name):
        return "cuda", name
    raise ValueError(f"{text!r} is not an architecture such as gfx942 or sm_90; `pyhipdnn doctor` shows a GPU's")


def _memory(arch: str, properties: Mapping[str, Any]) -> _MemorySystem:
    if arch == _STRIX_HALO:
        return _STRIX_HALO_MEMORY
    is_rdna_apu = properties["integrated"] and properties["warpSize"] == 32
    return _MemorySystem() if is_rdna_apu else _DISCRETE_AMD_MEMORY.get(arch[:-1], _MemorySystem())


def gpu_traits(target: str, arch: str, properties: Mapping[str, Any]) -> Traits:
    """`properties` are named as in CuPy's `getDeviceProperties`."""
    memory = _memory(arch, properties)
    peak_bandwidth = memory.transfers_per_clock * properties["memoryClockRate"] * 1e3 * properties["memoryBusWidth"] / 8
    units, wave = properties["multiProcessorCount"], properties["warpSize"]
    lanes = 64 if wave == 64 else 128  # on RDNA, HIP counts pairs of compute units
    return Traits(
        target=target,
        arch=arch,
        name=properties["name"].decode() or arch,
        units=units,
        wave=wave,
        max_block=properties["maxThreadsPerBlock"],
        max_items=min(_MAX_ITEMS, properties["maxGridSize"][0] * wave),
        vector_bytes=16,
        cache_bytes=max(properties["l2CacheSize"], memory.infinity_cache_bytes),
        # The share of the peak that a copy reaches. Virtual machines may report no clocks.
        bandwidth=(0.79 if target == "hip" else 0.88) * peak_bandwidth or 1e12,
        instruction_rate=units * lanes * properties["clockRate"] * 1e3 or 1e13,
        launch_seconds=1.5e-6,
    )


class AbsentGPU(Device):
    """A typical GPU of an architecture. Engines can say which kernels they would use on it, and nothing more."""

    kind = "gpu"
    is_present = False

    def __init__(self, arch: str) -> None:
        target, arch = parse_arch(arch)
        properties = {
            "name": b"",
            "integrated": False,
            "multiProcessorCount": 100,
            "warpSize": wave_width(arch),
            "maxThreadsPerBlock": 1024,
            "maxGridSize": (2**31 - 1,),
            "l2CacheSize": 8 << 20,
            **dict.fromkeys(("clockRate", "memoryClockRate", "memoryBusWidth"), 0),
        }
        super().__init__(gpu_traits(target, arch, properties))

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise Unavailable(f"no {self.traits.arch} GPU is present")

    load_code = load = selected = stream = synchronize = time = _refuse
    free_bytes = allocate = view = address = upload = download = _refuse
