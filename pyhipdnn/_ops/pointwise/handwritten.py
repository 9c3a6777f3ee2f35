"""The one kernel for pointwise programs. Its accesses are as wide as the operands allow."""

import math

import numpy as np

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile


def specialised(problem: Pointwise, device: Device) -> list[Candidate]:
    out, tensors = problem.out, problem.operands
    axes = arguments.merged_axes(out, [arguments.offsets(tensor, out.rank) for tensor in tensors])
    extents, by_axis = zip(*[(1, [0] * len(tensors))] * max(2 - len(axes), 0), *axes, strict=True)
    views = list(zip(*by_axis, strict=True))
    # Along the innermost axis an operand repeats one value, or its elements lie side by side, or apart.
    ways = tuple(
        "absent" if not tensor else "same" if not view[-1] else "next" if view[-1] == 1 and tensor.is_whole else "apart"
        for tensor, view in zip(tensors, views, strict=True)
    )
    if device.traits.is_gpu:
        wide = [(t, view) for t, view, way in zip(tensors, views, ways, strict=True) if t and way == "next"]
        steps = (step for _, view in wide for step in view[:-1])
        chunk = arguments.widest_chunk(out, [t for t, _ in wide], *steps) if "apart" not in ways else 1
        tile = Tile((Axis(chunk),), chunk, ragged=extents[-1] % chunk > 0)
    else:
        tile = Tile((Axis(arguments.cpu_lanes(out, device.traits)),), ragged=True)
    counts = (*extents[:-1], -(-extents[-1] // tile.size))

    numbers = list(dict.fromkeys(a for step in problem.steps for a in step[1:] if isinstance(a, float)))
    known = [*problem.INPUTS, *numbers, *(f"t{n}" for n in range(len(problem.steps)))]
    program = tuple((name, *map(known.index, given)) for name, *given in problem.steps)
    with np.errstate(over="ignore"):
        constants = tuple(np.array(numbers, problem.compute_dtype))
    launch = Launch(
        "pointwise.program",
        (tile, ways, program, len(numbers), problem.compute_dtype),
        tuple(arguments.memory(tensor, out) for tensor in tensors),
        (tuple(map(Divisor, counts[1:])), extents[-1], tuple((v[:-1], v[-1]) for v in views), (*constants, 0)),
        math.prod(counts),
    )
    work = Work(problem.nbytes, tile.chunk * out.itemsize, 4 * tile.size * len(program), 30 * len(extents))
    return [offer(f"lanes-{tile_name(tile)}", launch, work, device)]
