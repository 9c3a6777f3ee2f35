"""Work follows each array library's own stream, and the host waits for none of them."""

import numpy as np
import pytest
from interop_tools import STRONG_LRN, jax_on, torch_device, values

import pyhipdnn
from pyhipdnn import reference

SPIN = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 200000000;); }'
SIZE = 4096


@pytest.fixture(scope="module")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def torch(gpu):
    torch_device(gpu)
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def delay(cupy):
    """Keeps the stream with the given handle busy for about 0.1 s."""
    kernel = cupy.RawKernel(SPIN, "spin")
    kernel.compile()
    return lambda handle: kernel.kernel((1,), (1,), (), 0, type("Stream", (), {"ptr": handle}))


def twice(step):
    """Loading a kernel or growing a pool can synchronise the device, which would hide a missing order."""
    step()
    return step()


def test_torch_stream(torch, delay):
    stream = torch.cuda.Stream()

    def step():
        x = torch.zeros(SIZE, device="cuda")
        delay(stream.cuda_stream)
        y = pyhipdnn.relu(x.fill_(3))
        return not stream.query(), y.cpu().unique().tolist()

    with torch.cuda.stream(stream):
        assert twice(step) == (True, [3])


@pytest.mark.parametrize("late", ["torch", "cupy"])
@pytest.mark.parametrize("first", ["torch", "cupy"])
def test_mixed_libraries_are_ordered_both_ways(cupy, torch, delay, first, late):
    streams = {"torch": torch.cuda.Stream(), "cupy": cupy.cuda.Stream(non_blocking=True)}
    handles = {"torch": streams["torch"].cuda_stream, "cupy": streams["cupy"].ptr}

    def step():
        arrays = {"torch": torch.zeros(SIZE, device="cuda"), "cupy": cupy.zeros(SIZE, np.float32)}
        torch.cuda.synchronize()
        delay(handles[late])
        x, out = arrays.pop(first), arrays.popitem()[1]
        x += 3
        out += 7
        pyhipdnn.relu(x, out=out)
        is_waiting = not (streams["torch"].query() and streams["cupy"].done)
        return is_waiting, set(out.tolist())

    with torch.cuda.stream(streams["torch"]), streams["cupy"]:
        assert twice(step) == (True, {3})


def test_jax_memory_outlives_a_dropped_input(gpu, cupy, delay):
    _, put = jax_on(gpu)
    base = put(np.ones(SIZE, np.float32))

    def step():
        x = (base + base).block_until_ready()
        delay(stream.ptr)
        y = pyhipdnn.relu(x)
        is_waiting = not stream.done
        del x
        _others = [(-base).block_until_ready() for _ in range(8)]  # one would take the memory of x
        return is_waiting, set((y + base).tolist())

    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert twice(step) == (True, {3})


def test_jax_memory_outlives_a_dropped_result(gpu, cupy, delay):
    _, put = jax_on(gpu)
    base = put(np.ones(SIZE, np.float32))

    def step():
        delay(stream.ptr)
        pyhipdnn.relu(base)
        others = [-base for _ in range(8)]
        stream.synchronize()
        return {value for other in others for value in other.tolist()}

    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert twice(step) == {-1}


def test_torch_graph_keeps_its_temporary(torch):
    host = values(2, 8, 3, 4)
    x, graph = torch.zeros(host.shape, device="cuda"), torch.cuda.CUDAGraph()
    pyhipdnn.local_response_norm(x, **STRONG_LRN, out=x)
    with torch.cuda.graph(graph):
        pyhipdnn.local_response_norm(x, **STRONG_LRN, out=x)
    others = [torch.ones_like(x) for _ in range(8)]
    x.copy_(torch.tensor(host))
    graph.replay()
    np.testing.assert_allclose(x.cpu(), reference.local_response_norm(host, **STRONG_LRN), rtol=1e-5)
    assert all(other.eq(1).all() for other in others)


@pytest.mark.parametrize("has_workspace", [False, True])
def test_cupy_graph_captures_a_call_with_a_temporary(cupy, has_workspace):
    host = values(2, 8, 3, 4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(host, blocking=True)
        planned = pyhipdnn.plan(pyhipdnn.local_response_norm, x, **STRONG_LRN, out=x)
        workspace = cupy.empty(planned.workspace_size, np.uint8)
        stream.begin_capture()
        try:
            planned(x, out=x, workspace=workspace if has_workspace else None)
        finally:
            graph = stream.end_capture()
        np.testing.assert_array_equal(x.get(), host)
        graph.launch(stream)
        np.testing.assert_allclose(x.get(), reference.local_response_norm(host, **STRONG_LRN), rtol=1e-5)
