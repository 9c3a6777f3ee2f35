"""Products on rocBLAS, cuBLAS or the CPU's BLAS."""

import functools

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import ENGINE, as_matrices, product
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.host import on_host
from pyhipdnn._ops.linear.problem import Multiplication
from pyhipdnn._ops.linear.steps import Multiplier, composed


def candidates(problem: Multiplication, device: Device) -> list[Candidate]:
    def in_tiles(a: Tensor, b: Tensor, c: Tensor) -> Candidate:
        return on_host("gemm", NamedAxes.of_product(a, b, c), "forward", None, device)

    multiplier = Multiplier(ENGINE, "gemm", in_tiles)
    if device.traits.target != "cpu":
        on_gpu = functools.partial(product, device=device, allow_tf32=problem.allow_tf32)
        multiplier = Multiplier(ENGINE, "gemm", on_gpu, as_matrices)
    return [composed(problem, multiplier, device)]
