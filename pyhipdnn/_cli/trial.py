"""One small convolution, by which `doctor` holds our kernel, CuPy's and the vendor's to the same result."""

import copy
import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pyhipdnn import reference
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._costs import known_costs
from pyhipdnn._devices import Device
from pyhipdnn._engines import Candidate, Engine
from pyhipdnn._engines.blas.products import product
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._planning.choice import preference
from pyhipdnn.kernels.lang.launch import CodeObject, Kernel

_TAPS, _SIDE = 3, 8
_X_SHAPE, _W_SHAPE = (2, 8, _SIDE + _TAPS - 1, _SIDE + _TAPS - 1), (16, 8, _TAPS, _TAPS)
_PROBLEM = Problem.parse(f"conv x={Tensor.dense('float32', _X_SHAPE)} w={Tensor.dense('float32', _W_SHAPE)}")
# Whole numbers, so that a right result is all but exact however it is summed.
_X, _W = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in (_X_SHAPE, _W_SHAPE))
_TOLERANCE = 0.01


class WrongResult(Exception):
    pass


def _own_candidate(device: Device) -> Candidate:
    """One that is a single kernel on every device."""
    return next(each for each in Handwritten().candidates(_PROBLEM, device) if len(each.kernels) == 1)


def own_kernel(device: Device) -> Kernel:
    [kernel] = _own_candidate(device).kernels
    return kernel


def try_own_kernel(device: Device, code: CodeObject) -> None:
    """Runs this very code, whatever the device has loaded or cached."""
    fresh = copy.copy(device)
    fresh.loaded = {own_kernel(device): device.load_code(code)}
    _run(_own_candidate(fresh), fresh)


def try_vendor(device: Device, engine: Engine) -> None:
    """Takes a method that needs none of our kernels, so that their faults do not count against it."""
    with device.selected():
        alone = [candidate for candidate in engine.candidates(_PROBLEM, device) if not candidate.kernels]
        _run(preference(_PROBLEM, known_costs(device), alone)[0].candidate, device)


def try_blas(device: Device) -> None:
    """NumPy unfolds the windows, for the same reason."""
    windows = sliding_window_view(_X, (_TAPS, _TAPS), (2, 3)).transpose(0, 1, 4, 5, 2, 3)
    matrices = _W.reshape(1, len(_W), -1), windows.reshape(len(_X), -1, _SIDE**2)
    unwritten = np.full((*_PROBLEM.out.shape[:2], _SIDE**2), np.nan, np.float32)
    a, b, c = (Tensor.dense("float32", array.shape) for array in (*matrices, unwritten))
    with device.selected():
        candidate = product(a.broadcast((len(_X), *a.shape[1:])), b, c, device, allow_tf32=False)
        _compare(_result(candidate, [*map(np.ascontiguousarray, matrices), unwritten], device))


def try_cupy(device: Device) -> None:
    x, w = device.upload(_X), device.upload(_W)
    terms = (
        x[:, None, :, row : row + _SIDE, column : column + _SIDE] * w[:, :, row, column, None, None]
        for row, column in itertools.product(range(_TAPS), repeat=2)
    )
    _compare(device.download(sum(term.sum(axis=2) for term in terms)))


def _run(candidate: Candidate, device: Device) -> None:
    _compare(_result(candidate, [_X, _W, None, None, np.full(_PROBLEM.out.shape, np.nan, np.float32)], device))


def _result(candidate: Candidate, operands: list[Any], device: Device) -> NDArray[np.float32]:
    """The last operand, afterwards."""
    arrays = [None if array is None else device.upload(array) for array in operands]
    addresses = [0 if array is None else device.address(array) for array in arrays]
    workspace = device.allocate(candidate.workspace_size)
    candidate.prepare()(addresses, device.address(workspace), device.stream())
    return device.download(arrays[-1]).reshape(_PROBLEM.out.shape)


def _compare(result: NDArray[np.float32]) -> None:
    if wrong := np.count_nonzero(~np.isclose(result, reference.conv(_X, _W), rtol=0, atol=_TOLERANCE)):
        raise WrongResult(f"{wrong} of {result.size} elements of a convolution differ from the reference")
