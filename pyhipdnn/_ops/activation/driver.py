"""MIOpenDriver's `activ` command."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.driver_flags import Command, Flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.problem import Activate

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


COMMANDS = [Command("activ", _activ, "ncHWmFABG", "n batchsize 100, m mode 3, A alpha 1, B beta 1, G gamma 1")]
