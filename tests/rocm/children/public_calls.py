"""Public calls on the real cupy-rocm over the HIP stand-in. Runs the function named and prints its result as JSON."""

import json
import struct
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
from hip_stand_in import StandIn
from typer.testing import CliRunner

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._cli import app, trial
from pyhipdnn._devices import cpu, gpu
from pyhipdnn._devices.kernel_cache import Entry

dispatches = []
stand_in = StandIn(dispatches.append)
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def described(dispatch):
    first, stop, block, *pointers = struct.unpack_from("<5q", dispatch.arguments)
    launch = {name: getattr(dispatch, name) for name in ("grid", "block", "shared_bytes", "device", "stream")}
    return launch | {"range": [first, stop], "block_argument": block, "pointers": pointers}


def replay_on_cpu(dispatch, kernel=None):
    """Runs the CPU build of the kernel that was launched, on the same arguments and over the same grid."""
    device = gpu(dispatch.device)
    kernel = kernel or next(
        k for k in device.loaded if Entry(k, "llvm", "hip", device.traits.arch).read().binary == dispatch.image
    )
    first, stop = struct.unpack_from("<2q", dispatch.arguments)
    cpu().function(kernel)(first, min(stop, first + dispatch.grid[0] * dispatch.block[0]), dispatch.arguments[24:])


def largest_error(function, *arrays, **options):
    result = getattr(pyhipdnn, function)(*map(cupy.asarray, arrays), **options)
    assert dispatches
    while dispatches:
        replay_on_cpu(dispatches.pop(0))
    expected = getattr(reference, function)(*arrays, **options)
    return float(np.abs(result.get() - expected).max() / np.abs(expected).max())


def compilers_imported():
    return [name for name in ("numba", "numba.hip", "rocm.comgr") if name in sys.modules]


def on_a_stream():
    x = cupy.asarray(normal(100_003))
    waits = stand_in.waits
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = pyhipdnn.relu(x)
    pyhipdnn.relu(x)
    found = {
        "waits": stand_in.waits - waits,
        "compilers": compilers_imported(),
        "stream": stream.ptr,
        "pointers": [x.data.ptr, y.data.ptr],
        "launches": list(map(described, dispatches)),
        "traits": vars(gpu(0).traits),
    }
    replay_on_cpu(dispatches[0])
    return found | {"is_right": bool((y.get() == np.maximum(x.get(), 0)).all())}


def each_operator():
    x, (mean, var, weight) = normal(2, 12, 9, 8), np.abs(normal(3, 12))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        errors = {
            "lrn": largest_error("local_response_norm", x, size=5, alpha=0.7, k=2.0),
            "lrn_backward": largest_error("local_response_norm_backward", normal(*x.shape), x, size=3, alpha=0.7),
            "batchnorm": largest_error("batch_norm", x, mean, var, weight, eps=0.25, activation="leaky_relu"),
            "conv": largest_error("conv", x, normal(4, 12, 3, 3), padding=1),
            "another_conv": largest_error("conv", x, normal(6, 12, 3, 3), stride=2),
        }
    return {"errors": errors, "warnings": [str(warning.message) for warning in warned]}


def on_another_device():
    with cupy.cuda.Device(1):
        x = cupy.asarray(normal(64))
    y = pyhipdnn.relu(x)
    return [dispatches[0].device, y.device.id, cupy.cuda.runtime.getDevice()]


def from_two_threads():
    """The first launch is held up inside the driver's call while another thread makes the same one."""
    arrays = [cupy.asarray(normal(64)) for _ in range(2)]
    pyhipdnn.relu(arrays[0], out=arrays[0])
    with ThreadPoolExecutor(1) as pool:
        interruptions = [lambda: pool.submit(pyhipdnn.relu, arrays[1], out=arrays[1]).result()]
        stand_in.before_reading = lambda: interruptions and interruptions.pop()()
        pyhipdnn.relu(arrays[0], out=arrays[0])
    return [[described(d)["pointers"][0] for d in dispatches[1:]], [x.data.ptr for x in arrays[::-1]]]


