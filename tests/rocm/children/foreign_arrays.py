"""A third library's arrays on the second GPU of the HIP stand-in, while the first is current. Prints JSON."""

import json
from types import SimpleNamespace

import cupy
import numpy as np
from hip_stand_in import StandIn

import pyhipdnn

launches, named_streams, allocated = [], [], []
stand_in = StandIn(launches.append)


class Foreign:
    def __init__(self, array):
        self.array, self.device = array, array.device.id

    def __dlpack__(self, *, stream, **keywords):
        named_streams.append(stream)
        return self.array.__dlpack__(stream=stream, **keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __setitem__(self, index, value):
        self.array[index] = value

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign, empty=empty, uint8=np.uint8)


def empty(size, *, dtype, device):
    allocated.append([size, device])
    return Foreign(cupy.empty(size, dtype))


def observed(call):
    for record in (launches, named_streams, allocated):
        record.clear()
    return {
        "result_device": call().device,
        "launched": sorted({(launch.device, launch.stream) for launch in launches}),
        "named": sorted(set(named_streams)),
        "allocated": list(allocated),
    }


with cupy.cuda.Device(1):
    x, stream = Foreign(cupy.empty(1024, np.float32)), cupy.cuda.Stream(non_blocking=True)
found = {"default": observed(lambda: pyhipdnn.relu(x))}
with cupy.cuda.Device(1):
    stream.use()
found["overlapping"] = observed(lambda: pyhipdnn.relu(Foreign(x.array[:512]), out=Foreign(x.array[256:768])))
print(json.dumps(found | {"stream": stream.ptr}))
