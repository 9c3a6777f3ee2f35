"""The activations and their parameters."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import Tensor

ACTIVATIONS: dict[str, dict[str, float | str]] = {
    "identity": {},
    "relu": {},
    "leaky_relu": {"negative_slope": 0.01},
    "clamp": {"lower": 0.0, "upper": math.inf, "negative_slope": 0.0},
    "abs": {},
    "sigmoid": {},
    "tanh": {"alpha": 1.0, "beta": 1.0},
    "elu": {"alpha": 1.0},
    "softplus": {"beta": 1.0},
    "silu": {"beta": 1.0},
    "gelu": {"approximate": "none"},
    "rectified_power": {"shift": 0.0, "scale": 1.0, "exponent": 1.0},
    "relu6": {},
    "hardsigmoid": {"alpha": 1 / 6, "beta": 0.5},
    "hardswish": {},
    "mish": {},
}
_BOUNDS = ("lower", "upper")


class Activation:
    """An activation with its parameters, such as `Activation("clamp", upper=6)`. Frozen and hashable."""

    __module__ = "pyhipdnn"
    name: str
    parameters: Mapping[str, Any]
    """Every parameter, defaults included."""
    _key: tuple[object, ...]

    def __init__(self, name: str, **parameters: object) -> None:
        name = checks.choice("activation", name, ACTIVATIONS)
        defaults = ACTIVATIONS[name]
        if unknown := sorted(parameters.keys() - defaults.keys()):
            raise TypeError(f"{name} has no parameter {unknown[0]!r}; it takes {', '.join(defaults) or 'none'}")
        values: dict[str, Any] = {
            key: checks.choice(key, value, ("none", "tanh"))
            if key == "approximate"
            else checks.real(key, value, may_be_infinite=key in _BOUNDS)
            for key, value in (defaults | parameters).items()
        }
        if name == "clamp" and values["lower"] > values["upper"]:
            raise ValueError(f"lower={values['lower']} must be at most upper={values['upper']}")
        if name == "clamp" and math.inf in (values["lower"], -values["upper"]):
            raise ValueError(f"lower={values['lower']} and upper={values['upper']} leave no finite value")
        if name == "softplus" and values["beta"] == 0:
            raise ValueError("beta of softplus must not be 0")
        vars(self).update(name=name, parameters=MappingProxyType(values), _key=(name, *values.values()))

    @property
    def changed_parameters(self) -> dict[str, Any]:
        return {key: value for key, value in self.parameters.items() if value != ACTIVATIONS[self.name][key]}

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("an Activation is frozen")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Activation, self.name, **self.parameters), ()

    def __repr__(self) -> str:
        keywords = "".join(f", {key}={value!r}" for key, value in self.changed_parameters.items())
        return f"Activation({self.name!r}{keywords})"


IDENTITY = Activation("identity")
_by_name = functools.lru_cache(32)(Activation)


def checked_activation(value: object, x: Tensor) -> Activation:
    if not isinstance(value, str | Activation):
        raise TypeError(f"activation must be a name or an Activation, not {checks.shown(value)}")
    activation = _by_name(value) if isinstance(value, str) else value
    for name, number in activation.parameters.items():
        may_round_to_no_bound = (name == "lower" and number < 0) or (name == "upper" and number > 0)
        if isinstance(number, float) and not may_round_to_no_bound:
            checks.representable(name, number, x, normal=activation.name == "softplus")
    return activation


def fused_activation(value: object, x: Tensor) -> Activation | None:
    """The activation that follows another operator; None and the identity are one problem."""
    activation = IDENTITY if value is None else checked_activation(value, x)
    return None if activation == IDENTITY else activation
