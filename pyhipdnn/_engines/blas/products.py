"""Products of stacks of matrices on a GPU's BLAS."""

import math
from collections.abc import Sequence

from pyhipdnn._core.checks import C_INT_MAX
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Run, Stream
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.libraries import LOADERS, Gemm, StoredMatrices
from pyhipdnn._engines.chain import WORKSPACE_ALIGNMENT

ENGINE = "blas"
MULTIPLY_ADD_INSTRUCTIONS = {"float16": 0.125, "bfloat16": 0.125, "tf32": 0.25, "float32": 1.7, "float64": 3.3}
"""The float32 instructions that take as long as one multiply-add in a large product."""
_SLOWDOWN_IN_16_BITS = {16: 1.0, 8: 1.8}
"""By the bytes that the matrices' lines are aligned to. Matrix units need wide loads."""
_LEAST_WORKSPACE, LARGEST_WORKSPACE = 1 << 20, 32 << 20
"""Where a result has few elements, the libraries split its sums and keep the parts there."""
_TERMS_IN_A_PART, _MOST_PARTS, _RESULTS_THAT_FILL_A_UNIT = 256, 32, 256 * 256


def as_matrices(stack: Tensor) -> StoredMatrices | None:
    """How BLAS sees a tensor of shape (count, rows, columns), if it can."""
    if not stack.is_whole or min(stack.strides) < 0:
        return None
    (_, rows, columns), (between, down, across) = stack.shape, stack.steps
    for is_transposed, (inner, step), (outer, leading) in (
        (False, (rows, down), (columns, across)),
        (True, (columns, across), (rows, down)),
    ):
        if (inner == 1 or step == 1) and (outer == 1 or inner <= leading <= C_INT_MAX):
            return StoredMatrices(stack.dtype, is_transposed, max(leading, inner), between)
    return None


def product(a: Tensor, b: Tensor, c: Tensor, device: Device, *, allow_tf32: bool) -> Candidate:
    """`c = a @ b`, for tensors that are `as_matrices`. c may have their compute dtype."""
    sizes, traits = (*c.shape, a.shape[2]), device.traits
    if max(sizes) > C_INT_MAX:
        raise Declined(f"BLAS counts with 32 bits, and a matrix has a side of {max(sizes)}")
    # BLAS writes by columns. A result that lies by rows is the product of the transposes, in the other order.
    is_swapped = _stored(c).is_transposed
    stacks = [tensor.arranged((0, 2, 1)) for tensor in (b, a, c)] if is_swapped else [a, b, c]
    (count, rows, columns), uses_tf32 = stacks[2].shape, allow_tf32 and a.dtype == "float32"
    gemm = Gemm(count, rows, columns, a.shape[2], *map(_stored, stacks), uses_tf32=uses_tf32)  # type: ignore[misc,arg-type]
    parts = min(a.shape[2] // _TERMS_IN_A_PART, _MOST_PARTS, _RESULTS_THAT_FILL_A_UNIT * traits.units // c.size)
    room, index = min(max(4 * c.size * parts * (parts > 1), _LEAST_WORKSPACE), LARGEST_WORKSPACE), device.index

    def prepare() -> Run:
        library = LOADERS[traits.target]()
        multiply, first, second = library.multiplier(gemm), int(is_swapped), int(not is_swapped)
        library.handle(index, device.stream().ptr)

        def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            # The handle's own workspace would be shared between streams, and could grow during a capture.
            handle = library.handle(index, stream.ptr)
            library.api.SetWorkspace(handle, workspace + -workspace % WORKSPACE_ALIGNMENT, room)
            multiply(handle, pointers[first], pointers[second], pointers[2])

        return run

    arithmetic = (
        MULTIPLY_ADD_INSTRUCTIONS["tf32" if uses_tf32 else a.dtype] * math.prod(sizes) / traits.instruction_rate
    )
    nbytes = sum(min(tensor.nbytes, tensor.span[1]) for tensor in stacks)
    aligned_to = math.gcd(16, *(t.alignment for t in stacks), *(_stored(t).leading * t.itemsize for t in stacks))
    slowdown = _SLOWDOWN_IN_16_BITS.get(aligned_to, 4) if a.itemsize == 2 else 1
    seconds = 2 * traits.launch_seconds + slowdown * math.hypot(nbytes / traits.bandwidth, arithmetic)
    return Candidate(
        engine=ENGINE, name="gemm", estimate=seconds, prepare=prepare, workspace_size=room + WORKSPACE_ALIGNMENT
    )


def _stored(stack: Tensor) -> StoredMatrices:
    found = as_matrices(stack)
    assert found, stack
    return found