def beyond_one_launch():
    size = 2**38  # nothing is executed, so nothing need be allocated
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 4 * size, None, 0), 0)
    x = cupy.ndarray((size,), np.float32, memory)
    pyhipdnn.relu(x, out=x)
    return list(map(described, dispatches))


def wherever_the_arrays_lie():
    buffer = cupy.asarray(normal(5000))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for start, out_start in ((0, 2048), (1, 2048), (0, 2049), (2, 2051), (0, 4), (3, 2)):
            x, out = (buffer[at : at + 1024].reshape(2, 8, 8, 8) for at in (start, out_start))
            pyhipdnn.local_response_norm(x, 5, out=out)
    return {"launches": len(dispatches), "compilers": compilers_imported()}


def in_a_capture():
    """Two calls that need a temporary, with other allocations between them."""
    with cupy.cuda.Stream():  # the null stream cannot be captured
        x = cupy.asarray(normal(2, 8, 8, 8))
        pyhipdnn.local_response_norm(x, 5, out=x)
        cupy.get_default_memory_pool().free_all_blocks()
        dispatches.clear()
        stand_in.capture(7)
        for _ in range(2):
            pyhipdnn.local_response_norm(x, 5, out=x)
        stand_in.capture(0)
        used = {pointer for dispatch in dispatches for pointer in described(dispatch)["pointers"]} - {x.data.ptr, 0}
        return [len(used), any(array.data.ptr in used for array in [cupy.empty_like(x) for _ in range(4)])]


def a_network():
    """Its error in three calls, and how often a graph was launched: where none can be captured, and where one can."""
    global stand_in
    import onnx

    from pyhipdnn.onnx import load

    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        net (float[2,8,6,6] x) => (float[A,B,C,D] y)
        { c = Conv<group=8, pads=[1,1,1,1]>(x, w)  s = Add(c, x)  p = MaxPool<kernel_shape=[2,2]>(s)  y = Exp(p) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w := normal(8, 1, 3, 3) / 3, "w"))
    captured, launched, found = [], [], []
    stand_in = StandIn(lambda dispatch: (captured.append if stand_in.is_capturing else replay_on_cpu)(dispatch))
    for _ in range(2):
        network, errors = load(model), []
        for x in normal(3, 2, 8, 6, 6):
            expected = np.exp(reference.max_pool(reference.conv(x, w, residual=x, padding=1, groups=8), 2, stride=1))
            errors.append(float(np.abs(network(cupy.asarray(x)).get() / expected - 1).max()))
        found.append([max(errors), len(launched)])
        stand_in.allow_graphs(lambda: launched.append(list(map(replay_on_cpu, captured))))
    return found


def timing():
    """How many launches are captured, and how often their graph runs."""
    launched, x = [], cupy.asarray(normal(64))
    pyhipdnn.relu(x, out=x)
    stand_in.allow_graphs(lambda: launched.append(len(dispatches)))
    dispatches.clear()
    return [gpu(0).time([lambda: pyhipdnn.relu(x, out=x)] * 4, 2), launched]


def without_kernels():
    x, w, bias = normal(2, 4, 6, 6), normal(8, 4, 3, 3), normal(8)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        results = [pyhipdnn.conv(*map(cupy.asarray, (images, w, bias))).get() for images in (x, x[:1])]
    error = np.abs(results[0] - reference.conv(x, w, bias)).max()
    return {"error": float(error), "launches": len(dispatches), "warnings": [str(w.message) for w in warned]}


def without_any_engine():
    try:
        pyhipdnn.relu(cupy.asarray(normal(64)))
    except pyhipdnn.NotSupportedError as error:
        return str(error)


def doctor_whose_kernels_run():
    global stand_in
    stand_in = StandIn(lambda dispatch: replay_on_cpu(dispatch, trial.own_kernel(gpu(0))))
    return CliRunner().invoke(app, ["doctor"]).stdout


print(json.dumps(globals()[sys.argv[1]]()))
