"""An engine answers a problem with its candidates, or with a reason."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device, Run
from pyhipdnn.kernels.lang.launch import Kernel


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to run one problem on one device."""

    engine: str
    name: str
    """Unique within the engine's answer, and the same for the same method on another shape."""
    estimate: float
    """Seconds, by the engine's own model."""
    prepare: Callable[[], Run]
    """Compiles or builds what the work needs. It may raise Declined."""
    workspace_size: int = 0
    kernels: Sequence[Kernel] = ()
    """The handwritten kernels that `prepare` may load."""
    deterministic: bool = True
    departures: tuple[str, ...] = ()
    """Where it breaks the library's promises. Such a candidate runs only when named or when nothing else can."""
    extra_roundings: int = 0
    """How often a partial result is rounded to the storage dtype before the final one."""
    rounds_partial_sums: bool = False
    """Whether those roundings are of parts of a sum, which may be far larger than the whole."""
    transforms: bool = False
    """Whether it is a convolution through a transform (Winograd, FFT), which spreads error and NaN further."""
    spreads_nan: bool = False
    """Whether it is a convolution in which NaN and Inf can spoil outputs beyond their window, with no transform."""
    last_resort: bool = False
    """Whether it is so slow that the caller should hear of a missing engine that would have run instead."""

    def __str__(self) -> str:
        return f"{self.engine}:{self.name}"


def least_library_seconds(problem: Problem, device: Device) -> float:
    """A floor under a library's time. It is quick to work out, and spares small problems a finer estimate."""
    return 2 * device.traits.launch_seconds + problem.nbytes / device.traits.bandwidth


class Engine(ABC):
    name: str

    @abstractmethod
    def candidates(self, problem: Problem, device: Device) -> list[Candidate]:
        """At least one candidate, with `device` current and nothing run or searched. Otherwise raises Declined."""

    def shortlist(self, problem: Problem, device: Device, favourite: str, to_beat: float) -> list[Candidate]:
        """The few candidates that a call is likely to run, for an engine whose whole list takes long to make.

        `favourite` names its best one, if that is known. It may answer with none if it cannot beat `to_beat` seconds.
        """
        return self.candidates(problem, device)

    @abstractmethod
    def version(self, device: Device) -> str:
        """What a measurement of this engine holds for. Raises Unavailable."""

    def is_standby(self, problem: Problem) -> bool:
        """Whether to leave the engine unloaded unless it is named, has won a measurement, or nothing else can run."""
        return False

    def search(self, problem: Problem, device: Device) -> list[Candidate]:
        """The candidates after whatever slow search the engine has. Only tuning asks."""
        return self.candidates(problem, device)
