"""How near a time comes to what the device could do at best."""

from typing import Literal, NamedTuple

from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Traits
from pyhipdnn._engines.blas.products import MULTIPLY_ADD_INSTRUCTIONS


class Roof(NamedTuple):
    """The device's limits for one problem. They follow from its driver's figures, or for a CPU from typical ones."""

    nbytes: int
    flops: int
    """For an operator that sums no products, one for each element of its result."""
    bandwidth: float
    peak_flops: float

    @classmethod
    def of(cls, problem: Problem, traits: Traits) -> "Roof":
        dtype, flops = problem.first.dtype, getattr(problem, "flops", None)
        dtype = "tf32" if dtype == "float32" and problem.options.get("allow_tf32") else dtype
        on_matrix_units = traits.is_gpu and flops and MULTIPLY_ADD_INSTRUCTIONS[dtype] < 1
        instructions = MULTIPLY_ADD_INSTRUCTIONS[dtype] if on_matrix_units else 2 if dtype == "float64" else 1
        return cls(
            problem.nbytes, flops or problem.out.size, traits.bandwidth, 2 * traits.instruction_rate / instructions
        )

    @property
    def bound_by(self) -> Literal["memory", "arithmetic"]:
        return "memory" if self.nbytes / self.bandwidth >= self.flops / self.peak_flops else "arithmetic"

    @property
    def least_seconds(self) -> float:
        return max(self.nbytes / self.bandwidth, self.flops / self.peak_flops)

    def speed(self, seconds: float) -> str:
        """In the unit of the limit that binds."""
        if self.bound_by == "memory":
            return f"{self.nbytes / seconds / 1e9:,.1f} GB/s"
        return f"{self.flops / seconds / 1e9:,.1f} GFLOP/s"
