"""MIOpenDriver's `groupnorm`, `layernorm` and `t5layernorm` commands. `bnorm` is read beside batch norm inference."""

import re

from pyhipdnn._core.driver_flags import Command, Described, Flags, shape_flags
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.batchnorm.driver import bnorm_flags
from pyhipdnn._ops.norm.problem import GroupNorm, LayerNorm, Norm, RMSNorm

_SHAPE = re.compile(r"\d{1,10}(?:x\d{1,10}){0,4}", re.ASCII)


def _groupnorm(flags: Flags, dtype: str) -> list[Problem]:
    axes = "".join(axis for axis in "dhw" if flags.integer(f"in_{axis}", 0))
    x = Tensor.dense(dtype, flags.logged_shape() if flags.is_logged else flags.shape(axes))
    each = Tensor.dense(dtype, x.shape[1:2]) if flags.integer("mode", 0, 1) else None
    return flags.both_ways(
        GroupNorm(x=x, groups=flags.integer("num_groups"), weight=each, bias=each, eps=flags.real("eps"))
    )


def _input(flags: Flags, dtype: str) -> Tensor:
    """The driver takes the whole shape, but the log has a flag for each axis."""
    if flags.has("batchsize"):
        return Tensor.dense(dtype, flags.logged_shape())
    if not _SHAPE.fullmatch(text := flags.text("input")):
        raise ValueError(f"{flags.label('input')} must be like 100x3x32x32, not {text!r}")
    return Tensor.dense(dtype, list(map(int, text.split("x"))))


def _layernorm(flags: Flags, dtype: str) -> list[Problem]:
    x = _input(flags, dtype)
    is_unknown = flags.has("batchsize") and not flags.has("normalized_dim")
    first = x.rank - 1 if is_unknown else flags.integer("normalized_dim", 0, x.rank - 1)
    each = Tensor.dense(dtype, x.shape[first:]) if flags.integer("mode", 0, 1) else None
    return flags.both_ways(LayerNorm(x=x, weight=each, bias=each, axis=range(first, x.rank), eps=flags.real("eps")))


def _t5layernorm(flags: Flags, dtype: str) -> list[Problem]:
    x = _input(flags, dtype)
    weight = Tensor.dense(dtype, x.shape[-1:]) if flags.integer("mode", 4, 6) > 4 else None
    return flags.both_ways(RMSNorm(x=x, weight=weight, eps=flags.real("eps")))


def write(problem: Norm) -> Described:
    x, name, options = problem.x, problem.operator.removesuffix("_backward"), problem.options
    if options.get("channel_axis", 1) != 1:
        return None
    if name.startswith("batchnorm"):
        direction = {
            "forw": int(not problem.is_backward),
            "back": int(problem.is_backward),
            "run": int(bool(problem.updated)),
        }
        return "bnorm", bnorm_flags(problem) | direction
    shared = {"eps": options.get("eps"), "forw": 1 + problem.is_backward, "mode": int(bool(problem.weight))}
    if name == "group_norm" and x.rank > 3:
        groups = {"in_d": x.shape[2] * (x.rank == 5), "num_groups": options["groups"]}
        return "groupnorm", shape_flags(x.shape) | groups | shared
    shared["input"], axes = "x".join(map(str, x.shape)), options.get("axis")
    if name == "layer_norm" and axes and axes == tuple(range(axes[0], x.rank)):
        return "layernorm", shared | {"normalized_dim": axes[0]}
    if name == "rms_norm" and axes == (x.rank - 1,):
        return "t5layernorm", shared | {"mode": 6 if problem.weight else 4}
    return None


_OF_LAYERS = "n batchsize, D in_d, X input 100x3x32x32, e eps 1e-5"
COMMANDS = [
    Command(
        "groupnorm",
        _groupnorm,
        "ncgmF",
        "n batchsize 32, c in_channels 32, D in_d 14, H in_h 14, W in_w 14",
        "g num_groups 4, e eps 1e-5, m mode 0, F forw 1",
    ),
    Command("layernorm", _layernorm, "ncFm", _OF_LAYERS, "o normalized_dim 3, m mode 0, F forw 1"),
    Command("t5layernorm", _t5layernorm, "ncFm", _OF_LAYERS, "m mode 5"),
]
