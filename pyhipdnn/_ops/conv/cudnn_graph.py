"""Convolution through cuDNN's graph API, which names each kernel configuration and says how exact it is."""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from pyhipdnn._core.errors import Declined
from pyhipdnn._devices import Run, Stream, Traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Packed, Vendor, blend
from pyhipdnn._engines.vendor.cudnn_api import ATTRIBUTES, CONSTANTS, DTYPES, NODES, VALUE_TYPES
from pyhipdnn._engines.vendor.library import Descriptor, VendorError
from pyhipdnn._ops.conv import estimates
from pyhipdnn._ops.conv.cudnn_engines import EngineNotes
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution

_MOST_FROM_A_LIST, _FIRST_FEW = 10, 3
_PER_RANK = 1.025
"""Keeps cuDNN's order among the estimates."""
_MOST_VALUES, _USUAL_KNOBS = 64, 10
_OPERATIONS = {
    "forward": ("FORWARD", "FORWARD", ("X", "W", "Y"), (0, 1, 2)),
    "data": ("BACKWARD_DATA", "BWD_DATA", ("DX", "W", "DY"), (2, 1, 0)),
    "weight": ("BACKWARD_FILTER", "BWD_FILTER", ("X", "DW", "DY"), (1, 2, 0)),
}
"""The node, its attributes' prefix, and the attributes and operand positions of image, filters and response."""
_BIAS, _RESIDUAL, _FUSED_OUTPUT, _FIRST_VIRTUAL = 2, 3, 4, 5


def best_seconds(geometry: PlainConvolution, traits: Traits, epilogue: Epilogue | None = None) -> float:
    """A depthwise layer is at best a little quicker than on our own kernels, and at worst 20 times slower."""
    return estimates.usual_seconds(geometry, traits, epilogue) * (2 if geometry.is_depthwise else 1)


class GraphObject(Descriptor):
    """A backend descriptor: finalised if attributes are given, else empty for cuDNN to fill."""

    def __init__(self, api: Any, kind: str, prefix: str = "", /, **attributes: Any) -> None:
        create = functools.partial(api.BackendCreateDescriptor, NODES[kind])
        super().__init__(create, api.BackendDestroyDescriptor, attributes)
        self._api, self._prefix = api, prefix or kind
        for name, value in attributes.items():
            number, type_number, item = self._attribute(name)
            if isinstance(value, ctypes.c_double):
                type_number, item = VALUE_TYPES["DOUBLE"]
            values = [getattr(v, "_as_parameter_", v) for v in (value if isinstance(value, Sequence) else [value])]
            api.BackendSetAttribute(self, number, type_number, len(values), (item * len(values))(*values))
        if attributes:
            api.BackendFinalize(self)

    def _attribute(self, name: str) -> tuple[int, int, Any]:
        number, type_name = ATTRIBUTES[f"{self._prefix}_{name}"]
        return number, *VALUE_TYPES[type_name]

    def _get(self, name: str, room: Any) -> int:
        number, type_number, _ = self._attribute(name)
        count = ctypes.c_int64()
        self._api.BackendGetAttribute(self, number, type_number, len(room or ()), ctypes.byref(count), room)
        return count.value

    def values(self, name: str) -> list[int]:
        room = (self._attribute(name)[2] * _MOST_VALUES)()
        return list(room[: self._get(name, room)])

    def value(self, name: str) -> int:
        room = (self._attribute(name)[2] * 1)()
        self._get(name, room)
        return int(room[0])

    def nodes(self, name: str, kind: str, count: int | None = None) -> list["GraphObject"]:
        nodes = [GraphObject(self._api, kind) for _ in range(self._get(name, None) if count is None else count)]
        for node in nodes:
            node.parts = self
        room = (ctypes.c_void_p * len(nodes))(*(node._as_parameter_ for node in nodes))
        return nodes[: self._get(name, room)] if nodes else []


