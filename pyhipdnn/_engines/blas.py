"""The "blas" engine. It runs what an operator's `blas` folder offers, and declines one that has none."""

import numpy as np

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate, Engine


class BLAS(Engine):
    name = "blas"

    def candidates(self, problem: Problem, device: Device) -> list[Candidate]:
        if not (products := problem.part("blas")):
            raise Declined("it runs only convolutions")
        if device.traits.is_gpu:
            raise Declined("it runs only on the CPU")
        found: list[Candidate] = products.candidates(problem, device)
        return found

    def is_standby(self, problem: Problem) -> bool:
        return not problem.part("blas")

    def version(self, device: Device) -> str:
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return f"NumPy {np.__version__}, {blas['name']} {blas.get('version', '')}".rstrip()
