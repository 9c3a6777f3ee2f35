"""MIOpenDriver's `softmax` command."""

import math

from pyhipdnn._core.driver_flags import Command, Described, Flags, shape_flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.softmax.problem import LogSoftmax, Softmax, SoftmaxProblem

_LOGARITHM = 2


def _softmax(flags: Flags, dtype: str) -> list[Problem]:
    if (flags.real("alpha"), flags.real("beta")) != (1, 0):
        raise NotSupportedError("softmax blended into its output (-A, -B)")
    shape, kind = flags.shape(), LogSoftmax if flags.integer("algorithm", 0, 2) == _LOGARITHM else Softmax
    if not flags.integer("mode", 0, 1):  # over each whole image
        shape = (shape[0], math.prod(shape[1:]))
    forward = kind(x=Tensor.dense(dtype, shape), axis=1)
    return flags.both_ways(forward)


def write(problem: SoftmaxProblem) -> Described:
    if problem.axis != 1:
        return None
    flags = {"algorithm": _LOGARITHM if problem.is_log else 1, "mode": int(problem.first.rank > 2)}
    return "softmax", shape_flags(problem.first.shape) | flags | {"forw": 1 + problem.is_backward}


COMMANDS = [Command("softmax", _softmax, "ncHWFam", "n batchsize 100, a algorithm 1, m mode 1, A alpha 1, B beta 0")]
