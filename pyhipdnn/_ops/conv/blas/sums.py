"""Long sums, added as a tree so that their error hardly grows with their length."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Term = Callable[[int, Array, Sequence[Array]], None]
"""Writes the term of an index into an array, and may overwrite the spare arrays."""

# BLAS may add a product's terms one after another, losing half an ulp on each. These many leave room for the tree
# within the promised 1e-5 and 1e-13.
BLAS_TERMS = {np.dtype("float32"): 128, np.dtype("float64"): 512}
_BRANCHES = 8


def spares_needed(count: int) -> int:
    return 0 if count == 1 else 1 + spares_needed(-(-count // _BRANCHES))


def add_up(term: Term, indices: range, total: Array, spares: Sequence[Array]) -> None:
    if len(indices) == 1:
        term(indices[0], total, spares)
        return
    span = _BRANCHES ** (spares_needed(len(indices)) - 1)
    add_up(term, indices[:span], total, spares)
    for start in range(span, len(indices), span):
        add_up(term, indices[start : start + span], spares[0], spares[1:])
        total += spares[0]


def slices_needed(depth: int, dtype: np.dtype[Any]) -> int:
    return -(-depth // BLAS_TERMS[dtype])


def multiply(left: Array, right: Array, product: Array, spares: Sequence[Array]) -> None:
    """`product = left @ right`, in slices of the inner axis."""
    depth = left.shape[-1]
    if depth == 1:  # as in a depthwise data gradient; NumPy's matmul would take its slow loop
        np.multiply(left, right, out=product)
        return
    count = slices_needed(depth, product.dtype)

    def term(index: int, into: Array, _: Sequence[Array]) -> None:
        inner = slice(depth * index // count, depth * (index + 1) // count)
        np.matmul(left[..., inner], right[..., inner, :], out=into)

    add_up(term, range(count), product, spares)
