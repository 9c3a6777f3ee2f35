"""The steps around a GPU's BLAS and the vendor's library: pieces, unfolding and parts of a batch, run on the CPU."""

import host_products
import pytest
from hypothesis import given
from hypothesis import strategies as st
from operator_strategies import geometries

from pyhipdnn import Problem
from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._devices import cpu
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._ops.conv.direct import direct
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn._ops.conv.rewrites import in_batches


@pytest.fixture(scope="module", autouse=True)
def numpy_multiplies():
    with host_products.in_convolutions():
        yield


def three_directions(forward):
    return [forward, *forward.gradients().values()]


def checked(problem, devices):
    candidates = BLAS().candidates(problem, devices[1])
    for data in ("ordinary", "extreme"):
        case = Case(problem, devices[0], data=data)
        for result in map(case.check, candidates):
            assert result.ok, result.message
    return candidates


@given(geometries(), st.booleans(), st.sampled_from([None, 400, 4000]))
def test_any_geometry_in_pieces_of_any_size(cpu_with_a_gpus_tiles, geometry, is_last, limit):
    x_shape, w_shape, _, keywords = geometry
    x, w = (
        Tensor.dense("float32", shape, channels_last(len(shape)) if is_last else None) for shape in (x_shape, w_shape)
    )
    for problem in three_directions(Conv(x=x, w=w, **keywords, workspace_limit=limit)) if x.size and w.size else ():
        assert checked(problem, cpu_with_a_gpus_tiles)


@pytest.mark.parametrize(("layout", "name"), [("last", "gemm"), ("first", "gemm-by-image")])
def test_a_pointwise_filter_copies_no_image(cpu_with_a_gpus_tiles, layout, name):
    for problem in three_directions(Problem.parse(f"conv x=f32:2x4x25x27:{layout} w=f32:6x4x1x1")):
        offered = {candidate.name: candidate for candidate in checked(problem, cpu_with_a_gpus_tiles)}
        assert offered[name].workspace_size < problem.image.nbytes // 4


@pytest.mark.parametrize(
    "text",
    [
        "conv x=f16:2x3x13x15:last w=f16:4x3x7x7:last stride=2 padding=3:1,2:3",
        "conv x=bf16:3x1x9x8 w=bf16:5x1x2x5 dilation=3,1 padding=4,6",
        "conv x=f16:2x4x6x11 w=f16:3x4x3x6 stride=1,3 padding=1,2 padding_mode=reflect",
    ],
)
def test_a_stems_weight_gradient_with_its_rows_unfolded(cpu_with_a_gpus_tiles, text):
    offered = checked(Problem.parse(text).gradients()["w"], cpu_with_a_gpus_tiles)
    assert "unfolding.unfold_rows" in {kernel.factory for kernel in offered[-1].kernels}


@pytest.mark.parametrize(
    "text",
    [
        "conv x=f32:3x4x14x9 w=f32:5x4x5x5 padding=2",
        "conv x=f32:2x3x7x13:last w=f32:2x3x3x4:last padding=0:2,5:1",
        "conv x=f32:1x1x5x5 w=f32:1x1x5x5",
    ],
)
def test_a_weight_gradient_through_winograds_transform_never_wins_by_its_estimate(cpu_with_a_gpus_tiles, text):
    exact, transform = checked(Problem.parse(text).gradients()["w"], cpu_with_a_gpus_tiles)
    assert (transform.name, transform.transforms, exact.transforms) == ("winograd", True, False)
    assert transform.estimate > exact.estimate


@pytest.mark.parametrize(("x", "images"), [("f32:9x3x6x7", 8), ("f32:5x4x6x7:last", 4)])
def test_a_large_matrix_takes_several_images_at_once(cpu_with_a_gpus_tiles, monkeypatch, x, images):
    monkeypatch.setattr("pyhipdnn._ops.conv.blas.pieces._MANY_ENTRIES", 0)
    for problem in three_directions(Problem.parse(f"conv x={x} w=f32:2x{x.split('x')[1]}x3x3 padding=1")):
        [candidate] = (each for each in checked(problem, cpu_with_a_gpus_tiles) if not each.transforms)
        [tile] = {kernel.options[0] for kernel in candidate.kernels if kernel.module == "unfolding"}
        assert tile.shape[0] == images


@pytest.mark.parametrize(
    "text", ["conv x=f16:20000x64x56x56 w=f16:64x64x3x3 padding=1", "conv x=f32:1x16x9000x9000 w=f32:16x16x7x7"]
)
def test_the_workspace_is_bounded(text):
    for problem in three_directions(Problem.parse(text)):
        [candidate] = BLAS().candidates(problem, AbsentGPU("gfx942"))
        assert 100 << 20 < candidate.workspace_size < 260 << 20


def test_endless_pieces_are_declined():
    with pytest.raises(Declined, match="more than 4096 times"):
        BLAS().candidates(Problem.parse("conv x=f16:100000000x64x56x56 w=f16:64x64x3x3"), AbsentGPU("gfx942"))


@pytest.mark.parametrize(("most", "size"), [(0, 1), (3, 3), (6, 4), (7, 7)])
def test_a_batch_in_equal_parts(most, size):
    forward = Problem.parse("conv x=f32:7x3x5x5 w=f32:2x3x3x3 bias=f32:2 residual=f32:7x2x3x3")
    for problem in three_directions(forward)[:2]:
        part, around = in_batches(problem, most)
        assert part.out.shape[0] == size
        assert Case(problem, cpu()).check(around(direct(part, cpu()))).ok
