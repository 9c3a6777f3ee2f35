"""The estimate of MIOpen's times, and the script that fits it. These tests need no ROCm."""

import bz2
import importlib.util
import itertools
from pathlib import Path

import pytest

from pyhipdnn._core.problem import Problem
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._ops.conv import estimates, miopen_times

pytest.importorskip("scipy")
_spec = importlib.util.spec_from_file_location("miopen_fit", Path(__file__).parents[2] / "bench/miopen_fit.py")
script = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(script)

MI300X = script.device_of(script.GPUS["gfx942130"])
LAYERS = [
    "256-14-14-3x3-256-14-14-32-1x1-1x1-1x1-0-NCHW-FP16-{}",
    "256-14-14-3x3-256-14-14-32-1x1-1x1-1x1-0-NCHW-FP32-{}_g32",
    "144-56-56-3x3-144-56-56-64-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-{}_g144",
    "64-8-28-28-3x3x3-64-8-28-28-4-1x1x1-1x1x1-1x1x1-0-NCDHW-BF16-{}",
    "64-8-28-28-1x1x1-64-8-28-28-4-0x0x0-1x1x1-1x1x1-0-NCDHW-FP32-{}",
]


@pytest.mark.parametrize(
    ("milliseconds", "expected_seconds", "are_measured"),
    [
        ([0.0818, 12.72, 29.12], 1e-4, True),
        ([0.9], 1e-5, True),
        ([41.3, 77.1], 0.03, True),
        ([10, 20, 30], 0.01, False),
        ([14.29, 500, 1000], 0.01, False),
        ([14.29, 31.7], 1e-4, False),
        ([], 1e-4, False),
    ],
)
def test_measurements_are_told_from_guesses(milliseconds, expected_seconds, are_measured):
    assert miopen_times.are_measured(milliseconds, expected_seconds) == are_measured


@pytest.mark.parametrize("arch", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201", "gfx1300"])
def test_every_architecture_has_an_estimate_above_its_memory_time_and_below_a_second(arch):
    traits = AbsentGPU(arch).traits
    for key, direction in itertools.product(LAYERS, "FBW"):
        geometry = script.parse_key(key.format(direction))
        assert estimates.operand_bytes(geometry) / traits.bandwidth < miopen_times.best_seconds(geometry, traits) < 1


def test_our_depthwise_kernel_is_far_ahead_of_miopen_on_an_mi300x():
    problem = Problem.parse("conv x=f16:64x144x56x56 w=f16:144x1x3x3 padding=1 groups=144")
    ours = min(candidate.estimate for candidate in Handwritten().candidates(problem, MI300X))
    assert miopen_times.best_seconds(script.parse_key(LAYERS[2].format("F")), MI300X.traits) > 3 * ours


def test_a_gradients_key_starts_with_the_response():
    geometry = script.parse_key("32-112-112-3x3-4-224-224-16-1x1-2x2-1x1-0-NCHW-FP32-W_g2")
    shapes = [packed.shape for packed in (geometry.image, geometry.filters, geometry.response)]
    assert shapes == [(16, 4, 224, 224), (32, 2, 3, 3), (16, 32, 112, 112)]


def test_the_fit_recovers_known_rates_and_never_sees_the_layers_that_judge_it(tmp_path, capsys):
    """The held-out layers take three times as long as the others."""
    table, lines = {("dense", "forward"): miopen_times.Rates(12, 3, 2, 7, 0.5)}, []
    for channels, size, batch, taps in itertools.product(range(32, 700, 48), (7, 56), (1, 64), (1, 3)):
        plane, padding = f"{size}-{size}", f"{taps // 2}x{taps // 2}"
        key = f"{channels}-{plane}-{taps}x{taps}-96-{plane}-{batch}-{padding}-1x1-1x1-0-NCHW-FP32-F"
        geometry = script.parse_key(key)
        time = miopen_times.best_seconds(geometry, MI300X.traits, table) * (
            3e3 if script.is_held_out(geometry) else 1e3
        )
        lines.append(f"{key}=Slow<3,2>:{5 * time},0,miopenAlgo;Fast:{time},64,miopenAlgo\n")
    (path := tmp_path / "gfx942130.HIP.fdb.txt.bz2").write_bytes(bz2.compress("".join(lines).encode()))
    script.main([path])
    printed = capsys.readouterr().out
    assert '("dense", "forward"): Rates(12, 3, 2, 7, 0.5)' in printed
    assert next(line for line in printed.splitlines() if "off by" in line).split()[-2:] == ["3.00", "3.00"]
