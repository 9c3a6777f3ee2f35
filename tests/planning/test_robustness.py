"""Huge tensors, exhausted memory, fork and endless new shapes."""

import gc
import itertools
import math
import os
import signal
import sys
import threading
import traceback

import numpy as np
import pytest
from robustness_tools import CALLS, Call, assert_right

import pyhipdnn
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._planning import dispatch
from pyhipdnn._planning.choice import survey

IMAGE = (16, 25, 40)
PERIOD = 3
"""Images. No power of two is a multiple of their size, so an index that wraps round finds other data."""
EACH = "f32:16"
FAMILIES = {
    "activation": "activation x={x} activation=relu",
    "activation_backward": "activation_backward dy={x} x={x} activation=relu",
    "batchnorm": f"batchnorm x={{x}} mean={EACH} inv_std={EACH} activation=relu",
    "lrn": "lrn x={x} size=5 alpha=2",
    "lrn_backward": "lrn_backward dy={x} x={x} size=5 alpha=2",
    "lrn_within": "lrn x={x} size=3 alpha=2 mode=within",
    "depthwise": "conv x={x} w=f16:16x1x3x3 padding=1 groups=16",
    "conv": "conv x={x} w=f16:16x2x1x1 groups=8",
    "conv_backward_data": "conv_backward_data dy={x} w=f16:16x2x1x1 x_shape={batch},16,25,40 groups=8",
}


def tensor_of(batch, layout):
    dense = Tensor.dense("float16", (batch, *IMAGE), (0, 2, 3, 1) if layout == "last" else None)
    if layout == "reversed":
        return Tensor("float16", dense.shape, (*dense.strides[:3], -2), alignment=2)
    return dense


def one_of_each_kernel(problem, device):
    candidates = sorted(survey(problem, device, "numba").candidates, key=lambda candidate: -candidate.estimate)
    return [str(c) for c in {tuple(kernel.factory for kernel in c.kernels): c for c in candidates}.values()]


def run_on_views(problem, device, engine, big, out):
    """Returns the inputs. `big` stands for each input that has a batch."""
    rng = np.random.default_rng(1)
    inputs = [
        big if name in ("x", "dy") else tensor and device.upload(rng.standard_normal(tensor.shape).astype(tensor.dtype))
        for name, tensor in zip(problem.INPUTS, problem.inputs, strict=True)
    ]
    problem.apply(getattr(pyhipdnn, problem.function), inputs, out=out, engine=engine)
    return inputs


def check_periodic_batch(device, elements, cases):
    """Every period of the result must equal the first, bit for bit, and the first must be right."""
    period = PERIOD * math.prod(IMAGE)
    repeats = elements // period + 100
    source, target = (device.allocate(2 * period * repeats) for _ in range(2))
    block = np.random.default_rng(0).standard_normal(period).astype(np.float16)
    source.view(np.uint64).reshape(repeats, -1)[...] = device.upload(block.view(np.uint64))
    rows = target.view(np.uint64).reshape(repeats, -1)
    for family, layout in cases:
        x = tensor_of(PERIOD * repeats, layout)
        problem = Problem.parse(FAMILIES[family].format(x=x, batch=x.shape[0]))
        small = Problem.parse(FAMILIES[family].format(x=tensor_of(PERIOD, layout), batch=PERIOD))
        big, out = device.view(source, -x.span[0], x), device.view(target, 0, problem.out)
        for engine in one_of_each_kernel(problem, device):
            rows.fill(np.uint64(2**64 - 1))
            inputs = run_on_views(problem, device, engine, big, out)
            host = [None if a is None else device.download(a[:PERIOD] if a is big else a) for a in inputs]
            assert_right(small, host, device.download(out[:PERIOD]))
            assert not (rows != rows[0]).view(np.uint8).max(), f"{engine} on {problem}"


def require_free(device, nbytes):
    if device.free_bytes() < nbytes:
        pytest.skip(f"needs {nbytes / 1e9:.0f} GB")


@pytest.fixture
def cupy(gpu):
    cupy = pytest.importorskip("cupy")
    yield cupy
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


# One test for all, so that parallel test processes never hold several such buffers at once.
def test_every_kernel_past_2_to_the_32_elements(gpu, cupy):
    require_free(gpu, 20e9)
    any_view = [(family, "reversed") for family in ("activation", "batchnorm", "lrn", "lrn_backward")]
    last = [(family, "last") for family in ("batchnorm", "lrn", "lrn_backward", "lrn_within", "depthwise")]
    check_periodic_batch(gpu, 2**32, [*((family, "first") for family in FAMILIES), *last, *any_view])


def test_batch_norm_in_place_past_2_to_the_32_elements(gpu, cupy):
    require_free(gpu, 10e9)
    x = cupy.ones((4, 1025, 1024, 1024), np.float16)
    ones, bias = cupy.ones(1025, np.float32), cupy.arange(1025, dtype=np.float32)
    pyhipdnn.batch_norm(x, 0 * ones, ones, 2 * ones, bias, eps=0, out=x)
    expected = gpu.upload(np.repeat(np.arange(2, 1027, dtype=np.float16), 4).view(np.uint64)[:, None])
    assert not (x.reshape(4, 1025, -1).view(np.uint64) != expected).view(np.uint8).max()


