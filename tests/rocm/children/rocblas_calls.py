"""Multiplies with the real rocBLAS, into a null pointer, and prints how each call ended.

It checks pointers after all else, and its kernels could not run here.
"""

import json
import sys

from host_as_amd import HostAsAMD

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.blas.products import product
from pyhipdnn._engines.vendor.library import VendorError

device, endings = HostAsAMD(), []
for text in sys.argv[1:]:
    candidate = product(*map(Tensor.parse, text.split()), device, allow_tf32=False)
    workspace = device.allocate(candidate.workspace_size)
    try:
        candidate.prepare()([4096, 4096, 0], device.address(workspace), device.stream())
    except VendorError as error:
        endings.append(str(error))
print(json.dumps(endings))
