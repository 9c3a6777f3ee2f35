"""The "blas" engine, on rocBLAS, cuBLAS or NumPy. It runs what an operator's `blas` part offers."""

import numpy as np

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate, Engine
from pyhipdnn._engines.blas.libraries import LOADERS
from pyhipdnn._engines.blas.products import ENGINE


class BLAS(Engine):
    name = ENGINE

    def candidates(self, problem: Problem, device: Device) -> list[Candidate]:
        if not (products := problem.part("blas")):
            raise Declined("it runs only convolutions and products of matrices")
        if any(tensor and not tensor.size for tensor in problem.operands):
            raise Declined("an array is empty, so there is nothing to multiply")
        found: list[Candidate] = products.candidates(problem, device)
        return found

    def is_standby(self, problem: Problem) -> bool:
        return not problem.part("blas")

    def version(self, device: Device) -> str:
        if device.traits.is_gpu:
            return LOADERS[device.traits.target]().version
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return f"NumPy {np.__version__}, {blas['name']} {blas.get('version', '')}".rstrip()