def test_images_that_lie_2_to_the_32_elements_apart(device):
    """Only the pages in use need exist on the CPU. This also reaches the weight gradient and the vendor's library."""
    dense = tensor_of(2, "first")
    x = Tensor("float16", dense.shape, (2 * (2**32 + 40), *dense.strides[1:]))
    try:
        memory = device.allocate(x.span[1] + dense.nbytes)
    except MemoryError:
        pytest.skip("needs 9 GB of address space")
    big = device.view(memory, 0, x)
    big[...] = device.upload(np.random.default_rng(0).standard_normal(x.shape).astype(np.float16))
    lines = [FAMILIES[family] for family in ("activation", "batchnorm", "lrn", "conv")]
    for line in (*lines, "conv_backward_weight dy={x} x={x} w_shape=16,2,1,1 groups=8"):
        problem = Problem.parse(line.format(x=x))
        is_batch = problem.out.shape == x.shape
        # It lies between the images, so the result passes through a temporary and a copy.
        out = device.view(memory, dense.nbytes // 2, x if is_batch else problem.out)
        for engine in (None, "numba"):
            out.fill(np.nan)
            inputs = run_on_views(problem, device, engine, big, out)
            assert_right(problem, [None if a is None else device.download(a) for a in inputs], device.download(out))


@pytest.mark.parametrize("name", CALLS)
def test_call_works_after_a_result_that_did_not_fit(device, name):
    call = Call(name, device)
    batch = 2**27 if device.kind == "gpu" else 2**38  # a terabyte, or more than a host that overcommits can address
    small, huge = call.arrays, Tensor("float32", (batch, 8, 12, 20), (0, *call.problem.first.strides[1:]))
    broadcast = device.view(device.allocate(huge.span[1]), 0, huge)
    call.arrays = [broadcast if t == call.problem.first else a for t, a in zip(call.problem.inputs, small, strict=True)]
    with pytest.raises(MemoryError):
        call()
    call.arrays = small
    call.check(call())


def test_temporary_that_does_not_fit_leaves_out_alone(gpu, cupy):
    call, pool = Call("lrn", gpu), cupy.cuda.MemoryPool()
    x = call.arrays[0]
    pool.set_limit(size=512)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="Out of memory"):
        call(out=x)
    np.testing.assert_array_equal(x.get(), call.host[0])
    call.check(call(out=x))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_calls_work_after_a_fork_in_the_middle_of_other_calls(device):
    calls, large = [Call(name, device) for name in CALLS], np.full((8, 16, 256, 256), -1, np.float32)
    filters, stop = np.ones((4, 16, 1, 1), np.float32), threading.Event()

    def everything():
        dispatch.forget_choices()
        for call in calls:
            call.check(call())
        # These are large enough for the thread pool.
        assert not pyhipdnn.relu(large).any()
        assert (pyhipdnn.conv(large, filters) == -16).all()

    def keep_busy():
        while not stop.is_set():
            everything()

    everything()
    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        assert [exit_status_in_child(everything) for _ in range(6)] == [0] * 6
    finally:
        stop.set()
        thread.join()


def exit_status_in_child(work):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(60)  # a deadlock must end as a failure
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def test_ten_thousand_shapes_need_few_kernels_and_bounded_memory(device, monkeypatch):
    kernels, load = set(), type(device).load
    monkeypatch.setattr(type(device), "load", lambda self, launch: kernels.add(launch.kernel) or load(self, launch))
    dispatch.forget_choices()
    data = device.upload(np.ones(2**17, np.float32))
    operators = itertools.cycle(
        [
            lambda x, c: pyhipdnn.relu(x),
            lambda x, c: pyhipdnn.batch_norm(x, data[:c], data[:c], activation="relu"),
            lambda x, c: pyhipdnn.local_response_norm(x, 5),
            lambda x, c: pyhipdnn.conv(x, data[: 2 * c].reshape(2, c, 1, 1), engine="numba"),
        ]
    )
    shapes = np.random.default_rng(0).permutation(
        list(itertools.product(range(2, 7), *[range(3, 23)] * 2, range(3, 8)))
    )
    assert len(shapes) == 10_000
    if device.kind != "cpu":  # the caches are the same ones, so fewer shapes and a smaller limit show the rest
        shapes = shapes[:3000]
        monkeypatch.setattr(dispatch, "CACHED_CALLS", 1000)

    def run(part):
        for shape, operator in zip(part.tolist(), operators, strict=False):
            operator(data[: math.prod(shape)].reshape(shape), shape[1])
        gc.collect()
        return set(kernels), sys.getallocatedblocks()

    _, at_first = run(shapes[:0])
    (early, filled), (late, at_last) = map(run, np.split(shapes, 2))
    assert late == early
    assert 4 <= len(late) <= 16
    assert at_last - filled < (filled - at_first) / 50
