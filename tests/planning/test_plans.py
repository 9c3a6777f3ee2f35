"""`plan`, its workspace, and pickling."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from interop_tools import STRONG_LRN, values

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._planning import prepared

X = values(2, 8, 3, 4)
NORMALISED = reference.local_response_norm(X, **STRONG_LRN)


@pytest.fixture
def x(device):
    return device.upload(X)


@pytest.fixture
def in_place(x):
    return pyhipdnn.plan(pyhipdnn.local_response_norm, x, **STRONG_LRN, out=x)


def test_planning_runs_nothing(device, x, in_place):
    assert in_place.workspace_size >= x.nbytes
    np.testing.assert_array_equal(device.download(x), X)


def test_plan_chooses_once_however_out_is_given(device, x, monkeypatch):
    planned = pyhipdnn.plan(pyhipdnn.local_response_norm, x, **STRONG_LRN)
    assert planned.workspace_size == 0
    assert "numba:" in repr(planned)
    monkeypatch.setattr(prepared, "choose", lambda *_: pytest.fail("the plan chose again"))
    y = device.upload(np.zeros_like(X))
    assert planned(x, out=y, workspace=device.allocate(0)) is y
    for result in (y, planned(x), planned(x=x)):
        np.testing.assert_allclose(device.download(result), NORMALISED, rtol=1e-5)


def test_other_alignment_is_no_mismatch(device, x):
    shifted = device.place(Tensor("float32", X.shape, X.strides, alignment=4), X)
    np.testing.assert_array_equal(device.download(pyhipdnn.plan(pyhipdnn.relu, x)(shifted)), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p, x: p(x[:1]), ValueError, "made for x=f32:2x8x3x4, not f32:1x8x3x4"),
        (lambda p, x: p(x[:, ::-1]), ValueError, "made for x=f32:2x8x3x4, not f32:2x8x3x4:"),
        (lambda p, x: p(x.astype(np.float64)), TypeError, "not f64:2x8x3x4"),
        (lambda p, x: p(), TypeError, "x must be an array"),
        (lambda p, x: p([1.0]), TypeError, "x must be an array, not list"),
        (lambda p, x: p(x, x), TypeError, "takes the arrays x, but got 2"),
        (lambda p, x: p(x, x=x), TypeError, "x is unknown or given twice"),
        (lambda p, x: p(x, size=3), TypeError, "size is unknown"),
        (lambda p, x: p(x, out=x[:1]), ValueError, "out must have shape"),
        (lambda p, x: p(x, out=(x,)), TypeError, "out must be an array"),
    ],
)
def test_mismatch_is_an_error(x, call, error, message):
    planned = pyhipdnn.plan(pyhipdnn.relu, x)
    planned(x), planned(x, out=x), planned(x, workspace=x)
    with pytest.raises(error, match=message):
        call(planned, x)


def test_plan_for_another_device_is_refused(gpu):
    with pytest.raises(TypeError, match="made for the GPU, but the arrays are on the CPU"):
        pyhipdnn.plan(pyhipdnn.relu, gpu.upload(X))(X)
    with pytest.raises(TypeError, match="workspace is on GPU"):
        pyhipdnn.plan(pyhipdnn.relu, X)(X, workspace=gpu.allocate(16))


def test_only_array_functions_can_be_planned():
    with pytest.raises(TypeError, match="one of pyhipdnn's array functions"):
        pyhipdnn.plan(np.tanh, X)


def test_named_and_absent_arrays(device, x):
    host = {"mean": values(8), "inv_std": values(8, seed=1), "residual": values(*X.shape, seed=2)}
    arrays = {name: device.upload(array) for name, array in host.items()}
    planned = pyhipdnn.plan(pyhipdnn.batch_norm, x, **arrays)
    np.testing.assert_allclose(device.download(planned(x, **arrays)), reference.batch_norm(X, **host), atol=1e-5)
    with pytest.raises(TypeError, match="made for residual=f32:2x8x3x4, not None"):
        planned(x, arrays["mean"], inv_std=arrays["inv_std"])
    with pytest.raises(TypeError, match="made for bias=None, not f32:8"):
        planned(x, **arrays, bias=arrays["mean"])


def test_workspace_is_used_and_not_overrun(device, x, in_place):
    size = in_place.workspace_size
    memory = device.upload(np.full(size + 64, 7, np.uint8))
    in_place(x, out=x, workspace=memory[:size])
    np.testing.assert_allclose(device.download(x), NORMALISED, rtol=1e-5)
    assert (device.download(memory[:size]) != 7).any()
    assert (device.download(memory[size:]) == 7).all()


def test_bad_workspace_is_refused_before_anything_is_written(device, x, in_place):
    size, other = in_place.workspace_size, device.upload(X)
    memory = device.allocate(2 * size)
    inside = device.view(memory, 0, Tensor.dense("float32", X.shape))
    in_place(other, out=other, workspace=memory[:size])
    for array, workspace, error, message in [
        (x, memory[: size - 1], ValueError, f"workspace has {size - 1} bytes, but {size} are needed"),
        (x, memory[4 : size + 4], ValueError, "aligned to 16 bytes"),
        (x, memory[::2], ValueError, "contiguous"),
        (x, bytearray(size), TypeError, "workspace must be an array"),
        (inside, memory[X.nbytes - 16 :][:size], ValueError, "workspace overlaps x"),
    ]:
        with pytest.raises(error, match=message):
            in_place(array, out=array, workspace=workspace)
    np.testing.assert_array_equal(device.download(x), X)


def test_pickle_keeps_what_was_planned(device, x, in_place):
    copy = pickle.loads(pickle.dumps(in_place))
    assert "not yet chosen" in repr(copy)
    assert copy.workspace_size == in_place.workspace_size
    assert repr(copy) == repr(in_place)
    np.testing.assert_allclose(device.download(copy(x, out=x)), NORMALISED, rtol=1e-5)
    with pytest.raises(ValueError, match="the plan was made for"):
        pickle.loads(pickle.dumps(in_place))(x[:1])


def test_functions_and_plans_run_in_another_process():
    slope = pyhipdnn.Activation("leaky_relu", negative_slope=0.3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        planned = pool.submit(pyhipdnn.plan(pyhipdnn.local_response_norm, X, **STRONG_LRN), X)
        called = pool.submit(pyhipdnn.activate, X, slope)
    np.testing.assert_allclose(planned.result(), NORMALISED, rtol=1e-5)
    np.testing.assert_allclose(called.result(), np.where(X > 0, X, 0.3 * X), rtol=1e-6)
