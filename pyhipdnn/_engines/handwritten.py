"""The "numba" engine. It runs what an operator's `handwritten.py` offers, and declines one that has none."""

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate, Engine
from pyhipdnn._engines.chain import Chain
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn.kernels.lang.versions import language_version


class Handwritten(Engine):
    """An operator offers `specialised` kernels where its operands suit them, and one `general` kernel for any.

    It has no `general` one if it copies whatever does not suit.
    """

    name = ENGINE

    def candidates(self, problem: Problem, device: Device) -> list[Candidate]:
        return self._offered(problem, device, with_general=True)

    def shortlist(self, problem: Problem, device: Device, favourite: str, to_beat: float) -> list[Candidate]:
        return self._offered(problem, device, with_general=bool(favourite))

    def _offered(self, problem: Problem, device: Device, *, with_general: bool) -> list[Candidate]:
        if not (kernels := problem.part("handwritten")):
            raise Declined(f"it has no kernel for {problem.operator}")
        if not any(tensor.size for tensor in problem.outputs if tensor):
            return [Chain().finish(ENGINE, "empty")]
        found: list[Candidate] = kernels.specialised(problem, device)
        needs_general = not found or (with_general and hasattr(kernels, "general"))
        return [*found, kernels.general(problem, device)] if needs_general else found

    def version(self, device: Device) -> str:
        return language_version()
