"""The "blas" engine, on rocBLAS, cuBLAS or NumPy. It runs what an operator's `blas` part offers."""

import numpy as np

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate, Engine, least_library_seconds
from pyhipdnn._engines.blas.libraries import LOADERS
from pyhipdnn._engines.blas.products import ENGINE
from pyhipdnn.kernels.lang.launch import Kernel


class BLAS(Engine):
    name = ENGINE

    def candidates(self, problem: Problem, device: Device) -> list[Candidate]:
        if not (products := problem.part("blas")):
            raise Declined("it runs only convolutions and products of matrices")
        if any(tensor and not tensor.size for tensor in problem.operands):
            raise Declined("an array is empty, so there is nothing to multiply")
        if device.traits.is_gpu and device.is_present:
            LOADERS[device.traits.target]()  # raises if the library is missing
        found: list[Candidate] = products.candidates(problem, device)
        return found

    def helper_kernels(self, problem: Problem, device: Device) -> list[Kernel]:
        """The handwritten kernels around its products."""
        try:
            return [kernel for candidate in self.candidates(problem, device) for kernel in candidate.kernels]
        except Declined:
            return []

    def shortlist(self, problem: Problem, device: Device, favourite: str, to_beat: float) -> list[Candidate]:
        """Where the part knows its `least_seconds`, a call that cannot gain spares itself loading the library."""
        least = getattr(problem.part("blas"), "least_seconds", None)
        may_pass = not favourite and problem.out.size and problem.first.size
        if (
            least
            and may_pass
            and (least_library_seconds(problem, device) > to_beat or least(problem, device) > to_beat)
        ):
            return []
        return self.candidates(problem, device)

    def is_standby(self, problem: Problem) -> bool:
        return not problem.part("blas")

    def version(self, device: Device) -> str:
        if device.traits.is_gpu:
            return LOADERS[device.traits.target]().version
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return f"NumPy {np.__version__}, {blas['name']} {blas.get('version', '')}".rstrip()
