"""The problems of `linear`, and of a graph's product of matrices."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, fused_activation
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import MAX_RANK, Tensor


class LinearGradients(NamedTuple):
    dx: Any
    dw: Any
    dbias: Any


@dataclass(frozen=True, kw_only=True, repr=False)
class Multiplication(Problem):
    allow_tf32: bool = False

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows of all the result's matrices, their columns, and the terms of each sum."""
        return math.prod(self.out.shape[:-1]), self.out.shape[-1], self.first.shape[-1]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.sizes)

    def _check(self) -> None:
        self._set("allow_tf32", checks.flag("allow_tf32", self.allow_tf32))

    def features(self) -> Features:
        is_fused = any(getattr(self, name, None) for name in ("bias", "residual", "activation"))
        is_even = self.sizes[1] % 8 == self.sizes[2] % 8 == 0
        tags = (f"{8 * self.first.itemsize}-bit", "fused" if is_fused else "plain", "even" if is_even else "odd")
        return Features(tags + ("tf32",) * self.allow_tf32, tuple([size or 1 for size in self.sizes]))

    def gradients(self) -> dict[str, Problem]:
        return {}


def _check_factors(x: Tensor, w: Tensor, dtype: str) -> tuple[int, ...]:
    """Returns the shape of their product."""
    checks.rank("x", x, 1, MAX_RANK)
    checks.rank("w", w, 2, 2)
    checks.matches("x", x, dtype, x.shape)
    checks.matches("w", w, dtype, w.shape)
    if w.shape[1] != x.shape[-1]:
        raise ValueError(f"w must have shape (outputs, {x.shape[-1]}) for x of shape {x.shape}, not {w.shape}")
    return (*x.shape[:-1], w.shape[0])


@dataclass(frozen=True, kw_only=True, repr=False)
class Linear(Multiplication):
    operator = function = "linear"
    INPUTS = ("x", "w", "bias", "residual")
    OPTIONS = ("activation", "allow_tf32")
    POSITIONAL = 2

    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: Activation | None = None

    def _check(self) -> None:
        super()._check()
        shape = _check_factors(self.x, self.w, self.x.dtype)
        if self.bias:
            checks.matches("bias", self.bias, self.bias.dtype, shape[-1:])
        checks.matches("residual", self.residual, self.x.dtype, shape)
        self._set("activation", fused_activation(self.activation, self.x))

    def default_output(self) -> Tensor:
        return self.x.like(shape=(*self.x.shape[:-1], self.w.shape[0]))

    def gradients(self) -> dict[str, Problem]:
        if self.activation:  # its own gradient has to come first
            return {}
        gradient = LinearBackward(dy=self.out.like(), x=self.x, w=self.w, allow_tf32=self.allow_tf32)
        return dict.fromkeys(("x", "w", *["bias"] * bool(self.bias)), gradient)


@dataclass(frozen=True, kw_only=True, repr=False)
class LinearBackward(Multiplication):
    operator = function = "linear_backward"
    INPUTS = ("dy", "x", "w")
    OUTPUTS = ("out", "dw", "dbias")
    OPTIONS = ("allow_tf32",)
    POSITIONAL = 3
    RESULTS = LinearGradients._make

    dy: Tensor
    x: Tensor
    w: Tensor
    dw: Tensor | None = None
    dbias: Tensor | None = None

    @property
    def flops(self) -> int:
        return 2 * super().flops

    def _check(self) -> None:
        super()._check()
        checks.matches("dy", self.dy, self.dy.dtype, _check_factors(self.x, self.w, self.dy.dtype))
        self._settle_output("dw", self.w.like(dtype=self.x.compute_dtype))
        self._settle_output("dbias", Tensor.dense(self.x.compute_dtype, self.w.shape[:1]))

    def default_output(self) -> Tensor:
        return self.dy.like(shape=self.x.shape)


@dataclass(frozen=True, kw_only=True, repr=False)
class MatMul(Multiplication):
    """`a @ b`, for stacks of matrices with the same leading axes. `out` may have their compute dtype."""

    operator = "matmul"
    function = None
    INPUTS = ("a", "b")
    OPTIONS = ("allow_tf32",)
    POSITIONAL = 2

    a: Tensor
    b: Tensor

    def _check(self) -> None:
        super()._check()
        checks.rank("a", self.a, 2, MAX_RANK)
        checks.matches("b", self.b, self.a.dtype, (*self.a.shape[:-2], self.a.shape[-1], *self.b.shape[-1:]))
        checks.rank("b", self.b, self.a.rank, self.a.rank)

    def default_output(self) -> Tensor:
        return Tensor.dense(self.a.dtype, (*self.a.shape[:-1], self.b.shape[-1]))

    def output_dtypes(self) -> tuple[str, ...]:
        return (self.a.compute_dtype,)
