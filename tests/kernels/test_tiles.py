"""The tiled kernels. The GPU's tiles run on the CPU target here, so their index arithmetic is checked without a GPU."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyhipdnn import Problem
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._core.problem import every_part
from pyhipdnn._devices.host import CPU
from pyhipdnn._engines.chain import padded
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._ops.lrn import tiles as lrn_tiles
from pyhipdnn.kernels.lang import launch

pytestmark = pytest.mark.long  # each case compiles a kernel of its own

PARAMETERS = "mean=f32:{0} var=f32:{0} weight=f32:{0} bias=f32:{0} activation=relu"
DEPTHWISE = "bias=f32:8 groups=8 padding=1:1,1:0"
AFTER_A_SUM = "mean=f32:3 inv_std=f32:3 residual=f16:5x3x32 activation=relu"
VARIANTS = {
    "activation x=f16:2503 activation=relu": "dense-2x8",
    "activation x=f16:1203@2 activation=relu": "dense-8x1",
    "activation x=f32:2x12x7x3 activation=identity out=f32:2x12x7x3:last": "transpose-4x1",
    "activation x=f16:2x16x5x8:last activation=identity out=f16:2x16x5x8": "transpose-8x8",
    "activation x=f16:2x9x5x7 activation=identity out=f16:2x9x5x7:last": "transpose-1x1",
    "activation x=f16:2x3x5x7 activation=identity out=f16:2x3x5x7:last": "narrow-3x1",
    "activation x=f16:2x5x5x7:last activation=identity out=f16:2x5x5x7": "narrow-5x1",
    "activation x=f16:2x3x5x8 activation=identity out=f16:2x3x5x8:last": "narrow-3x2",
    "activation x=f32:3x2x7x6:last activation=identity out=f32:3x2x7x6": "narrow-2x2",
    f"batchnorm x=f32:5x3x4x102 {PARAMETERS.format(3)}": "dense-2x4-one",
    f"batchnorm x=f16:21x5x7x7 {PARAMETERS.format(5)} residual=f16:21x5x7x7": "dense-2x8-two",
    f"batchnorm x=f16:5x24x7x9:last {PARAMETERS.format(24)}": "dense-4x4-consecutive",
    f"batchnorm x=f32:9x3x11x13:last {PARAMETERS.format(3)}": "dense-2x4-any",
    "lrn x=f16:2x19x3x6 size=4 alpha=3 return_scale=true": "planes-16x2",
    "lrn x=f32:2x11x13x11 size=5 alpha=3": "planes-8x4s",
    "lrn x=f32:2x3x13x11 size=4 alpha=3": "planes-3x4s",
    "lrn x=f16:2x24x3x5:last size=7 alpha=3": "lines-2x8",
    "lrn x=f32:2x7x9x11:last size=5 alpha=3": "lines-4sx3w1",
    "lrn x=f16:3x3x9x5:last size=5 alpha=3 return_scale=true": "lines-8x3",
    "lrn x=f16:2x3x7x16 size=5 alpha=3 mode=within": "squares-2x8",
    "lrn x=f32:2x3x9x7 size=4 alpha=3 mode=within": "squares-4x2w1",
    "lrn x=f32:2x6x5x7:last size=3 alpha=3 mode=within": "pixels-4x4x2",
    "lrn x=f16:2x3x41x37 size=5 alpha=3 mode=within": "flat-1x16",
    "lrn x=f16:2x5x2x11 size=5 alpha=3 mode=within": "flat-1x8",
    "lrn x=f16:1x3x32x7 size=5 alpha=3 mode=within": "flat-1x4",
    "lrn x=f32:2x3x21x19 size=2 alpha=3 beta=0.6 mode=within return_scale=true": "flat-1x4",
    "lrn x=f32:2x3x19x17 size=4 alpha=3 mode=within return_scale=true": "squares-4x3w1-walking",
    "lrn x=f16:1x32x37x11:last size=5 alpha=3 mode=within": "pixels-4x3x2-walking",
    "lrn x=f32:2x3x29x9:last size=9 alpha=3 mode=within": "pixels-3x4x1-walking",
    "lrn x=f16:2x3x6x6:last size=4 alpha=3 mode=within": "pixels-6x6x1-exact",
    "lrn x=f16:2x4x11x13:last size=5 alpha=3 mode=within return_scale=true": "pixels-1x13x2-exact-walking",
    "lrn_backward dy=f32:2x12x3x5:last x=f32:2x12x3x5:last size=6 alpha=3": "lines-1x8w4",
    "lrn_backward dy=f32:2x3x9x5:last x=f32:2x3x9x5:last size=4 alpha=3": "lines-4x3",
    "lrn_backward dy=f32:2x11x3x6 x=f32:2x11x3x6 scale=f32:2x11x3x6 size=4 alpha=3": "planes-8x2",
    f"conv x=f32:2x8x9x24 w=f32:8x1x3x3 {DEPTHWISE} stride=2": "depthwise-first-2x8w4",
    f"conv x=f32:2x8x5x17:last w=f32:8x1x3x3 {DEPTHWISE}": "depthwise-last-7x4-repacked",
    "max_pool x=f16:2x3x9x24 window=3 stride=1 padding=1": "squares-4x8",
    "max_pool x=f16:2x3x19x13 window=3 stride=2 padding=1 ceil_mode=true return_indices=true": "squares-4x1",
    "max_pool x=f16:2x16x7x9:last window=3,2 stride=2,3 padding=2:0,0:1": "pixels-2x1x8",
    "max_pool_backward dy=f16:2x3x7x12 x=f16:2x3x13x24 window=3 stride=2 padding=1": "squares-4x4",
    "max_pool_backward dy=f16:2x3x9x24 x=f16:2x3x9x24 window=3 stride=1 padding=2:0,0:2": "squares-4x8",
    "max_pool_backward dy=f16:1x32x5x7:last x=f16:1x32x13x13:last window=2,3 stride=3,2 padding=1": "pixels-2x2x4",
    "max_pool_backward dy=f32:2x6x4x4:last x=f32:2x6x8x9:last indices=i64:2x6x4x4:last window=2": "pixels-1x1x2",
    "adaptive_max_pool x=f16:3x5x7x7 size=1 return_indices=true": "whole-7x8-of1",
    "adaptive_max_pool x=f16:3x5x9x7 size=1 return_indices=true": "whole-4x8-of2",
    "adaptive_max_pool x=f16:3x33x35x31:last size=1 return_indices=true": "whole-12x4-of1-parts",
    "adaptive_avg_pool x=f16:3x3x35x31:last size=1": "whole-8x8-of32-parts",
    "adaptive_avg_pool x=f32:2x17x47x45:last size=1": "whole-12x4-of1-parts",
    "adaptive_max_pool x=f16:1x2x183x181 size=1 return_indices=true": "whole-4x8-of128-parts",
    "adaptive_max_pool x=f32:1x3x97x91:last size=1 return_indices=true": "whole-8x4-of32-parts",
    "adaptive_max_pool x=f32:1x3x97x91:last@4 size=1 return_indices=true": "whole-8x1-of64-parts",
    "adaptive_max_pool_backward dy=f16:3x5x1x1 x=f16:3x5x3x3 indices=i64:3x5x1x1": "whole-1x8",
    "avg_pool x=f32:2x6x7x9:last window=3 stride=1 padding=1 count_include_pad=false": "pixels-4x2x2",
    "avg_pool_backward dy=f16:2x3x5x9 x_shape=2,3,9,16 window=3 stride=2 padding=1 ceil_mode=true": "squares-2x2",
    "adaptive_avg_pool x=f16:2x24x9x11:last size=1": "whole-8x8-of16",
    "adaptive_avg_pool x=f32:1x2x183x181 size=1": "whole-4x4-of128-parts",
    "adaptive_avg_pool_backward dy=f16:2x16x1x1 x_shape=2,16,3,3 out=f16:2x16x3x3:last": "whole-4x8",
    "batchnorm_training x=f16:2x3x33x35 weight=f32:3 residual=f16:2x3x33x35": "runs-16x1-of32-parts",
    "batchnorm_backward dy=f16:40x3x9x11:last x=f16:40x3x9x11:last mean=f32:3 inv_std=f32:3": "columns-4x4-of16-parts",
    "group_norm x=f16:2x12x41x39:last groups=3 bias=f16:12": "columns-8x4-of64-parts",
    "layer_norm_backward dy=f16:7x200 x=f16:7x200 weight=f16:200": "runs-4x8-of8-held",
    "softmax x=f16:2x40008": "runs-4x8-of128-parts",
    "resize_backward dy=f16:1x16x9x5:last x_shape=1,16,4,7": "looping",
    "resize x=f16:2x8x5x6:last size=10,12 out=f16:2x8x10x12:2400,2,240,20": "pixels-8x2x2",
    "resize x=f16:1x3x6x8 size=12,16": "squares-4x8",
    "softmax x=f16:5x1001": "runs-16x1-of64-held",
    "batchnorm_training x=f16:1x3x40x50 running_mean=f16:3 running_var=f32:1x3x1x1": "runs-4x8-of64-held",
    "batchnorm_backward dy=f32:9x12 x=f32:9x12 mean=f32:12 inv_std=f32:12 weight=f32:12": "columns-5x4-of2-held",
    f"batchnorm_backward dy=f16:5x3x32 x=f16:5x3x32 {AFTER_A_SUM}": "columns-4x4-of1-parts",
    "linear x=f16:3x2056 w=f16:5x2056 bias=f32:5 residual=f16:3x5 activation=silu": "dots-8-of256",
    "linear x=f32:2x3x37 w=f32:9x37 out=f32:2x3x9:12,4,24": "dots-1-of32",
    "conv x=f16:2x12x3x1:last w=f16:7x12x1x1 bias=f16:7 activation=relu": "dots-4-of4",
    "reduce x=f16:40x128 axis=0 mode=add out=f32:1x128": "columns-8x4-of2",
}


def check(text, name, devices, data="ordinary"):
    problem, (device, chooser) = Problem.parse(text), devices
    offered = {candidate.name: candidate for candidate in Handwritten().candidates(problem, chooser)}
    result = Case(problem, device, data=data, effort=THOROUGH).check(offered[name])
    assert result.ok, result.message
    return offered[name]


@pytest.mark.parametrize(("text", "name"), VARIANTS.items(), ids=VARIANTS.values())
def test_variant(text, name, cpu_with_a_gpus_tiles):
    assert {kernel.index_dtype for kernel in check(text, name, cpu_with_a_gpus_tiles).kernels} == {"int32"}


@pytest.mark.parametrize(("text", "name"), list(VARIANTS.items())[1::3], ids=list(VARIANTS.values())[1::3])
def test_variant_with_long_indices(text, name, cpu_with_a_gpus_tiles, monkeypatch):
    every_part("handwritten")  # one that is first imported later would keep the changed limit
    monkeypatch.setattr(launch, "SHORT_INDEX_LIMIT", 0)
    assert {kernel.index_dtype for kernel in check(text, name, cpu_with_a_gpus_tiles).kernels} == {"int64"}


@pytest.mark.parametrize(("size", "name"), [(3, "flat-1x8"), (5, "flat-1x8"), (5, "squares-4x3w1-walking")])
@settings(max_examples=40)
@given(planes=st.integers(1, 5), height=st.integers(1, 45), width=st.sampled_from([19, 21, 43]))
def test_no_value_crosses_the_end_of_a_row_or_a_plane(size, name, planes, height, width, cpu_with_a_gpus_tiles):
    for data in ("ordinary", "extreme"):
        check(
            f"lrn x=f16:1x{planes}x{height}x{width} size={size} alpha=3 mode=within", name, cpu_with_a_gpus_tiles, data
        )


@pytest.mark.parametrize(
    ("x", "size", "name"),
    [
        ("bf16:1x32x23x37:last", 5, "pixels-2x7x1-walking"),
        ("f16:3x32x23x37:last", 2, "pixels-2x7x2-walking"),
        ("bf16:2x8x41x53", 4, "squares-2x6w1-walking"),
        ("f16:2x3x45x131", 5, "squares-2x6w1-walking"),
        ("f16:3x3x45x131", 5, "squares-2x5w1-walking"),
        ("f32:1x32x23x37:last", 5, "pixels-2x5x1-walking"),
        ("bf16:2x8x41x56", 5, "squares-2x8-walking"),
    ],
)
def test_the_long_strips_of_large_arrays(x, size, name, cpu_with_a_gpus_tiles, monkeypatch):
    monkeypatch.setattr(lrn_tiles, "_BUSY_ITEMS_PER_UNIT", 1)
    for data in ("ordinary", "extreme"):
        check(f"lrn_backward dy={x} x={x} size={size} alpha=3 mode=within", name, cpu_with_a_gpus_tiles, data)


@pytest.mark.parametrize(("size", "name"), [(3, "squares-2x4w1-walking"), (5, "squares-2x6w1-walking")])
@settings(max_examples=25)
@given(height=st.integers(15, 70), half_width=st.integers(8, 20))
def test_no_half_of_a_word_crosses_the_end_of_a_row(size, name, height, half_width, cpu_with_a_gpus_tiles):
    x = f"f16:2x2x{height}x{2 * half_width + 1}"
    with mock.patch.object(lrn_tiles, "_BUSY_ITEMS_PER_UNIT", 1), mock.patch.object(lrn_tiles, "_SHORT_STRIP", 0):
        for data in ("ordinary", "extreme"):
            check(f"lrn_backward dy={x} x={x} size={size} alpha=3 mode=within", name, cpu_with_a_gpus_tiles, data)


@pytest.mark.parametrize(
    ("x", "options", "rows"),
    [
        ("f16:2x36x5x7", "size=9", 12),
        ("bf16:3x8x3", "size=4 beta=0.6", 8),
        ("f16:2x16x9", "size=11", 8),
        ("f16:1x12x5", "size=1", 12),
        ("f16:4x35x7", "size=9", 12),
        ("bf16:1x50x3", "size=4", 12),
    ],
)
def test_lrn_moves_odd_planes_in_pairs(x, options, rows, cpu_with_a_gpus_tiles, monkeypatch):
    monkeypatch.setattr(lrn_tiles, "_PLANE_WORTH_PAIRS", 0)
    for data in ("ordinary", "extreme"):
        check(f"lrn x={x} alpha=3 {options}", f"planes-{rows}x2-pairs", cpu_with_a_gpus_tiles, data)


def test_a_strip_is_walked_again_where_its_sums_underflow(cpu_with_a_gpus_tiles):
    text = "lrn_backward dy=f32:1x2x9x12 x=f32:1x2x9x12 size=5 alpha=1e6 beta=1 k=1e30 mode=within"
    check(text, "squares-2x4-walking", cpu_with_a_gpus_tiles)


@pytest.mark.parametrize("text", [text for text in VARIANTS if "max_pool" in text])
def test_maxima_among_nan_and_nothing_but_negative_infinity(text, cpu_with_a_gpus_tiles):
    check(text, VARIANTS[text], cpu_with_a_gpus_tiles, "extreme")


@pytest.mark.parametrize(("channels", "name"), [(3, "whole-8x8-of32-parts"), (19, "whole-12x4-of1-parts")])
@settings(max_examples=25)
@given(images=st.integers(1, 5), pixels=st.integers(1024, 20_000))
def test_folded_pixels_stay_in_their_own_image(channels, name, images, pixels, cpu_with_a_gpus_tiles):
    x = f"x=f16:{images}x{channels}x{pixels}:last size=1"
    for text in (f"adaptive_avg_pool {x}", f"adaptive_max_pool {x} return_indices=true"):
        check(text, name, cpu_with_a_gpus_tiles)


@pytest.mark.parametrize("layout", ["first", "last"])
def test_an_index_beyond_its_plane_reaches_no_other_plane(layout, cpu_with_a_gpus_tiles):
    device, chooser = cpu_with_a_gpus_tiles
    indices = np.array([[9, -1, 10, 4], [-2, 2**32 + 1, 8, 0]]).reshape(2, 4, 1, 1)
    x = f"f16:2x4x3x3:{layout}"
    problem = Problem.parse(f"adaptive_max_pool_backward dy=f16:2x4x1x1 x={x} indices=i64:2x4x1x1 out={x}")
    dy, dx = np.ones(8, np.float16), device.place(problem.out, np.nan)
    candidate = Handwritten().candidates(problem, chooser)[0]
    assert candidate.name == {"first": "whole-1x8", "last": "whole-4x4"}[layout]
    candidate.prepare()([dy.ctypes.data, 0, indices.ctypes.data, dx.ctypes.data], 0, device.stream())
    np.testing.assert_array_equal(dx, np.arange(9).reshape(3, 3) == indices)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("group_norm x=f16:3x12x41x39:last groups=3 activation=silu", "columns-8x4-of64-parts"),
        ("softmax x=f32:50x1000", "runs-8x4-of32-held"),
    ],
)
def test_asking_the_cache_for_later_parts_changes_no_result(text, name, cpu_with_a_gpus_tiles, monkeypatch):
    chooser = cpu_with_a_gpus_tiles[1]
    monkeypatch.setattr(chooser, "traits", dataclasses.replace(chooser.traits, cache_bytes=1024, bandwidth=1e9))
    assert check(text, name, cpu_with_a_gpus_tiles).kernels[-1].options[0].look_ahead


def test_the_cpu_takes_long_planes_one_at_a_time():
    cpu = CPU()
    check(
        f"batchnorm x=f16:3x5x9x11 {PARAMETERS.format(5)} residual=f16:3x5x9x11",
        f"planes-{cpu.traits.vector_bytes // 2}",
        (cpu, cpu),
    )


@pytest.mark.parametrize(("x", "name"), [("f16:3x96x3x5:last", "columns-32"), ("bf16:1x48x7x1:last", "columns-16")])
def test_the_cpu_takes_narrow_channels_last_in_columns(x, name):
    cpu, channels = CPU(), x.split("x")[1]
    check(f"batchnorm x={x} {PARAMETERS.format(channels)} residual={x}", name, (cpu, cpu))


@pytest.mark.parametrize("geometry", ["stride=2", "dilation=2"])
def test_the_cpu_takes_two_vectors_of_each_pixel_for_a_small_filter_with_gaps(geometry):
    cpu, text = CPU(), f"conv x=f32:2x40x9x11:last w=f32:40x1x3x3:4,4,480,160 groups=40 padding=1 {geometry}"
    (kernel,) = check(text, f"depthwise-last-4x{cpu.traits.vector_bytes // 2}", (cpu, cpu), "extreme").kernels
    assert kernel.options[1].streams


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplication_is_exact(bits):
    top = 2 ** (bits - 1) - 1
    for value in (1, 2, 3, 7, 49, 3025, 2**20 + 1, 2**30 - 1, top):
        _, multiplier, shift = launch._division_constants(value, bits)
        for index in (0, value - 1, value, top // value * value - 1, top // value * value, top):
            assert ((index * (multiplier % 2**bits) >> bits) + index) >> shift == index // value


@pytest.mark.parametrize(
    "text",
    [
        "lrn x=f32:8x48x27x27:279936,2916,108,4 size=5 alpha=3 out=f32:8x48x27x27:279936,2916,108,4",
        "lrn_backward dy=f32:8x48x27x27:last x=f32:8x48x27x27:279936,2916,108,4 size=5 alpha=3",
    ],
)
def test_lrn_takes_views_with_gaps_through_temporaries(text, device):
    problem = Problem.parse(text)
    staged = next(c for c in Handwritten().candidates(problem, device) if c.name == "staged")
    with_gaps = [tensor for tensor in problem.operands if tensor and not tensor.is_dense()]
    assert staged.workspace_size == sum(padded(tensor.nbytes) for tensor in with_gaps)
    result = Case(problem, device).check(staged)
    assert result.ok, result.message
