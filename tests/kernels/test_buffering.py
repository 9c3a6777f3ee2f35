"""Kernels that work in local memory. On the CPU target one work-item does all that a GPU's block does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyhipdnn import Problem
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.handwritten import Handwritten

pytestmark = pytest.mark.long  # each case compiles a kernel of its own


def buffered(problem, device):
    return [c for c in Handwritten().candidates(problem, device) if c.name.endswith("-buffered")]


def check(problem, devices, data="ordinary"):
    (candidate,) = buffered(problem, devices[1])
    assert candidate.kernels[0].buffering
    result = Case(problem, devices[0], data=data, effort=THOROUGH).check(candidate)
    assert result.ok, result.message
    return candidate.name


@pytest.mark.parametrize(
    ("line", "is_backward"),
    [
        ("max_pool x=f16:{} window=3 stride=2 padding=2:0,1:1 return_indices=true", False),
        ("avg_pool x=f16:{} window=2,3 stride=3,1 padding=1,1", False),
        ("avg_pool x=f32:{} window=3 stride=1 padding=1", True),
        ("max_pool x=bf16:{} window=2 stride=3,2", True),
    ],
)
@settings(max_examples=20)
@given(planes=st.integers(1, 9), height=st.integers(3, 200), half=st.integers(1, 60))
def test_blocks_of_whole_planes_or_sections(line, is_backward, planes, height, half, cpu_with_a_gpus_tiles):
    problem = Problem.parse(line.format(f"1x{planes}x{height}x{2 * half + 1}"))
    check(problem.gradients()["x"] if is_backward else problem, cpu_with_a_gpus_tiles)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("lrn x=f16:3x70x5x5 size=5 alpha=3 mode=within", "squares-5x5w1-exact"),
        ("lrn x=f16:3x22x12x13 size=4 alpha=3 mode=within return_scale=true", "squares-12x2w1-exact"),
        ("lrn x=f32:3x22x13x13 size=3 alpha=3 mode=within", "squares-13x1-exact"),
        ("max_pool x=f16:2x3x61x63:last window=3 stride=1 padding=1", "pixels-4x4x1"),
        ("avg_pool_backward dy=f16:1x67x2x31:last x_shape=1,67,5,63 window=3 stride=2", "pixels-1x4x1"),
        ("adaptive_avg_pool_backward dy=f16:2x37x1x1 x_shape=2,37,23,29 out=f16:2x37x23x29:last", "whole-8x1"),
    ],
)
def test_variant(text, name, cpu_with_a_gpus_tiles):
    assert check(Problem.parse(text), cpu_with_a_gpus_tiles, "extreme") == f"{name}-buffered"


@pytest.mark.parametrize("x", ["f16:1x2x9x13@8", "f16:1x1x9x9001", "f16:4096x1024x33x33"])
def test_it_is_not_offered_for_unaligned_arrays_long_rows_or_long_indices(x):
    def offered(tensor):
        return buffered(Problem.parse(f"max_pool x={tensor} window=3 stride=1"), AbsentGPU("gfx942"))

    assert offered("f16:1x2x9x13")
    assert not offered(x)
