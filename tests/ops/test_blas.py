"""The CPU convolution engine: tiles of every shape, bounded memory, long sums, threads and fork."""

import dataclasses
import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from operator_checks import check, random, result
from operator_strategies import convolutions
from threadpoolctl import threadpool_info, threadpool_limits

import pyhipdnn
from pyhipdnn import Problem, conv, conv_backward_data, conv_backward_weight
from pyhipdnn._accuracy.bounds import RELATIVE
from pyhipdnn._core.errors import Declined
from pyhipdnn._devices import cpu
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._ops.conv.blas.library import _libraries, single_threaded


def three_directions(x, w, **geometry):
    dy = np.ones_like(pyhipdnn.conv(x, w, **geometry, engine="blas"))
    return [(conv, (x, w)), (conv_backward_data, (dy, w, x.shape)), (conv_backward_weight, (dy, x, w.shape))]


@settings(max_examples=4 * settings().max_examples)
@given(convolutions(), st.sampled_from([None, 1024, 2048, 8192]))
def test_any_convolution_in_any_workspace(call, limit):
    function, arguments, keywords = call
    keywords = keywords | {"workspace_limit": limit}
    for candidate in pyhipdnn.explain(function, *arguments, **keywords, engine="blas").candidates:
        assert limit is None or candidate.workspace_size <= limit
        check(cpu(), function, *arguments, **keywords, engine=f"blas:{candidate.name}")


@pytest.mark.parametrize("layout", ["first", "last"])
def test_many_tiles_on_threads_stay_inside_the_workspace(layout):
    x, w = random((3, 40, 45, 43), layout=layout), random((150, 40, 3, 3), layout=layout)
    for function, arguments in three_directions(x, w, padding=1):
        keywords = {"padding": 1, "workspace_limit": 1 << 20, "engine": "blas"}
        expected = result(cpu(), function, *arguments, **keywords)
        plan, out = pyhipdnn.plan(function, *arguments, **keywords), np.empty_like(function(*arguments, **keywords))
        memory = np.full(plan.workspace_size + 8192, 0xFF, np.uint8)
        tracemalloc.start()
        plan(*arguments[:2], out=out, workspace=memory[4096:-4096])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert_array_equal(out, expected)
        assert (memory[:4096] == 0xFF).all()
        assert (memory[-4096:] == 0xFF).all()
        assert peak < cpu().traits.units * 150_000, "more than the buffers of NumPy's own loops"


@pytest.mark.parametrize("cores", [1, 256])
@pytest.mark.parametrize(
    "text",
    [
        "conv x=f16:100000x64x56x56 w=f16:64x64x3x3 padding=1",
        "conv x=f32:1x16x50000x50000:last w=f32:16x16x7x7 padding=3 dilation=1000",
        "conv x=f32:1x1x3000000000 w=f32:1x1x2000000000",
        "conv_backward_data dy=f64:1x32x512x512x512 w=f64:32x32x3x3x3 x_shape=1,32,512,512,512 padding=1",
        "conv_backward_weight dy=bf16:4096x8192x7x7 x=bf16:4096x8192x7x7 w_shape=8192,8192,3,3 padding=1",
    ],
)
def test_workspace_is_bounded_at_any_size(text, cores):
    machine = SimpleNamespace(traits=dataclasses.replace(cpu().traits, units=cores))
    assert max(candidate.workspace_size for candidate in BLAS().candidates(Problem.parse(text), machine)) < 256e6


@pytest.mark.parametrize("layout", ["first", "last"])
def test_pointwise_filters_copy_nothing(layout):
    x, w = random((2, 32, 56, 56), layout=layout), random((48, 32, 1, 1))
    for function, arguments in three_directions(x, w)[:2]:
        assert pyhipdnn.plan(function, *arguments, engine="blas").workspace_size == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("first", ["equal", "dominant"])
def test_long_sums_keep_the_bound(dtype, first):
    """Equal terms round the same way each time, and terms below half an ulp of a dominant one are lost."""
    count = 1_000_003
    terms = np.full(count, 0.1 if first == "equal" else 0.49 * np.finfo(dtype).eps, dtype)
    terms[0] = 0.1 if first == "equal" else 1
    exact, ones = float(terms[0]) + (count - 1) * float(terms[1]), np.ones((2, count), dtype)
    for total in (
        conv(terms.reshape(1, -1, 1), ones.reshape(2, -1, 1), engine="blas"),
        conv(terms.reshape(1, 1, -1), ones[:1].reshape(1, 1, -1), engine="blas"),
        conv_backward_data(terms.reshape(1, -1, 1), ones.T.reshape(-1, 2, 1), (1, 2, 1), engine="blas"),
        conv_backward_weight(terms.reshape(1, 1, -1), ones[None], (1, 2, 1), engine="blas"),
        conv_backward_weight(terms.reshape(-1, 1, 1), ones.T[..., None], (1, 2, 1), engine="blas"),
    ):
        assert np.abs(total.astype(np.float64) - exact).max() <= RELATIVE[dtype] * exact


def test_threads_get_the_same_bits_and_blas_its_threads_back():
    x, w = random((2, 24, 30, 30)), random((32, 24, 3, 3))
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: conv(x, w, padding=1, engine="blas").tobytes(), range(16)))
        assert threadpool_info() == before
    assert set(results) == {result(cpu(), conv, x, w, padding=1, engine="blas").tobytes()}


def test_any_thread_lowers_blas_threads_and_any_other_restores_them():
    ours = {library.filepath for library in _libraries()}

    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["filepath"] in ours}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before, first, last = counts(), single_threaded(), single_threaded()
        other.submit(first.__enter__).result()
        with last:
            other.submit(first.__exit__, None, None, None).result()
            assert counts() == {1}
        assert counts() == before


def convolve_again():
    return conv(random((4, 32, 40, 40)), random((64, 32, 3, 3)), engine="blas")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_after_fork():
    expected = convolve_again()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(convolve_again).get(60), expected)


@pytest.mark.parametrize(
    ("text", "target", "reason"),
    [
        ("conv x=f32:0x2x5 w=f32:3x2x3", "cpu", "empty"),
        ("lrn x=f32:1x2x5 size=3", "cpu", "only convolutions"),
    ],
)
def test_declines_with_a_reason(text, target, reason):
    machine = SimpleNamespace(traits=dataclasses.replace(cpu().traits, target=target))
    with pytest.raises(Declined, match=reason):
        BLAS().candidates(Problem.parse(text), machine)
