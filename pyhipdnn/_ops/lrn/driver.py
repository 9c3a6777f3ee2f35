"""MIOpenDriver's `lrn` command."""

from typing import Any

from pyhipdnn._core.driver_flags import Command, Described, Flags, shape_flags
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.lrn.problem import LRN, LRNBackward, LRNProblem


def _lrn(flags: Flags, dtype: str) -> list[Problem]:
    x = Tensor.dense(dtype, flags.shape())
    options: dict[str, Any] = {
        "size": flags.integer("lrnN"),
        "alpha": flags.real("alpha"),
        "beta": flags.real("beta"),
        "k": flags.real("lrnK"),
        # The driver takes the words; the log prints the numbers.
        "mode": "within" if flags.choice("mode", ("within", "cross", "0", "1")) in ("within", "0") else "across",
    }
    trains = flags.integer("forw", 0, 2) != 1 and (flags.has("forw") or not flags.direction)
    backward = LRNBackward(dy=x, x=x, scale=x.like(dtype=x.compute_dtype), **options)
    return flags.directions(Forward=LRN(x=x, return_scale=trains, **options), Backward=backward)


def write(problem: LRNProblem) -> Described:
    if problem.channel_axis != 1 or problem.x.dtype == "bfloat16":
        return None
    alpha = problem.alpha * (problem.size if problem.convention == "tensorflow" else 1)
    window = {"lrnN": problem.size, "alpha": alpha, "beta": problem.beta, "lrnK": problem.k}
    mode = "cross" if problem.mode == "across" else "within"
    return "lrn", shape_flags(problem.x.shape) | window | {"mode": mode, "forw": 1 + problem.is_backward}


COMMANDS = [
    Command("lrn", _lrn, "ABFHKNWcmn", "n batchsize 100, N lrnN 5, A alpha 0.001, B beta 0.75, K lrnK 1, m mode within")
]
