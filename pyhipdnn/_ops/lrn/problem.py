"""Local response normalisation, forward and backward."""

from dataclasses import dataclass
from typing import ClassVar

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor

_WINDOW_OPTIONS = ("size", "alpha", "beta", "k", "mode", "convention", "channel_axis")


@dataclass(frozen=True, kw_only=True, repr=False)
class LRNProblem(Problem):
    """What the two directions share."""

    is_backward: ClassVar[bool]

    x: Tensor
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    mode: str = "across"
    convention: str = "miopen"
    channel_axis: int = 1
    scale: Tensor | None = None

    def _check(self) -> None:
        self._set("mode", checks.choice("mode", self.mode, ("across", "within")))
        self._set("convention", checks.choice("convention", self.convention, ("miopen", "torch", "tensorflow")))
        if self.mode == "within" and self.convention != "miopen":
            raise ValueError(f"mode='within' has only convention='miopen', not {self.convention!r}")
        checks.rank(f"x with mode={self.mode!r}", self.x, *((2, 5) if self.mode == "across" else (4, 4)))
        self._set("channel_axis", checks.axis("channel_axis", self.channel_axis, self.x))
        if self.mode == "within" and self.channel_axis == 0:
            raise ValueError("with mode='within' axis 0 is the batch, so channel_axis must not be 0")
        self._set("size", checks.integer("size", self.size, 1))
        if self.convention == "tensorflow" and self.size % 2 == 0:
            raise ValueError(f"convention='tensorflow' needs an odd size, not {self.size}")
        if checks.real("k", self.k) <= 0:
            raise ValueError(f"k must be positive, not {self.k}")
        for name in ("alpha", "beta", "k"):
            self._set(name, checks.representable(name, getattr(self, name), self.x, normal=name == "k"))

    def features(self) -> Features:
        return streaming_features(self, self.mode, self.channel_axis, self.size)

    @property
    def window_axes(self) -> tuple[int, ...]:
        if self.mode == "across":
            return (self.channel_axis,)
        return tuple(axis for axis in (1, 2, 3) if axis != self.channel_axis)

    @property
    def reach(self) -> tuple[int, int]:
        """How far the forward window extends towards lower and towards higher indices."""
        short, long = (self.size - 1) // 2, self.size // 2
        return (long, short) if self.convention == "torch" else (short, long)

    @property
    def divisor(self) -> int:
        """What alpha is divided by."""
        return 1 if self.convention == "tensorflow" else int(self.size ** len(self.window_axes))


@dataclass(frozen=True, kw_only=True, repr=False)
class LRN(LRNProblem):
    operator = "lrn"
    is_backward = False
    function = "local_response_norm"
    INPUTS = ("x",)
    OUTPUTS = ("out", "scale")
    OPTIONS = (*_WINDOW_OPTIONS, "return_scale")

    return_scale: bool = False

    def _check(self) -> None:
        super()._check()
        self._set("return_scale", checks.flag("return_scale", self.return_scale))
        if self.return_scale:
            self._settle_output("scale", self.x.like(dtype=self.x.compute_dtype))
        elif self.scale:
            raise ValueError("an output for the scale needs return_scale=True")

    def gradients(self) -> dict[str, Problem]:
        window = {name: getattr(self, name) for name in _WINDOW_OPTIONS}
        return {"x": LRNBackward(dy=self.out, x=self.x, scale=self.scale, **window)}


@dataclass(frozen=True, kw_only=True, repr=False)
class LRNBackward(LRNProblem):
    operator = "lrn_backward"
    is_backward = True
    function = "local_response_norm_backward"
    INPUTS = ("dy", "x", "scale")
    OPTIONS = _WINDOW_OPTIONS
    POSITIONAL = 2

    dy: Tensor

    def _check(self) -> None:
        checks.matches("x", self.x, self.dy.dtype, self.dy.shape)
        checks.matches("scale", self.scale, self.x.compute_dtype, self.x.shape)
        super()._check()

    def gradients(self) -> dict[str, Problem]:
        return {}
