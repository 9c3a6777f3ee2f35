"""The cuDNN engine on a real GPU, and with it the logic that it shares with MIOpen."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import vendor_problems
from vendor_problems import check_each

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.errors import Declined, Unavailable
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import cpu
from pyhipdnn._engines.registry import engines
from pyhipdnn._engines.vendor import CuDNN, cudnn_api
from pyhipdnn._engines.vendor.base import Packed
from pyhipdnn._ops.conv.cudnn_engines import EngineNotes
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution
from pyhipdnn._planning.choice import choose

STEM = "conv x=f16:64x3x224x224:last w=f16:64x3x7x7:last stride=2 padding=3"
CUDNN_ONLY = [
    "conv x=f64:2x4x7x6 w=f64:6x4x3x3 bias=f64:6",
    "conv x=f32:2x32x9x8:last w=f32:32x32x3x3:last allow_tf32=true",
    "conv x=bf16:2x64x9x8:last w=bf16:64x64x3x3:last bias=bf16:64 activation=relu",
    "conv_backward_weight dy=f16:8x32x14x14:last x=f16:8x32x14x14:last w_shape=32,32,3,3 padding=1",
    "conv_backward_weight dy=f16:2x24x5x4:last x=f16:2x24x9x8:last w_shape=24,1,5,5 stride=2 padding=2 groups=24",
    "conv x=f16:2x58x7x7:last w=f16:58x58x1x1:last bias=f16:58 residual=f16:2x58x7x7:last activation=relu",
    "conv_backward_weight dy=bf16:2x64x12x12 x=bf16:2x3x24x24 w_shape=64,3,7,7 stride=2 padding=3",
    "conv_backward_data dy=f16:2x64x6x6 w=f16:64x32x3x3 x_shape=2,32,12,12 stride=2 padding=1",
    "lrn x=f64:2x3x5x3 size=9",
    "lrn_backward dy=f32:2x3x5x3 x=f32:2x3x5x3 size=5",
    "batchnorm x=f64:2x7x5x3:last mean=f32:7 inv_std=f64:7",
    *vendor_problems.activations(["elu,alpha:0.7"], ["f32", "f64"]),
    *vendor_problems.activations(
        ["relu", "sigmoid", "tanh", "silu,beta:1.5", "clamp,upper:1.5"], ["f16", "bf16", "f32", "f64"]
    ),
]


@pytest.fixture
def cudnn(gpu):
    if gpu.traits.target != "cuda":
        pytest.skip("cuDNN needs an NVIDIA GPU")
    return engines()["cudnn"]


@pytest.fixture
def known_engine_numbers(gpu, cudnn):
    if (gpu.traits.arch, cudnn.version(gpu)) != ("sm_90", "9.19.0"):
        pytest.skip("the engines' numbers are those of cuDNN 9.19 on Hopper")


@pytest.fixture
def layer(gpu, cudnn):
    """A convolution's arrays on the GPU, and its result."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((2, 8, 9, 7), (16, 8, 2, 2), (16,))]
    return [gpu.upload(array) for array in arrays], reference.conv(*arrays, padding="same")


def assert_close(gpu, got, expected):
    np.testing.assert_allclose(gpu.download(got), expected, atol=1e-4)


@pytest.mark.parametrize("text", vendor_problems.CONVOLUTIONS + vendor_problems.OTHERS + CUDNN_ONLY)
def test_every_candidate_gives_the_references_numbers(gpu, cudnn, text):
    problem = Problem.parse(text)
    candidates = cudnn.candidates(problem, gpu)
    assert len({candidate.name for candidate in candidates}) == len(candidates)
    checked = check_each(candidates, problem, gpu)
    if text.startswith("conv"):
        assert {name.partition("-")[0] for name in checked} == {"first", "last"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("lrn x=f32:2x3x6x5 size=3 mode=within", "within"),
        ("lrn x=f32:2x3x6x5 size=17", "above 16"),
        ("lrn x=f32:2x3x6x5 size=3 return_scale=true", "returns the scale"),
        ("lrn x=bf16:2x3x6x5 size=3", "bfloat16"),
        ("activation_backward dy=f16:8 x=f16:8 activation=elu", "exact enough"),
        ("activation x=f32:8 activation=gelu", "gelu"),
        ("conv x=f16:1x4096x1024x1024 w=f16:1x4096x1x1", "32 bits"),
    ],
)
def test_each_limit_is_a_stated_reason(gpu, cudnn, text, reason):
    with pytest.raises(Declined, match=reason):
        cudnn.candidates(Problem.parse(text), gpu)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (STEM, "last-e63"),
        (f"{STEM} bias=f16:64 activation=relu", "last-fused-e48"),
        ("conv x=f16:2x32x12x12:last w=f16:32x8x3x3:last groups=4 padding=1", "last-e62"),
    ],
)
@pytest.mark.usefixtures("known_engine_numbers")
def test_engines_that_only_spread_nan_keep_the_ordinary_bound(gpu, cudnn, text, wanted):
    problem = Problem.parse(text)
    candidate = next(c for c in cudnn.candidates(problem, gpu) if c.name.startswith(wanted))
    assert candidate.spreads_nan
    result = Case(problem, gpu).check(candidate)
    assert result.ok, result.message


