"""Calls follow the caller's stream and the array's device, from any thread, and can be captured in a graph."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from robustness_tools import CALLS, Call

import pyhipdnn
from pyhipdnn._devices import gpu as gpu_number
from pyhipdnn._planning.dispatch import forget_choices

SPIN = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'


@pytest.fixture(scope="module")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def delay(cupy):
    """Keeps the current stream busy for about this many milliseconds."""
    kernel = cupy.RawKernel(SPIN, "spin")
    return lambda milliseconds: kernel((1,), (1,), (np.int64(milliseconds * 2e6),))


def own_stream(device):
    if device.kind == "cpu":
        return contextlib.nullcontext()
    return pytest.importorskip("cupy").cuda.Stream(non_blocking=True)


def capture(stream, work):
    stream.begin_capture()
    try:
        work()
    finally:
        graph = stream.end_capture()
    return graph


@pytest.mark.parametrize("name", CALLS)
def test_operator_sees_the_fill_before_it_on_its_stream(gpu, delay, name):
    with own_stream(gpu) as stream:
        call = Call(name, gpu)
        fills = [call.arrays[0].copy(), -call.arrays[0]]
        expected = []
        for fill in fills:
            call.arrays[0][...] = fill
            expected.append(call().get())
        assert not np.array_equal(*expected)
        for attempt in range(100):
            delay(1)
            call.arrays[0][...] = fills[attempt % 2]
            call(out=call.out)
            stream.synchronize()
            np.testing.assert_array_equal(call.out.get(), expected[attempt % 2])


@pytest.mark.parametrize("name", CALLS)
def test_warm_call_does_not_wait_for_its_stream(gpu, delay, name):
    with own_stream(gpu) as stream:
        call = Call(name, gpu)
        call()
        delay(300)
        result = call()
        assert not stream.done
        call.check(result)


@pytest.mark.parametrize("name", CALLS)
def test_work_runs_on_the_arrays_device(cupy, name):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    call = Call(name, gpu_number(1))
    with cupy.cuda.Device(0):
        result = call()
        assert (result.device.id, cupy.cuda.runtime.getDevice()) == (1, 0)
    call.check(result)


def test_threads_with_their_own_streams(device):
    count = 4
    start = threading.Barrier(count)
    forget_choices()  # the first calls race too

    def work(seed):
        with own_stream(device):
            calls = [Call(name, device, seed) for name in CALLS]
            start.wait(60)
            results = [(call, call()) for _ in range(10) for call in calls]
            for call, result in results:
                call.check(result)
        return len(results)

    with ThreadPoolExecutor(count) as pool:
        assert sum(pool.map(work, range(count))) == count * 10 * len(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_plan_with_out_and_workspace_is_captured(gpu, cupy, name):
    with own_stream(gpu) as stream:
        call = Call(name, gpu)
        planned = call.plan()
        workspace = cupy.empty(planned.workspace_size, np.uint8)
        graph = capture(stream, functools.partial(planned, *call.arrays, out=call.out, workspace=workspace))
        assert not call.out.get().any(), "capturing must run nothing"

        call.host[0] = -call.host[0]
        call.arrays[0].set(call.host[0])
        del planned
        forget_choices()  # the graph must outlive everything that the library caches
        graph.launch(stream)
        call.check(call.out)


@pytest.mark.parametrize("name", ["activation", "batchnorm", "lrn", "conv_numba"])
def test_warm_call_without_a_temporary_is_captured(gpu, name):
    with own_stream(gpu) as stream:
        call, results = Call(name, gpu), []
        call().fill(0)  # the captured call's result takes this memory again
        graph = capture(stream, lambda: results.append(call()))
        graph.launch(stream)
        call.check(results[0])


@pytest.mark.parametrize("begun_by", ["cupy", "torch"])
def test_a_captured_temporary_and_a_dropped_result_go_to_nobody_else(gpu, cupy, begun_by):
    def work():
        pyhipdnn.local_response_norm(pyhipdnn.identity(x), 5, alpha=2, out=call.out)
        pyhipdnn.local_response_norm(y, 5, alpha=2, out=y)  # in place, it needs a temporary

    with own_stream(gpu) as stream:
        call = Call("lrn", gpu)
        x, y = call.arrays[0], call.arrays[0].copy()
        work()
        y[...], call.out[...] = x, 0
        cupy.get_default_memory_pool().free_all_blocks()
        if begun_by == "cupy":
            replay = functools.partial(capture(stream, work).launch, stream)
        else:
            torch = pytest.importorskip("torch")
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.ExternalStream(stream.ptr)):
                work()
            replay = graph.replay
        others = [cupy.full_like(x, 7) for _ in range(8)]
        cupy.cuda.Device().synchronize()
        replay()
        cupy.cuda.Device().synchronize()
        call.check(call.out)
        call.check(y)
        assert all((other.get() == 7).all() for other in others)
