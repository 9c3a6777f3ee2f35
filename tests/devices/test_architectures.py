"""A GPU's traits against the makers' data sheets."""

import pytest

from pyhipdnn._devices.architectures import AbsentGPU, gpu_traits, parse_arch


@pytest.mark.parametrize(
    ("arch", "reported", "terabytes", "teraflops", "cache_megabytes"),
    [
        pytest.param("gfx942", (304, 64, 2100, 1300, 8192, 4), 5.3, 81.7, 256, id="MI300X"),
        pytest.param("gfx90a", (104, 64, 1700, 1600, 4096, 8), 1.6, 22.6, 8, id="MI210"),
        pytest.param("gfx1100", (48, 32, 2500, 1250, 384, 6), 0.96, 30.7, 96, id="RX7900XTX"),
        pytest.param("gfx1151", (20, 32, 2900, 1000, 256, 2), 0.256, 14.85, 32, id="Strix Halo"),
        pytest.param("sm_90", (132, 32, 1980, 2619, 5120, 50), 3.35, 66.9, 50, id="H100"),
    ],
)
def test_traits_follow_from_what_the_driver_reports(arch, reported, terabytes, teraflops, cache_megabytes):
    """Flops are without packed or dual-issue instructions, and count a multiply-add twice."""
    units, wave, megahertz, memory_megahertz, bus_bits, l2_megabytes = reported
    properties = {
        "name": b"",
        "integrated": arch == "gfx1151",
        "multiProcessorCount": units,
        "warpSize": wave,
        "clockRate": megahertz * 1000,
        "memoryClockRate": memory_megahertz * 1000,
        "memoryBusWidth": bus_bits,
        "l2CacheSize": l2_megabytes << 20,
        "maxThreadsPerBlock": 1024,
        "maxGridSize": (2**31 - 1, 65535, 65535),
    }
    traits = gpu_traits(*parse_arch(arch), properties)
    assert 0.75 < traits.bandwidth / (terabytes * 1e12) < 0.92
    assert 2 * traits.instruction_rate == pytest.approx(teraflops * 1e12, rel=0.01)
    assert traits.cache_bytes == cache_megabytes << 20
    assert traits.max_items + traits.max_block < 2**32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gfx90a:sramecc+:xnack-", ("hip", "gfx90a", 64)),
        (" GFX1201", ("hip", "gfx1201", 32)),
        ("sm_120", ("cuda", "sm_120", 32)),
    ],
)
def test_an_absent_card_is_known_by_its_architecture(text, expected):
    traits = AbsentGPU(text).traits
    assert (traits.target, traits.arch, traits.wave) == expected
