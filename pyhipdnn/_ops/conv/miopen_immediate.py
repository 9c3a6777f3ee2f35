"""Convolution in MIOpen's immediate mode, which needs no search and names its solutions alike on every handle."""

import contextlib
import ctypes
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.settings import log
from pyhipdnn._devices import Run
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import WORKSPACE, Address, Vendor
from pyhipdnn._engines.vendor.library import Descriptor, Library, VendorError, ints, result
from pyhipdnn._engines.vendor.miopen_api import (
    ALGORITHMS,
    CONSTANTS,
    DIRECTIONS,
    NEWER_CONSTANTS,
    Performance,
    Solution,
)
from pyhipdnn._ops.conv import estimates, miopen_solutions, miopen_times
from pyhipdnn._ops.conv.plain import PlainConvolution

_MATH_TYPE = NEWER_CONSTANTS["MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE"]


@functools.cache
def _has_math_type(library: Library) -> bool:
    """Asked once, and not of releases before the tuning policy, because MIOpen prints each refusal."""
    if not library.api.SetTuningPolicy:
        return False
    try:
        library.api.SetConvolutionAttribute(library.descriptor("Convolution"), _MATH_TYPE, 1)
    except VendorError:
        return False
    return True


@functools.cache
def _adds_float16_atomically(library: Library) -> bool:
    """MIOpen too reads this only once. At 0, its assembly kernels add the parts of a sum in float32."""
    return os.environ.get("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM_ASM_PK_ATOMIC_ADD_FP16") != "0"


