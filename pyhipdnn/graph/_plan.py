"""A graph made ready for one device."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyhipdnn._arrays import captures, in_order
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._devices import Device
from pyhipdnn._engines import Candidate
from pyhipdnn._engines.chain import Chain, Slot
from pyhipdnn.graph._aliasing import Aliasing
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._variant_pack import VariantPack
from pyhipdnn.graph._views import Buffer, Step
from pyhipdnn.graph._workspace import Workspace


class GraphPlan:
    """`str(plan)` shows its fusions, engines and workspace. Later changes to the graph do not reach it."""

    def __init__(
        self,
        graph: Description,
        device: Device,
        steps: Sequence[Step],
        candidates: Sequence[Candidate],
        workspace: Workspace,
    ) -> None:
        buffers = dict.fromkeys(view.buffer for step in steps for view in step.views.values())
        written = dict.fromkeys(buffer for step in steps for buffer in step.written)
        inputs = [buffer for buffer in buffers if buffer.is_given and buffer not in written]
        given = inputs + [buffer for buffer in written if buffer.is_given]
        constants = [buffer for buffer in buffers if buffer.content]
        chain = Chain()
        start = chain.temporary(workspace.as_tensor)
        slots = {buffer: Slot(index) for index, buffer in enumerate((*given, *constants))}
        slots |= {buffer: start.shifted(offset) for buffer, offset in workspace.offsets.items()}
        for step, candidate in zip(steps, candidates, strict=True):
            views = map(step.views.get, (*step.problem.INPUTS, *step.problem.OUTPUTS))
            chain.add(candidate, *(slots[view.buffer].shifted(view.offset) if view else None for view in views))
        whole = chain.finish("", "")

        self._run, self._needed, self._device = whole.prepare(), whole.workspace_size, device
        self._constants = [_constant_address(device, buffer) for buffer in constants]
        self._pack, self._input_count = VariantPack(graph, given, device, self._needed), len(inputs)
        self._aliasing = Aliasing(given, steps, self._needed)
        self._name, self._steps, self._candidates, self._workspace = graph.name, steps, candidates, workspace

    @property
    def workspace_size(self) -> int:
        """The bytes that virtual tensors and the engines' own temporaries need together."""
        return self._needed

    def execute(self, variant_pack: Mapping[Any, Any], workspace: Any = None) -> None:
        """Run on the current stream. `variant_pack` maps each input's and output's uid, or tensor, to its array.

        Given a `workspace`, any contiguous array of `workspace_size` bytes or more, nothing is allocated.
        """
        arrays, pointers, (library, needs_ordering) = self._pack.bind(variant_pack, workspace)
        stream = library.stream(self._device)
        if stream is None:
            with self._device.selected():
                self.execute(variant_pack, workspace)
            return
        self._aliasing.check(pointers)
        scratch = pointers.pop()
        if workspace is None and self._needed:
            _alive_until_queued, scratch = captures.scratch(library, self._needed, self._device, stream)
        pointers += self._constants
        if needs_ordering:
            with in_order(self._device, stream, arrays[: self._input_count], arrays[self._input_count :]):
                self._run(pointers, scratch, stream)
        else:
            self._run(pointers, scratch, stream)

    def __repr__(self) -> str:
        nodes = sum(len(step.nodes) for step in self._steps if not step.purpose)
        work = f"{_count(nodes, 'node')} in {_count(len(self._steps), 'step')}"
        return f"<plan of graph {self._name!r} on {self._device}: {work}, workspace {self._needed} bytes>"

    def __str__(self) -> str:
        lines = [repr(self)[1:-1]]
        for number, (step, candidate) in enumerate(zip(self._steps, self._candidates, strict=True), 1):
            work = " + ".join(f"{node.kind} {node.name!r}" if node.name else node.kind for node in step.nodes)
            scratch = f", with {candidate.workspace_size} bytes of its own" if candidate.workspace_size else ""
            lines += [
                f"{number:3}. {f'{step.purpose}, for {step.nodes[0]}' if step.purpose else work}",
                f"     {candidate}{scratch} -> {self._place(step.written[0])}",
                f"     {step.problem}",
            ]
        return "\n".join(lines)

    def _place(self, buffer: Buffer) -> str:
        if not buffer.is_temporary:
            return str(buffer.declared)
        offset = self._workspace.offsets[buffer]
        return f"{buffer.declared or 'a temporary'} in workspace[{offset}:{offset + buffer.tensor.nbytes}]"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _constant_address(device: Device, buffer: Buffer) -> int:
    assert buffer.content
    elements = np.asarray(buffer.content()).astype(numpy_dtype(buffer.tensor.dtype))
    return device.address(_uploaded(device, elements.tobytes()))


@functools.cache
def _uploaded(device: Device, content: bytes) -> Any:
    """Never freed: a captured graph may outlive its plan."""
    return device.upload(np.frombuffer(content, np.uint8))
