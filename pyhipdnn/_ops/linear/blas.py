"""Products on rocBLAS, cuBLAS or the CPU's BLAS."""

import functools

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import ENGINE, as_matrices, product, product_with_bias
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.host import on_host
from pyhipdnn._ops.linear.problem import Linear, Multiplication
from pyhipdnn._ops.linear.steps import Multiplier, as_stack, composed


def candidates(problem: Multiplication, device: Device) -> list[Candidate]:
    def in_tiles(a: Tensor, b: Tensor, c: Tensor) -> Candidate:
        return on_host("gemm", NamedAxes.of_product(a, b, c), "forward", None, device)

    if device.traits.target == "cpu":
        return [composed(problem, Multiplier(ENGINE, "gemm", in_tiles), device)]
    on_gpu = functools.partial(product, device=device, allow_tf32=problem.allow_tf32)
    fused = _with_bias(problem, device) if isinstance(problem, Linear) and not problem.activation else None
    return [composed(problem, Multiplier(ENGINE, "gemm", on_gpu, as_matrices), device), *filter(None, [fused])]


def _with_bias(problem: Linear, device: Device) -> Candidate | None:
    x, residual, out = (tensor and as_stack(tensor, 1) for tensor in (problem.x, problem.residual, problem.out))
    has_plain_bias = problem.bias == Tensor.dense(problem.x.dtype, problem.w.shape[:1])
    if not (x and out and has_plain_bias and (residual or not problem.residual)):
        return None
    return product_with_bias(x, problem.w.arranged((None, 1, 0)), residual, out, device, allow_tf32=problem.allow_tf32)