@pytest.mark.usefixtures("known_engine_numbers")
def test_kernels_that_the_heuristics_omit_are_offered_too(gpu, cudnn):
    problem = Problem.parse("conv x=f32:64x512x7x7 w=f32:512x512x3x3 padding=1")
    large_tiles = next(c for c in cudnn.candidates(problem, gpu) if c.name == "first-e70k2.4k18.0")
    result = Case(problem, gpu).check(large_tiles)
    assert result.ok, result.message


def notes_of(direction, number, *names, dtype="float16", filters=(64, 64, 3, 3), epilogue=None):
    packed = Packed(dtype, filters)
    geometry = PlainConvolution(direction, packed, packed, packed, (0, 0), (1, 1), (1, 1), 1, False, False)
    return EngineNotes(geometry, epilogue, number, [cudnn_api.CONSTANTS[f"NUMERICAL_NOTE_{name}"] for name in names])


@pytest.mark.parametrize(
    "notes",
    [
        notes_of("forward", 62, "TENSOR_CORE", dtype="float32"),
        notes_of("forward", 63, "TENSOR_CORE", "REDUCED_PRECISION_REDUCTION"),
        notes_of("weight", 61),
        notes_of("weight", 17, dtype="float32", filters=(64, 48, 5, 5)),
    ],
)
def test_an_inexact_engine_is_left_out(notes):
    with pytest.raises(Declined):
        notes.fields()


def test_a_matrix_product_that_may_split_its_sum_is_left_out():
    assert notes_of("forward", 58).fields(0) == notes_of("forward", 58, dtype="float32").fields(384)
    with pytest.raises(Declined):
        notes_of("forward", 58).fields(384)


def test_the_winograd_engine_without_a_note_counts_as_a_transform():
    assert notes_of("weight", 17, dtype="float32").fields()["transforms"]


def test_losing_minus_infinity_is_a_departure_unless_relu_follows():
    assert notes_of("forward", 47).fields()["departures"]
    assert notes_of("forward", 32, epilogue=Epilogue("float16", False, None)).fields()["departures"]
    assert not notes_of("forward", 32, epilogue=Epilogue("float16", False, Activation("relu"))).fields()["departures"]


def test_a_residual_block_layer_is_one_fused_call_by_default(gpu, cudnn):
    problem = Problem.parse(
        "conv x=f16:64x64x56x56:last w=f16:256x64x1x1:last bias=f16:256 residual=f16:64x256x56x56:last activation=relu"
    )
    best = choose(problem, gpu).cost.candidate
    assert best.name.startswith("last-fused-")
    assert not best.kernels


def test_a_plan_can_be_captured_and_replayed(gpu, layer):
    import cupy

    (x, w, bias), expected = layer
    plan = pyhipdnn.plan(pyhipdnn.conv, x, w, bias, padding="same", engine="cudnn")
    out, workspace = cupy.empty(expected.shape, np.float32), gpu.allocate(plan.workspace_size)
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plan(x, w, bias, out=out, workspace=workspace)
        graph = stream.end_capture()
        del plan
        out.fill(np.nan)
        graph.launch(stream)
        assert_close(gpu, out, expected)


def test_threads_share_a_plan_each_on_its_own_stream(gpu, layer):
    import cupy

    (x, w, bias), expected = layer
    gpu.synchronize()

    def work(factor):
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(20):
                result = pyhipdnn.conv(x * factor, w, bias * factor, padding="same", engine="cudnn")
                assert_close(gpu, result / factor, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, (1, 2, 4, 8)))


def test_the_constants_are_those_of_the_installed_headers(cudnn):
    headers = list((Path(cudnn.library().path).parent.parent / "include").glob("cudnn_*.h"))
    if not headers:
        pytest.skip("this cuDNN comes without headers")
    found = re.findall(r"CUDNN_(\w+)(?: +CUDNN_DEPRECATED_ENUM)? *= (\d+)", "".join(h.read_text() for h in headers))
    ours = (
        cudnn_api.CONSTANTS
        | {f"BACKEND_{name}_DESCRIPTOR": number for name, number in cudnn_api.NODES.items()}
        | {f"TYPE_{name}": number for name, (number, _) in cudnn_api.VALUE_TYPES.items()}
        | {f"ATTR_{name}": number for name, (number, _) in cudnn_api.ATTRIBUTES.items()}
    )
    assert ours.items() - {(name, int(number)) for name, number in found} == set()


def test_a_missing_library_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setattr(cudnn_api.CuDNNLibrary, "_locate", lambda self: "libcudnn-that-is-not-there.so")
    with pytest.raises(Unavailable, match=r"libcudnn-that-is-not-there.*nvidia-cudnn"):
        CuDNN().library()


def test_the_cpu_is_declined_without_loading_anything(monkeypatch):
    monkeypatch.setattr(cudnn_api.CuDNNLibrary, "_locate", pytest.fail)
    with pytest.raises(Declined, match="only on NVIDIA GPUs") as raised:
        CuDNN().candidates(Problem.parse("conv x=f32:2x4x7x6 w=f32:6x4x3x3"), cpu())
    assert not isinstance(raised.value, Unavailable)
