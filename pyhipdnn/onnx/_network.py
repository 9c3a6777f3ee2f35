"""A loaded model, which is called like a function."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyhipdnn._arrays import ArrayLibrary, captures, find_library, in_order, resolved
from pyhipdnn._arrays.base import is_capturing
from pyhipdnn._core import checks
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device, required_device
from pyhipdnn._devices.base import Turns
from pyhipdnn._tuning import benchmarking as measuring
from pyhipdnn.onnx import _inputs, _reports
from pyhipdnn.onnx._builder import Storage
from pyhipdnn.onnx._file import Source
from pyhipdnn.onnx._folding import Known
from pyhipdnn.onnx._model import OnnxModel
from pyhipdnn.onnx._plan import NetworkPlan, Weights, cheapest, run_calls
from pyhipdnn.onnx._translation import Program, programs

CACHED_PLANS = 16


class BoundInputs(NamedTuple):
    given: dict[str, Tensor | Known]
    arrays: list[Any]
    """Those on the device."""
    pointers: list[int]
    library: ArrayLibrary


class Network:
    """What `load` returns. `inputs` and `outputs` have each one's `name`, `shape` and `dtype`.

    Call it with the inputs by position or by name. It returns one new array, or a tuple in the model's order.
    """

    def __init__(
        self, model: OnnxModel, device: Device, narrow: str | None, benchmarking: bool, deterministic: bool
    ) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self._model, self._device, self._narrow = model, device, narrow
        self._benchmarking, self._deterministic = benchmarking, deterministic
        self._plans: dict[tuple[Any, ...], NetworkPlan] = {}
        self._weights, self._lock = Weights(device), threading.RLock()
        self._memory = [device.allocate(0)]
        """The one workspace of all plans. Calls take turns at it, whichever thread and stream they come from."""
        self._turns = device.turns()
        # Work that is still queued must not lose its memory.
        weakref.finalize(self, _release, device, self._turns, self._plans, self._memory).atexit = False

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<network on {self._device}: {inputs} -> {outputs}>"

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        bound, device = self._bind(arrays, named), self._device
        with self._planned(bound) as plan:
            library, stream = bound.library, bound.library.stream(device)
            assert stream
            allocators = [library.allocator(buffer.tensor, device) for buffer in plan.program.outputs]
            is_captured = is_capturing(stream)
            made = [captures.captured_result(library, a, device, stream) if is_captured else a() for a in allocators]
            pointers = [*bound.pointers, *(address for _, address in made)]
            with in_order(device, stream, bound.arrays, ()):
                if is_captured:  # the caller's graph may outlive this network
                    captures.keep(plan)
                    _alive, workspace = captures.scratch(library, plan.workspace_size, device, stream)
                    run_calls(plan.calls(pointers, workspace), stream)
                else:
                    workspace = self._workspace(plan)
                    with self._turns.taken(stream):
                        plan.replay(pointers, workspace, stream)
        results = tuple(library.deliver(array, bound.arrays[0]) if bound.arrays else array for array, _ in made)
        return results if len(results) > 1 else results[0]

    def explain(self, /, *arrays: Any, **named: Any) -> _reports.NetworkReport:
        """Each step of such a call, with its nodes, engine, layout and expected time."""
        with self._planned(self._bind(arrays, named)) as plan:
            return _reports.explained(plan, self._device)

    def profile(self, /, *arrays: Any, **named: Any) -> _reports.NetworkReport:
        """Like `explain`, with each step's time measured now."""
        bound, device = self._bind(arrays, named), self._device
        with self._planned(bound) as plan:
            results = [device.allocate(buffer.tensor.nbytes) for buffer in plan.program.outputs]
            pointers, workspace = [*bound.pointers, *map(device.address, results)], self._workspace(plan)
            device.synchronize()
            return _reports.profiled(plan, device, pointers, workspace)

    def problems(self, /, *arrays: Any, **named: Any) -> list[Problem]:
        """The distinct problems of such a call, in each layout that it may take, for `tune` and `verify`."""
        found = self._programs(self._bind(arrays, named))
        return list(dict.fromkeys(step.problem for program in found for step in program.steps))

    def _bind(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> BoundInputs:
        given, on_device, pointers = dict[str, Tensor | Known](), [], []
        for port, argument in zip(self.inputs, _inputs.by_name(self.inputs, arrays, named), strict=True):
            if port.name in self._model.host_inputs:
                given[port.name] = _inputs.on_host(port, argument)
                continue
            library = find_library(port.name, array := resolved(port.name, argument))
            if (other := library.device(array)) is not self._device:
                raise TypeError(f"{port.name} is on {other}, but the network is on {self._device}")
            dtypes = (port.dtype, self._narrow) if self._narrow and port.dtype == "float32" else (port.dtype,)
            given[port.name] = library.tensor(port.name, array, dtypes)
            on_device.append(array)
            pointers.append(library.describe(array)[0])
        return BoundInputs(given, on_device, pointers, find_library("an input", (on_device or self._memory)[0]))

    def _programs(self, bound: BoundInputs) -> list[Program]:
        _inputs.check_shapes(
            self.inputs, [(v.array if isinstance(v, Known) else v).shape for v in bound.given.values()]
        )
        storage = Storage(self._narrow, is_for_cpu=self._device.kind == "cpu")
        return programs(self._model, bound.given, storage, deterministic=self._deterministic)

    @contextlib.contextmanager
    def _planned(self, bound: BoundInputs) -> Iterator[NetworkPlan]:
        key = tuple((v.array.shape, v.array.tobytes()) if isinstance(v, Known) else v for v in bound.given.values())
        with self._lock, self._device.selected():
            if not (plan := self._plans.pop(key, None)):
                with measuring() if self._benchmarking else contextlib.nullcontext():
                    plan = NetworkPlan(cheapest(self._programs(bound), self._device), self._device, self._weights)
                if len(self._plans) >= CACHED_PLANS:
                    self._turns.wait()
                    del self._plans[next(iter(self._plans))]
            self._plans[key] = plan  # as the latest
            yield plan

    def _workspace(self, plan: NetworkPlan) -> int:
        if len(self._memory[0]) < plan.workspace_size:
            self._turns.wait()
            self._memory[0] = self._device.allocate(0)
            self._memory[0] = self._device.allocate(plan.workspace_size)
            self._device.synchronize()  # the pool may have given us memory that another stream's work still uses
        return self._device.address(self._memory[0])


def _release(device: Device, turns: Turns, *held: object) -> None:
    if device.kind == "gpu":
        with captures.relaxed():  # the collector may run in the middle of someone's capture
            turns.wait()


def load(
    model: Source,
    *,
    device: str | None = None,
    dtype: str | None = None,
    benchmarking: bool = False,
    deterministic: bool = False,
) -> Network:
    """Read an ONNX model from a path, bytes or a `ModelProto`, and return a network to call.

    `device` is "cpu" or "gpu", by default the best one. `dtype="float16"` or `"bfloat16"` runs a float32 model in
    16 bits. `benchmarking` tunes each new set of input shapes at its first call. `deterministic` repeats bit for bit.
    Raises NotSupportedError, which names all that is unsupported, or ValueError for a damaged file.
    """
    flags = checks.flag("benchmarking", benchmarking), checks.flag("deterministic", deterministic)
    found, narrow = required_device(device), checks.narrow_dtype("dtype", dtype)
    return Network(OnnxModel(model), found, narrow, *flags)
