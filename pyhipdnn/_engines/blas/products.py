"""Products of stacks of matrices on a GPU's BLAS."""

import math
from collections.abc import Sequence

from pyhipdnn._core.checks import C_INT_MAX
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import FULL_ALIGNMENT, Tensor
from pyhipdnn._devices import Device, Run, Stream, Traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas import with_bias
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
_SECONDS_PER_INSTRUCTION_OF_A_SUM = 12e-9
"""If it is not split, so that one unit goes through all its terms."""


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
    # BLAS writes by columns. A result that lies by rows is the product of the transposes, in the other order.
    is_swapped, traits = _stored(c).is_transposed, device.traits
    stacks = _transposes(a, b, c) if is_swapped else [a, b, c]
    gemm = _gemm(stacks, allow_tf32=allow_tf32)
    parts = min(gemm.terms // _TERMS_IN_A_PART, _MOST_PARTS, _RESULTS_THAT_FILL_A_UNIT * traits.units // c.size)
    # In float32 cuBLAS splits only with all that it would take by itself, and is then twice as fast.
    wanted = 0 if parts < 2 else 4 * c.size * parts if a.itemsize == 2 else LARGEST_WORKSPACE
    room, index = min(max(wanted, _LEAST_WORKSPACE), LARGEST_WORKSPACE), device.index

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

    seconds = _seconds(stacks, gemm, traits)
    return Candidate(
        engine=ENGINE, name="gemm", estimate=seconds, prepare=prepare, workspace_size=room + WORKSPACE_ALIGNMENT
    )


def product_with_bias(
    a: Tensor, b: Tensor, residual: Tensor | None, c: Tensor, device: Device, *, allow_tf32: bool
) -> Candidate | None:
    """`c = a @ b + bias + residual` for one matrix, if they suit. The bias is dense, aligned and of their dtype."""
    stacks, traits = _transposes(a, b, c), device.traits
    if not all(map(as_matrices, stacks)) or _stored(stacks[2]).is_transposed or residual not in (None, c):
        return None
    if a.dtype == "float64" or _alignment(stacks) < FULL_ALIGNMENT:
        return None
    gemm = _gemm(stacks, allow_tf32=allow_tf32)

    def prepare() -> Run:
        run = with_bias.LOADERS[traits.target]().multiplier(gemm, device.index, has_residual=bool(residual))
        return lambda pointers, workspace, stream: run((pointers[1], pointers[0], *pointers[2:]), workspace, stream)

    unsplit = traits.launch_seconds + _instructions(gemm) * _SECONDS_PER_INSTRUCTION_OF_A_SUM
    seconds = max(_seconds([*stacks, *[c] * bool(residual)], gemm, traits), unsplit)
    return Candidate(engine=ENGINE, name="gemm-with-bias", estimate=seconds, prepare=prepare)


def _transposes(a: Tensor, b: Tensor, c: Tensor) -> list[Tensor]:
    return [tensor.arranged((0, 2, 1)) for tensor in (b, a, c)]


def _gemm(stacks: Sequence[Tensor], *, allow_tf32: bool) -> Gemm:
    (count, rows, columns), terms = stacks[2].shape, stacks[0].shape[2]
    if (longest := max(count, rows, columns, terms)) > C_INT_MAX:
        raise Declined(f"BLAS counts with 32 bits, and a matrix has a side of {longest}")
    a, b, c = map(_stored, stacks)
    return Gemm(count, rows, columns, terms, a, b, c, uses_tf32=allow_tf32 and a.dtype == "float32")


def _alignment(stacks: Sequence[Tensor]) -> int:
    """Of all their lines."""
    return math.gcd(*(t.alignment for t in stacks), *(_stored(t).leading * t.itemsize for t in stacks))


def _instructions(gemm: Gemm) -> float:
    """For one element of the result."""
    return MULTIPLY_ADD_INSTRUCTIONS["tf32" if gemm.uses_tf32 else gemm.a.dtype] * gemm.terms


def _seconds(stacks: Sequence[Tensor], gemm: Gemm, traits: Traits) -> float:
    nbytes = sum(min(tensor.nbytes, tensor.span[1]) for tensor in stacks)
    slowdown = _SLOWDOWN_IN_16_BITS.get(_alignment(stacks), 4) if stacks[0].itemsize == 2 else 1
    busy = math.hypot(nbytes / traits.bandwidth, _instructions(gemm) * stacks[2].size / traits.instruction_rate)
    return 2 * traits.launch_seconds + slowdown * busy


def _stored(stack: Tensor) -> StoredMatrices:
    found = as_matrices(stack)
    assert found, stack
    return found
