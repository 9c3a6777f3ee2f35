"""Convolution on the CPU as matrix products over tiles of bounded size."""

from collections.abc import Sequence

import numpy as np

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Run, Stream, threads
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._engines.steps import best
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.library import single_threaded
from pyhipdnn._ops.conv.blas.schedule import schedule
from pyhipdnn._ops.conv.problem import Convolution


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if not (problem.image.size and problem.filters.size and problem.response.size):
        raise Declined("an array is empty, so there is nothing to multiply")
    found = [_candidate("im2col", problem, NamedAxes(problem, channels_innermost=False), device)]
    if problem.filters.shape[1] > 1 and max(problem.filters.shape[2:]) > 1:  # otherwise the two are one
        found.append(_candidate("im2row", problem, NamedAxes(problem, channels_innermost=True), device))
    return found


def _candidate(name: str, problem: Convolution, geometry: NamedAxes, device: Device) -> Candidate:
    chosen = schedule(problem, geometry, device.traits)
    tiles, activation = chosen.tiles, None
    if geometry.activation:
        tile = Tensor.dense(problem.first.compute_dtype, (tiles.result.size,))
        activation = best(Activate(x=tile, activation=geometry.activation), device)

    def prepare() -> Run:
        kernel = activation.prepare() if activation else None

        def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            def activate(address: int) -> None:
                if kernel:
                    kernel((address, address), 0, stream)

            @np.errstate(all="ignore")
            def work(thread: int, _: int) -> None:
                for index in range(thread, tiles.count, chosen.threads):
                    tiles.compute(index, pointers, workspace + thread * chosen.thread_bytes, activate)

            with single_threaded():
                threads.split(work, chosen.threads, chosen.threads)

        return run

    return Candidate(
        engine=BLAS.name,
        name=name,
        estimate=chosen.seconds,
        prepare=prepare,
        workspace_size=chosen.threads * chosen.thread_bytes,
        kernels=activation.kernels if activation else (),
    )
