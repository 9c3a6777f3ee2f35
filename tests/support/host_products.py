"""NumPy's product in place of a GPU's BLAS, so that the steps around it can be checked without one."""

import contextlib
import ctypes
from unittest import mock

import numpy as np

from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import as_matrices


def _array(tensor, address):
    memory = (ctypes.c_char * tensor.span[1]).from_address(address)
    return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), memory, 0, tensor.strides)


def product(a, b, c, device, *, allow_tf32):
    assert all(map(as_matrices, (a, b, c)))

    @np.errstate(all="ignore")
    def run(pointers, workspace, stream):
        left, right, result = map(_array, (a, b, c), pointers)
        result[...] = left.astype(float) @ right.astype(float)

    return Candidate(engine="blas", name="gemm", estimate=1e-6, prepare=lambda: run)


@contextlib.contextmanager
def in_convolutions():
    with (
        mock.patch("pyhipdnn._ops.conv.blas.gpu.product", product),
        mock.patch("pyhipdnn._ops.conv.blas.winograd.product", product),
    ):
        yield
