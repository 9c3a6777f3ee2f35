"""A candidate for the CPU: matrix products over tiles of bounded size, shared among our threads."""

from collections.abc import Sequence

import numpy as np

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Run, Stream, threads
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import ENGINE
from pyhipdnn._engines.steps import best
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn._ops.conv.blas.geometry import NamedAxes
from pyhipdnn._ops.conv.blas.library import single_threaded
from pyhipdnn._ops.conv.blas.schedule import schedule


def on_host(name: str, geometry: NamedAxes, direction: str, workspace_limit: int | None, device: Device) -> Candidate:
    chosen = schedule(geometry, direction, workspace_limit, device.traits)
    tiles, activation = chosen.tiles, None
    if geometry.activation:
        tile = Tensor.dense(geometry.dtype.name, (tiles.result.size,))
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
        engine=ENGINE,
        name=name,
        estimate=chosen.seconds,
        prepare=prepare,
        workspace_size=chosen.threads * chosen.thread_bytes,
        kernels=activation.kernels if activation else (),
    )
