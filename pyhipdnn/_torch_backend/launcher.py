"""Steps made ready to run on arrays whose addresses may change from call to call."""

import collections
import functools
import threading
from collections.abc import Callable, Mapping, Sequence

from pyhipdnn._arrays.base import is_capturing
from pyhipdnn._arrays.torch_arrays import TORCH
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, Stream
from pyhipdnn._engines.chain import Slot
from pyhipdnn._ops.activation.problem import ActivateBackward
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn._planning.dispatch import CACHED_CALLS, choice_stamp
from pyhipdnn._planning.prepared import Choices, ChosenWork
from pyhipdnn.graph._passes.chains import fuse_chains
from pyhipdnn.graph._passes.uses import without_unused
from pyhipdnn.graph._tensors import Declared
from pyhipdnn.graph._views import Buffer, Step, View
from pyhipdnn.graph._workspace import Workspace

_WORKSPACE, _NULL = -2, -1
_REMEMBERED_ADDRESSES, _CALLS_BEFORE_RECORDING = 8, 2


class Launcher:
    """`places` has the buffers that the caller gives or takes. The others are temporaries.

    It owns no memory. PyTorch's allocator hands out the same addresses step after step, and for addresses that keep
    coming back the launches are recorded as one graph.
    """

    def __init__(self, steps: Sequence[Step], places: Mapping[Buffer, Slot], device: Device) -> None:
        given = {buffer: Buffer(buffer.tensor, Declared(uid=0)) for buffer in places}
        steps = fuse_chains(without_unused([_chainable(_with_buffers(step, given)) for step in steps]))
        works = [_chosen(step.problem, device, choice_stamp()) for step in steps]
        workspace = Workspace(steps, [work.workspace_size for work in works])
        homes = {given[buffer]: place for buffer, place in places.items()}
        homes |= {buffer: Slot(_WORKSPACE, offset) for buffer, offset in workspace.offsets.items()}

        def place(view: View | None) -> Slot:
            return homes[view.buffer].shifted(view.offset) if view else Slot(_NULL)

        self._launches = [
            (work.run, [place(step.views.get(name)) for name in step.problem.INPUTS + step.problem.OUTPUTS], scratch)
            for step, work, scratch in zip(steps, works, workspace.scratch_offsets, strict=True)
        ]
        self._device, self._workspace_size, self._lock = device, workspace.size, threading.Lock()
        self._seen = collections.OrderedDict[tuple[int, ...], int | Callable[[Stream], None]]()
        """For each set of addresses, the calls so far or the recording. The latest is last."""

    def __call__(self, addresses: Sequence[int]) -> None:
        stream = TORCH.stream(self._device)
        if stream is None:
            with self._device.selected():
                return self(addresses)
        _alive_until_queued, workspace = TORCH.scratch(self._workspace_size, self._device)
        bases = (*addresses, workspace, 0)
        return self._launch(bases, stream) if is_capturing(stream) else self._quickest(bases)(stream)

    def _quickest(self, bases: tuple[int, ...]) -> Callable[[Stream], None]:
        one_by_one = functools.partial(self._launch, bases)
        with self._lock:
            found = self._seen.pop(bases, 0)
            if isinstance(found, int):
                found = found + 1 if found < _CALLS_BEFORE_RECORDING else self._device.recorded(one_by_one)
            self._seen[bases] = found
            if len(self._seen) > _REMEMBERED_ADDRESSES:
                self._seen.popitem(last=False)
        return one_by_one if isinstance(found, int) else found

    def _launch(self, bases: tuple[int, ...], stream: Stream) -> None:
        for run, places, scratch in self._launches:
            run([bases[base] + offset for base, offset in places], bases[_WORKSPACE] + scratch, stream)


@functools.lru_cache(CACHED_CALLS)
def _chosen(problem: Problem, device: Device, stamp: object) -> ChosenWork:
    return Choices(problem, device, None)[False]


def _with_buffers(step: Step, others: Mapping[Buffer, Buffer]) -> Step:
    views = {name: view._replace(buffer=others.get(view.buffer, view.buffer)) for name, view in step.views.items()}
    return step._replace(views=views)


def _chainable(step: Step) -> Step:
    """ReLU's gradient as a pointwise program, so that a sum of gradients before it joins its kernel."""
    if not (isinstance(step.problem, ActivateBackward) and step.problem.activation.name == "relu"):
        return step
    views = {"a": step.views["dy"], "b": step.views["x"], "out": step.views["out"]}
    tensors: dict[str, Tensor] = {name: view.tensor for name, view in views.items()}
    steps = ("cmp_gt", "b", 0.0), ("max_op", "b", 0.0), ("binary_select", "a", "t1", "t0")  # a NaN in x stays one
    return step._replace(problem=Pointwise(**tensors, steps=steps), views=views)
