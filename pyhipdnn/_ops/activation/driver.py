"""MIOpenDriver's `activ` command."""

from pyhipdnn._core.activations import IDENTITY, Activation
from pyhipdnn._core.driver_flags import Command, Described, Flags, shape_flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward

# By miopenActivationMode_t: our name, and our parameters that alpha, beta and gamma give.
_ACTIVATIONS = (
    ("identity",),
    ("sigmoid",),
    ("tanh", "alpha", "beta"),
    ("relu",),
    ("softplus",),
    ("abs",),
    ("rectified_power", "shift", "scale", "exponent"),
    ("clamp", "upper"),
    ("leaky_relu", "negative_slope"),
    ("elu", "alpha"),
    ("clamp", "lower", "upper"),
)


def read_activation(flags: Flags, prefix: str, mode_flag: str = "mode") -> Activation:
    if (mode := flags.integer(prefix + mode_flag, 0)) >= len(_ACTIVATIONS):
        raise NotSupportedError(f"activation mode {mode}")
    name, *parameters = _ACTIVATIONS[mode]
    pairs = zip(parameters, ("alpha", "beta", "gamma"), strict=False)
    return Activation(name, **{ours: flags.real(prefix + theirs) for ours, theirs in pairs})


def _activ(flags: Flags, dtype: str) -> list[Problem]:
    forward = Activate(x=Tensor.dense(dtype, flags.shape()), activation=read_activation(flags, ""))
    return flags.both_ways(forward)


def activation_flags(activation: Activation | None, prefix: str) -> dict[str, object] | None:
    """Of the first mode that has all its changed parameters."""
    activation = activation or IDENTITY
    activation = Activation("clamp", upper=6) if activation.name == "relu6" else activation
    for mode, (name, *parameters) in enumerate(_ACTIVATIONS):
        if name == activation.name and activation.changed_parameters.keys() <= set(parameters):
            pairs = zip(parameters, ("alpha", "beta", "gamma"), strict=False)
            return {f"{prefix}mode": mode} | {prefix + theirs: activation.parameters[ours] for ours, theirs in pairs}
    return None


def write(problem: Activate | ActivateBackward) -> Described:
    if not (mode := activation_flags(problem.activation, "")) or problem.x.dtype == "bfloat16":
        return None
    return "activ", shape_flags(problem.x.shape) | mode | {"forw": 1 + isinstance(problem, ActivateBackward)}


COMMANDS = [Command("activ", _activ, "ncHWmFABG", "n batchsize 100, m mode 3, A alpha 1, B beta 1, G gamma 1")]
