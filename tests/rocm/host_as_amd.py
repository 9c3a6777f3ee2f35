"""The CPU, taken for an AMD GPU: the vendor engine accepts it, and its kernels run on host memory."""

import dataclasses
from types import SimpleNamespace

from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices import cpu
from pyhipdnn._devices.host import CPU


class HostAsAMD(CPU):
    def __init__(self, *, has_compiler=True, index=0, arch=None):
        super().__init__()
        self.traits = dataclasses.replace(self.traits, target="hip", name="host as AMD", arch=arch or self.traits.arch)
        self.has_compiler, self.index, self.current_stream = has_compiler, index, SimpleNamespace(ptr=0)

    def stream(self):
        return self.current_stream

    def load(self, launch):
        if not self.has_compiler:
            raise Unavailable("numba-hip is not installed")
        return cpu().load(launch)
