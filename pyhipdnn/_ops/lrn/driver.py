"""MIOpenDriver's `lrn` command."""

from typing import Any

from pyhipdnn._core.driver_flags import Command, Flags
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.lrn.problem import LRN, LRNBackward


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


COMMANDS = [
    Command("lrn", _lrn, "ABFHKNWcmn", "n batchsize 100, N lrnN 5, A alpha 0.001, B beta 0.75, K lrnK 1, m mode within")
]
