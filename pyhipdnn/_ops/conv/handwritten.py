"""Convolution's handwritten kernels: tiled ones for some layers, and a direct one for all."""

from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._ops.conv import dense, depthwise, dots
from pyhipdnn._ops.conv.direct import direct
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.conv.rewrites import plain


def specialised(problem: Convolution, device: Device) -> list[Candidate]:
    inner, around = plain(problem, device)
    found = depthwise.candidates(inner, device) + dense.candidates(inner, device) + dots.candidates(inner, device)
    return found if inner is problem else list(map(around, found))


def general(problem: Convolution, device: Device) -> Candidate:
    inner, around = plain(problem, device)
    return around(direct(inner, device))
