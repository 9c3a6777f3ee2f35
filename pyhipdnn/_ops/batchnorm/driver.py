"""MIOpenDriver's `bnorm` command."""

from pyhipdnn._core.driver_flags import Command, Described, Flags, layout_letters, shape_flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.driver import activation_flags, read_activation
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.norm.problem import BatchNormTraining


def _direction(flags: Flags) -> str:
    if flags.direction and not (flags.has("forw") or flags.has("back")):
        return flags.direction
    forward = flags.integer("forw", 0, 2)
    if forward == 2:
        return "ForwardInference"
    return "Backward" if flags.integer("back", 0, 1) and not forward else "ForwardTraining"


def _bnorm(flags: Flags, dtype: str) -> list[Problem]:
    if not flags.integer("mode", 0, 1):
        raise NotSupportedError("per-activation batch norm (-m 0)")
    if (flags.real("alpha"), flags.real("beta")) != (1, 0):
        raise NotSupportedError("batch norm blended into its output (-A, -B)")
    x = flags.tensor("layout", dtype, flags.shape("dhw" if flags.integer("in_d", 0) else "hw"))
    # What the suffix says of the parameters' dtype differs between releases of MIOpen; hipDNN always has float32.
    each = Tensor.dense("float32", x.shape[1:2])
    activation = read_activation(flags, "activ_")
    if (direction := _direction(flags)) != "ForwardInference":
        running = each if flags.integer("run", 0, 1) else None
        training = BatchNormTraining(
            x=x, weight=each, bias=each, running_mean=running, running_var=running, activation=activation
        )
        return [training.gradients()["x"] if direction == "Backward" else training]
    var, inv_std = (None, each) if flags.integer("inverse_variance", 0, 1) else (each, None)
    return [BatchNorm(x=x, mean=each, var=var, inv_std=inv_std, weight=each, bias=each, activation=activation)]


def bnorm_flags(problem: Problem) -> dict[str, object]:
    """Those of every direction."""
    activation = problem.options["activation"] and activation_flags(problem.options["activation"], "activ_")
    return shape_flags(problem.first.shape) | {"mode": 1, "layout": layout_letters(problem.first)} | (activation or {})


def write(problem: Problem) -> Described:
    if not isinstance(problem, BatchNorm) or problem.channel_axis != 1:
        return None
    return "bnorm", bnorm_flags(problem) | {"forw": 2} | ({"inverse_variance": 1} if problem.inv_std else {})


COMMANDS = [
    Command(
        "bnorm",
        _bnorm,
        "ncHWmFb",
        "n batchsize 32, D in_d 0, m mode 0, b back 0, L layout, A alpha 1, B beta 0, I inverse_variance 0",
        "f activ_mode 0, x activ_alpha 1, y activ_beta 1, z activ_gamma 1",
        "s save, r run 0, Q ping_pong_buffers",
    )
]