class ConvolutionGraph:
    """A tensor's unique id is the position of its address among the step's operands."""

    def __init__(self, vendor: Vendor, geometry: PlainConvolution, epilogue: Epilogue | None = None) -> None:
        self._vendor, self._geometry, self._epilogue = vendor, geometry, epilogue
        self._node = functools.partial(GraphObject, vendor.api)
        self._compute_dtype = "float64" if geometry.image.dtype == "float64" else "float32"
        self._one, self._zero = (factor.contents for factor in blend(self._compute_dtype))
        self._operands: list[int] = []
        self._virtual_ids = itertools.count(_FIRST_VIRTUAL)
        self._operations = self._fused(epilogue) if epilogue else [self._convolution()]

    def _tensor(self, packed: Packed, position: int | None) -> GraphObject:
        if position is not None:
            self._operands.append(position)
        return self._node(
            "TENSOR",
            DATA_TYPE=DTYPES[self._compute_dtype if position is None else packed.dtype],
            DIMENSIONS=packed.shape,
            STRIDES=packed.steps,
            UNIQUE_ID=next(self._virtual_ids) if position is None else position,
            BYTE_ALIGNMENT=16,
            IS_VIRTUAL=position is None,
        )

    def _convolution(self, response: GraphObject | None = None) -> GraphObject:
        geometry = self._geometry
        kind, prefix, names, positions = _OPERATIONS[geometry.direction]
        tensors = (
            self._tensor(geometry.image, positions[0]),
            self._tensor(geometry.filters, positions[1]),
            response or self._tensor(geometry.response, positions[2]),
        )
        description = self._node(
            "CONVOLUTION",
            COMP_TYPE=DTYPES[self._compute_dtype],
            CONV_MODE=CONSTANTS["CROSS_CORRELATION"],
            SPATIAL_DIMS=len(geometry.stride),
            PRE_PADDINGS=geometry.padding,
            POST_PADDINGS=geometry.padding,
            DILATIONS=geometry.dilation,
            FILTER_STRIDES=geometry.stride,
        )
        attributes = dict(zip(names, tensors, strict=True), CONV_DESC=description, ALPHA=self._one, BETA=self._zero)
        return self._node(f"OPERATION_CONVOLUTION_{kind}", f"OPERATION_CONVOLUTION_{prefix}", **attributes)

    def _fused(self, epilogue: Epilogue) -> list[GraphObject]:
        """Residual, bias and ReLU in the order of cuDNN's precompiled kernels."""
        response = self._geometry.response
        stages: list[tuple[str, dict[str, GraphObject]]] = []
        if epilogue.has_residual:
            stages.append(("POINTWISE_ADD", {"BDESC": self._tensor(response, _RESIDUAL)}))
        if epilogue.bias_dtype:
            shape = (1, response.shape[1], *[1] * len(self._geometry.stride))
            bias = Packed(epilogue.bias_dtype, shape, response.last)
            stages.append(("POINTWISE_ADD", {"BDESC": self._tensor(bias, _BIAS)}))
        if epilogue.activation:
            stages.append(("POINTWISE_RELU_FWD", {}))
        results = [*(self._tensor(response, None) for _ in stages), self._tensor(response, _FUSED_OUTPUT)]
        operations = [self._convolution(results[0])]
        for (mode, addend), (x, y) in zip(stages, itertools.pairwise(results), strict=True):
            pointwise = self._node(
                "POINTWISE",
                MODE=CONSTANTS[mode],
                MATH_PREC=DTYPES[self._compute_dtype],
                NAN_PROPAGATION=CONSTANTS["PROPAGATE_NAN"],  # by default some engines' ReLU turns NaN into 0
            )
            attributes = dict(addend, PW_DESCRIPTOR=pointwise, XDESC=x, YDESC=y, ALPHA1=self._one, ALPHA2=self._one)
            operations.append(self._node("OPERATION_POINTWISE", **attributes))
        return operations

    def methods(self) -> Iterator[Candidate]:
        """In the order of cuDNN's heuristics, which give no times."""
        graph = self._node("OPERATIONGRAPH", OPS=self._operations, HANDLE=self._vendor.handle())
        listed = self._listed(graph, "HEUR_MODE_INSTANT")
        if not self._epilogue:
            # The second list has kernels that need no workspace, and sometimes the fastest, which the first omits.
            # Its transforms almost never win, and they spread errors and NaN.
            others = (method for method in self._listed(graph, "HEUR_MODE_FALLBACK") if not method.transforms)
            listed = itertools.chain(listed, others)
        usual, names = best_seconds(self._geometry, self._vendor.device.traits, self._epilogue), set[str]()
        for method in listed:
            if method.name not in names:
                yield estimates.with_estimate(method, usual * _PER_RANK ** len(names), self._geometry)
                names.add(method.name)

    def _listed(self, graph: GraphObject, mode: str) -> Iterator[Candidate]:
        usable = filter(None, map(self._candidate, self._configurations(graph, mode)))
        return itertools.islice(usable, _MOST_FROM_A_LIST)

    def _configurations(self, graph: GraphObject, mode: str) -> Iterator[GraphObject]:
        """A call needs only the first usable one, and the whole list costs milliseconds."""
        with contextlib.suppress(VendorError):
            heuristic = self._node("ENGINEHEUR", OPERATION_GRAPH=graph, MODE=CONSTANTS[mode])
            yield from (first := heuristic.nodes("RESULTS", "ENGINECFG", _FIRST_FEW))
            yield from heuristic.nodes("RESULTS", "ENGINECFG")[len(first) :]

    def _candidate(self, configuration: GraphObject) -> Candidate | None:
        """The cheap questions come first, since most configurations are declined."""
        try:
            (engine,) = configuration.nodes("ENGINE", "ENGINE", 1)
            if CONSTANTS["BEHAVIOR_NOTE_RUNTIME_COMPILATION"] in engine.values("BEHAVIOR_NOTE"):
                return None  # it would compile for each new shape
            number = engine.value("GLOBAL_INDEX")
            notes = EngineNotes(self._geometry, self._epilogue, number, engine.values("NUMERICAL_NOTE"))
            notes.fields()
            size = configuration.value("WORKSPACE_SIZE")
            fields = notes.fields(size)
            knobs = configuration.nodes("KNOB_CHOICES", "KNOB_CHOICE", _USUAL_KNOBS)
            if len(knobs) == _USUAL_KNOBS:
                knobs = configuration.nodes("KNOB_CHOICES", "KNOB_CHOICE", _MOST_VALUES)
            settings = sorted((knob.value("KNOB_TYPE"), knob.value("KNOB_VALUE")) for knob in knobs)
        except Declined:
            return None
        name = f"e{number}" + "".join(f"k{knob}.{value}" for knob, value in settings)
        prepare = functools.partial(self._prepare, configuration, size)
        return Candidate(
            engine=self._vendor.name, name=name, estimate=0, prepare=prepare, workspace_size=size, **fields
        )

    def _prepare(self, configuration: GraphObject, workspace_size: int) -> Run:
        vendor, operands = self._vendor, self._operands
        plan = self._node("EXECUTION_PLAN", HANDLE=vendor.handle(), ENGINE_CONFIG=configuration)
        if (needed := plan.value("WORKSPACE_SIZE")) > workspace_size:
            raise Declined(f"cuDNN announced a workspace of {workspace_size} bytes, but needs {needed}")
        library, index = vendor.library, vendor.device.index
        execute = library.unchecked("BackendExecute")
        lock = threading.Lock()  # not every engine's plan may be executed by two threads at once

        # Memory pools hand out the same few addresses again and again.
        @functools.lru_cache(maxsize=32)
        def variant_pack(workspace: int, *pointers: int) -> GraphObject:
            addresses = [pointers[position] for position in operands]
            return self._node("VARIANT_PACK", UNIQUE_IDS=operands, DATA_POINTERS=addresses, WORKSPACE=workspace)

        def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            pack = variant_pack(workspace, *pointers)
            with lock:
                if status := execute(library.handle(index, stream.ptr), plan._as_parameter_, pack._as_parameter_):
                    library.check(status, execute)

        return run
