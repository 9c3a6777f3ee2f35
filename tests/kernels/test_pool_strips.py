"""Pooling's strips and its tiles that move back. A GPU's variants run on the CPU target here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from operator_checks import laid_out

from pyhipdnn import Problem, reference
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.handwritten import Handwritten

pytestmark = pytest.mark.long  # each case compiles a kernel of its own


@pytest.fixture(scope="module", autouse=True)
def every_array_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyhipdnn._ops.pool.strips._ELEMENTS_WORTH_A_WALK", 0)
        yield


def check(problem, name, devices):
    candidate = Handwritten().candidates(problem, devices[1])[0]
    assert candidate.name == name
    for data in ("ordinary", "extreme"):
        result = Case(problem, devices[0], data=data, effort=THOROUGH).check(candidate)
        assert result.ok, result.message
    return candidate


def gradient(forward):
    return Problem.parse(forward).gradients()["x"]


@pytest.mark.parametrize(
    ("x", "windows", "name"),
    [
        ("f16:2x3x61x24", "window=3 stride=1 padding=1", "squares-1x8-walking"),
        ("bf16:2x3x9x13", "window=3 stride=1 padding=2:0,0:2", "squares-1x7-walking-buffered"),
        ("f16:1x2x75x101", "window=2,3 stride=1", "squares-1x3-walking"),
        ("f16:1x2x9x402", "window=3,2 stride=1", "squares-1x4-walking"),
        ("bf16:1x3x41x53", "window=3 stride=2", "squares-1x4-walking-buffered"),
        ("f16:5x3x14x5", "window=3,1 stride=2 padding=1,0 ceil_mode=true", "squares-1x4-walking-buffered"),
        ("f32:1x2x31x10", "window=2,3 stride=1", "squares-2x4-walking"),
        ("f16:1x33x7x11:last", "window=3,2 stride=1 padding=1", "pixels-1x7x1-walking"),
        ("bf16:1x6x59x11:last", "window=2,3 stride=1 padding=1:0,2:1", "pixels-1x4x2-walking"),
        ("f16:2x3x22x21:last", "window=3 stride=2 padding=0:2,2:2", "pixels-1x4x1-walking"),
        ("f32:2x3x30x9:last", "window=3 stride=1 padding=2", "pixels-2x4x1-walking"),
    ],
)
def test_large_arrays_are_searched_for_maxima_in_strips(x, windows, name, cpu_with_a_gpus_tiles):
    check(gradient(f"max_pool x={x} {windows}"), name, cpu_with_a_gpus_tiles)


@pytest.mark.parametrize(
    ("x", "windows", "name"),
    [
        ("f16:2x2x{}x{}:last", "stride=2 padding=1", "pixels-1x2x2-walking"),
        ("f16:2x2x{}x{}", "stride=1", "squares-1x7-walking-buffered"),
    ],
)
@settings(max_examples=25)
@given(height=st.integers(3, 70), half_width=st.integers(4, 21))
def test_strips_cover_any_plane(x, windows, name, height, half_width, cpu_with_a_gpus_tiles):
    check(
        gradient(f"max_pool x={x.format(height, 2 * half_width + 1)} window=3 {windows}"), name, cpu_with_a_gpus_tiles
    )


@pytest.mark.parametrize(
    ("dtype", "layout", "stride"), [("float16", "first", 1), ("bfloat16", "last", 1), ("bfloat16", "last", 2)]
)
def test_a_strips_keys_break_ties_as_the_definition_does(dtype, layout, stride, cpu_with_a_gpus_tiles):
    (device, chooser), shape, rng = cpu_with_a_gpus_tiles, (2, 6, 60, 11), np.random.default_rng(0)
    infinity = 0x7C00 if dtype == "float16" else 0x7F80
    # Both signs of zero, of the least and greatest numbers, of Inf and of two NaNs. Padding ties with -Inf.
    sizes = rng.choice(
        [0, 1, infinity - 1, infinity, infinity + 1, 0x7FFF], shape, p=[0.3, 0.05, 0.05, 0.5, 0.05, 0.05]
    )
    bits = np.where(rng.random(shape) < 0.85, 0x8000, 0) | sizes
    bits[0, 0] = 0x8000 | infinity
    x = laid_out(bits.astype(np.uint16).view(numpy_dtype(dtype)), layout)
    problem = gradient(f"max_pool x={Tensor(dtype, shape, x.strides)} window=3 stride={stride} padding=1")
    dy, dx = laid_out(rng.integers(1, 20, problem.dy.shape).astype(x.dtype), layout), np.empty_like(x)
    candidate = Handwritten().candidates(problem, chooser)[0]
    assert "walking" in candidate.name
    candidate.prepare()([dy.ctypes.data, x.ctypes.data, 0, dx.ctypes.data], 0, device.stream())
    expected = reference.max_pool_backward(dy, x, 3, stride=stride, padding=1)
    np.testing.assert_array_equal(dx.view(np.uint16), expected.astype(x.dtype).view(np.uint16))


def test_wide_waves_walk_without_local_memory():
    problem = gradient("max_pool x=f16:2x3x55x55 window=3 stride=1 padding=1")
    names = [Handwritten().candidates(problem, AbsentGPU(arch))[0].name for arch in ("gfx942", "gfx1100")]
    assert names == ["squares-1x3-walking", "squares-1x7-walking-buffered"]


@pytest.mark.parametrize(
    ("x", "windows", "inside"),
    [("7x9", "window=3", [2, 4]), ("9x3", "window=2,3 padding=1,2", [2, 0]), ("3x4", "window=3", [2, 4])],
)
def test_the_last_tile_moves_back_if_it_has_room(x, windows, inside, cpu_with_a_gpus_tiles):
    problem = gradient(f"max_pool x=f16:2x3x{x}:last {windows} stride=1 return_indices=true")
    image = check(problem, "pixels-2x4x1", cpu_with_a_gpus_tiles).kernels[0].options[0]
    assert [axis.inside for axis in image.axes[:2]] == inside


@settings(max_examples=15)
@given(planes=st.integers(1, 300), pixels=st.integers(2, 49))
def test_small_planes_are_searched_and_written_in_one_launch(planes, pixels, cpu_with_a_gpus_tiles):
    check(gradient(f"adaptive_max_pool x=f16:1x{planes}x{pixels} size=1"), "whole-1x1-buffered", cpu_with_a_gpus_tiles)
