"""Convolution as matrix products."""

from pyhipdnn._core.errors import Declined
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.host import on_host
from pyhipdnn._ops.conv.problem import Convolution


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if device.traits.is_gpu:
        raise Declined("it convolves only on the CPU")
    are_one = problem.filters.shape[1] == 1 or max(problem.filters.shape[2:]) == 1
    found = []
    for name in ("im2col",) if are_one else ("im2col", "im2row"):
        geometry = NamedAxes.of_convolution(problem, channels_innermost=name == "im2row")
        found.append(on_host(name, geometry, problem.direction, problem.workspace_limit, device))
    return found
