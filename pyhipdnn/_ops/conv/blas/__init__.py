"""Convolution as matrix products."""

import math

from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._ops.conv import stems
from pyhipdnn._ops.conv.blas import gpu
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.host import on_host
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.conv.rewrites import plain


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    rewrite = plain(problem, device)
    if not device.traits.is_gpu:
        return rewrite.offers(lambda inner: _on_cpu(inner, device))
    return stems.in_every_form(rewrite, lambda inner: gpu.candidates(inner, device), device)


def least_seconds(problem: Convolution, device: Device) -> float:
    """The windows of a larger filter are written and read again."""
    taps, traits = math.prod(problem.filters.shape[2:]), device.traits
    windows = problem.response.nbytes // problem.response.shape[1] * problem.image.shape[1] * taps * (taps > 1)
    return (3 if taps > 1 else 2) * traits.launch_seconds + (problem.nbytes + 2 * windows) / traits.bandwidth


def _on_cpu(problem: Convolution, device: Device) -> list[Candidate]:
    are_one = problem.filters.shape[1] == 1 or max(problem.filters.shape[2:]) == 1
    found = []
    for name in ("im2col",) if are_one else ("im2col", "im2row"):
        geometry = NamedAxes.of_convolution(problem, channels_innermost=name == "im2row")
        found.append(on_host(name, geometry, problem.direction, problem.workspace_limit, device))
    return found