class ImmediateConvolution:
    def __init__(self, vendor: Vendor, geometry: PlainConvolution) -> None:
        self._vendor, self._geometry, self._api = vendor, geometry, vendor.api
        self._tensors = geometry.operands
        self._descriptors = {packed: vendor.tensor(packed) for packed in self._tensors}
        self._description = self._describe()
        self._require_same_shape()
        # Forward takes w before x, except in Find.
        self._order = (1, 0, 2) if geometry.direction == "forward" else (0, 1, 2)
        first, second, output = (self._descriptors[self._tensors[position]] for position in self._order)
        self._problem = (first, second, self._description, output)

    def _describe(self) -> Descriptor:
        geometry, api, library = self._geometry, self._api, self._vendor.library
        description = library.descriptor("Convolution")
        per_axis = map(ints, (geometry.padding, geometry.stride, geometry.dilation))
        api.InitConvolutionNdDescriptor(description, len(geometry.stride), *per_axis, CONSTANTS["miopenConvolution"])
        # Init resets all that follows.
        api.SetConvolutionGroupCount(description, geometry.groups)
        attributes = {
            CONSTANTS["MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC"]: geometry.deterministic,
            # By default gfx90a computes float16 gradients in bfloat16, which has three bits fewer.
            CONSTANTS["MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL"]: 0,
        }
        if _has_math_type(library):
            attributes[_MATH_TYPE] = NEWER_CONSTANTS[
                "miopenMathDefault" if geometry.allow_tf32 else "miopenMathPedantic"
            ]
        for attribute, value in attributes.items():
            api.SetConvolutionAttribute(description, attribute, value)
        return description

    def _require_same_shape(self) -> None:
        """MIOpen does not check the response's shape when it runs, and computes it with 32 bits."""
        geometry = self._geometry
        rank, shape = ctypes.c_int(), ints([0] * len(geometry.response.shape))
        inputs = (self._descriptors[geometry.image], self._descriptors[geometry.filters])
        self._api.GetConvolutionNdForwardOutputDim(self._description, *inputs, ctypes.byref(rank), shape)
        if tuple(shape) != geometry.response.shape:
            raise Declined(f"MIOpen expects a response of shape {tuple(shape)}, not {geometry.response.shape}")

    def _function(self, pattern: str) -> Any:
        return getattr(self._api, pattern.format(DIRECTIONS[self._geometry.direction]))

    def _operands(self, order: tuple[int, ...], addresses: Any) -> list[object]:
        first, second, output = ((self._descriptors[self._tensors[at]], addresses[at]) for at in order)
        return [*first, *second, self._description, *output]

    def methods(self, *, naive: bool = True) -> list[Candidate]:
        """Those that keep our promises first, and then by their estimates."""
        solutions, methods = self._solutions(), []
        times = miopen_times.seconds(solutions, self._geometry, self._vendor.device.traits)
        for solution, seconds in zip(solutions, times, strict=True):
            if naive or solution.solution_id not in miopen_solutions.NAIVE:
                with contextlib.suppress(VendorError):
                    methods.append(self._candidate(solution, seconds))
        return sorted(methods, key=lambda method: (bool(method.departures), method.estimate))

    def _solutions(self) -> list[Solution]:
        problem = (self._vendor.handle(), *self._problem)
        if not (most := result(ctypes.c_size_t, self._function("Convolution{}GetSolutionCount"), *problem)):
            return []
        count, solutions = ctypes.c_size_t(), (Solution * most)()
        self._function("Convolution{}GetSolution")(*problem, most, ctypes.byref(count), solutions)
        return list(solutions[: count.value])

    def _candidate(self, solution: Solution, seconds: float) -> Candidate:
        vendor, geometry, number = self._vendor, self._geometry, solution.solution_id
        query = self._function("Convolution{}GetSolutionWorkspaceSize")
        size = result(ctypes.c_size_t, query, vendor.handle(), *self._problem, number)
        call = vendor.call(
            self._function("Convolution{}Immediate"),
            *self._operands(self._order, [Address(position) for position in range(3)]),
            *(WORKSPACE if size else None, size, number),  # a pointer with a size of 0 is an error
            name=f"{solution.method}{number}",
            workspace_size=size,
            deterministic=geometry.deterministic and miopen_solutions.can_be_deterministic(solution, geometry),
            transforms=solution.method in ("fft", "winograd"),
        )

        def prepare() -> Run:
            self._function("Convolution{}CompileSolution")(vendor.handle(), *self._problem, number)
            return call.prepare()

        accuracy = miopen_solutions.accuracy(
            number,
            geometry,
            vendor.device.traits.arch,
            adds_float16_atomically=_adds_float16_atomically(vendor.library),
        )
        return dataclasses.replace(estimates.with_estimate(call, seconds, geometry), prepare=prepare, **accuracy)

    def find(self) -> None:
        """Find stores its timings in MIOpen's database, where immediate mode reads them in any later process."""
        device, handle = self._vendor.device, self._vendor.handle()
        count, results = ctypes.c_int(), (Performance * len(ALGORITHMS))()
        try:
            if self._api.SetConvolutionFindMode:  # by default Find answers from the database if it can
                self._api.SetConvolutionFindMode(self._description, CONSTANTS["miopenConvolutionFindModeNormal"])
            with self._tuning_policy(handle):
                # With less than this, Find skips solutions or crashes.
                size = result(ctypes.c_size_t, self._function("Convolution{}GetWorkSpaceSize"), handle, *self._problem)
                buffers = [device.allocate(nbytes) for nbytes in (*(packed.nbytes for packed in self._tensors), size)]
                *addresses, workspace = map(device.address, buffers)
                self._function("FindConvolution{}Algorithm")(
                    *(handle, *self._operands((0, 1, 2), addresses)),
                    *(len(results), ctypes.byref(count), results, workspace if size else None, size, False),
                )
        except (MemoryError, VendorError) as error:
            log.info("MIOpen's search failed, so its heuristics stand: %s", error)

    @contextlib.contextmanager
    def _tuning_policy(self, handle: ctypes.c_void_p) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            if self._api.GetTuningPolicy and self._api.SetTuningPolicy:
                previous = result(ctypes.c_int, self._api.GetTuningPolicy, handle)
                self._api.SetTuningPolicy(handle, NEWER_CONSTANTS["miopenTuningPolicySearch"])
                restore.callback(self._api.SetTuningPolicy, handle, previous)
            yield
