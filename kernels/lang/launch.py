"""Which kernel runs, over how many work-items, with which scalars."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

USUAL_BLOCK = 128
MAX_BLOCK = 256
"""GPU kernels are compiled for blocks up to this size, which leaves each work-item enough registers."""
WIDEST_BYTES = 16
"""In one access of a GPU."""
SHORT_INDEX_LIMIT = 2**30
"""If every integer of a launch is below this, all travel as int32, which cuts a GPU's index arithmetic to a third."""


def wave_width(arch: str) -> int:
    """The work-items that a GPU runs in lockstep."""
    return 64 if re.fullmatch("gfx[6-9]..", arch) else 32


class Divisor(int):
    """A kernel receives the value with a multiplier and a shift that divide by it (Granlund and Montgomery)."""

    __slots__ = ()


_FLOATS = {np.float32: "float32", np.float64: "float64"}
_SCALARS = frozenset((int, bool, Divisor, *_FLOATS))


@functools.lru_cache(1024)
def _division_constants(value: int, bits: int) -> tuple[int, int, int]:
    value = max(value, 1)
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << bits) // value + 1
    return value, multiplier - (multiplier >> (bits - 1) << bits), shift


class Memory(NamedTuple):
    """What a pointer argument points to."""

    dtype: str
    whole: bool = True
    """False when an element may lie at any address. Offsets then count bytes, not elements."""
    given: bool | None = None
    """Whether the pointer is not null. With None one kernel serves both cases, and tests it at run time."""
    rounds: bool = True
    """False when every stored value is already exact in this dtype (a copy, a ReLU), so the store skips rounding."""


class Buffering(NamedTuple):
    """Which operands a block keeps in local memory; see `buffering.py`."""

    block: int
    capacities: tuple[int, ...]
    """The bytes for each pointer, or 0."""
    inputs: int
    """So many of the first pointers are read, and the others written."""


class Kernel(NamedTuple):
    """Everything that is fixed at compile time. Its repr is part of the cache key."""

    factory: str
    """`module.function` under `kernels/`. It takes `options` and returns the kernel's body."""
    options: tuple[Any, ...]
    pointers: tuple[Memory, ...]
    scalars: tuple[Any, ...]
    """The scalars' dtype names, nested as the body's tuple arguments are."""
    buffering: Buffering | None = None

    @property
    def module(self) -> str:
        return self.factory.partition(".")[0]

    @property
    def index_dtype(self) -> str:
        return "int32" if "int32" in _flatten(self.scalars) else "int64"


class CodeObject(NamedTuple):
    """A compiled kernel. It takes `first, stop, block` as int64, the pointers, then the flattened scalars.

    On a GPU these are the kernel's arguments; work-item `first + block * block index + thread index` runs if it
    is below `stop`. On the CPU, the pointers and scalars come as one C struct, and a loop runs `first` to `stop`.
    """

    binary: bytes
    symbol: str
    compiler: str


class _ScalarTypes(NamedTuple):
    """What follows from the types of a launch's scalars, and so is worked out once for all shapes."""

    names: tuple[Any, ...]
    codes: str
    """Of Python's `struct`."""
    index_bits: int
    are_integers: tuple[bool, ...]
    divisors: tuple[int, ...]
    """Their places among the flattened scalars, the last first."""


@functools.lru_cache(1024)
def _scalar_types(outline: tuple[Any, ...], bits: int) -> _ScalarTypes:
    def named(kind: Any) -> Any:
        if isinstance(kind, tuple):
            return tuple(map(named, kind))
        return named((int,) * 3) if kind is Divisor else _FLOATS.get(kind, f"int{bits}")

    kinds, names = list(_flatten(outline)), named(outline)
    codes = "".join({"int32": "i", "int64": "q", "float32": "f", "float64": "d"}[name] for name in _flatten(names))
    divisors = tuple(place for place, kind in enumerate(kinds) if kind is Divisor)
    return _ScalarTypes(names, codes, bits, tuple(kind not in _FLOATS for kind in kinds), divisors[::-1])


def _outline(scalars: tuple[Any, ...], flat: list[Any]) -> tuple[Any, ...]:
    """Their types, nested as they are. It appends the scalars to `flat`."""
    if _SCALARS.issuperset(kinds := tuple(map(type, scalars))):
        flat += scalars
        return kinds
    outline: list[Any] = []
    for each in scalars:
        if isinstance(each, tuple):
            outline.append(_outline(each, flat))
        else:
            outline.append(type(each))
            flat.append(each)
    return tuple(outline)


class Launch:
    """A kernel with its scalars. Most launches are only compared by their estimates, so making one costs little."""

    def __init__(
        self,
        factory: str,
        options: tuple[Any, ...],
        pointers: tuple[Memory, ...],
        scalars: tuple[Any, ...],
        items: int,
        block: int = USUAL_BLOCK,
        largest_index: int = 0,
        buffering: Buffering | None = None,
    ) -> None:
        """`scalars` are Python ints, Divisors and NumPy floats, in nested tuples.

        `largest_index` bounds any index that the kernel works out in 32 bits, and that no scalar bounds.
        """
        self.factory, self.options, self.pointers, self.items, self.block = factory, options, pointers, items, block
        self.seconds = 0.0
        """The estimated time, by which the CPU decides how many threads are worth waking."""
        self._scalars, self._largest_index, self._buffering = scalars, largest_index, buffering

    @functools.cached_property
    def _flattened(self) -> tuple[_ScalarTypes, list[Any]]:
        """This is most of what a launch costs, so it waits until someone asks."""
        flat: list[Any] = []
        types = _scalar_types(outline := _outline(self._scalars, flat), 32)
        integers = (self.items, self._largest_index, *itertools.compress(flat, types.are_integers))
        is_short = max(integers) < SHORT_INDEX_LIMIT > -min(integers)
        return types if is_short else _scalar_types(outline, 64), flat

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.factory, self.options, self.pointers, self._flattened[0].names, self._buffering)

    def with_buffering(self, buffering: Buffering, layout: tuple[Any, ...], items: int) -> "Launch":
        scalars, largest = (*self._scalars, layout), max(self._largest_index, self.items)
        return Launch(self.factory, self.options, self.pointers, scalars, items, buffering.block, largest, buffering)

    def flat_scalars(self) -> tuple[str, list[Any]]:
        """A code of Python's `struct` for each, and their values."""
        types, values = self._flattened[0], list(self._flattened[1])
        for place in types.divisors:
            values[place : place + 1] = _division_constants(values[place], types.index_bits)
        return types.codes, values


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for entry in value:
            yield from _flatten(entry)
    else:
        yield value
