"""Which kernel runs, over how many work-items, with which scalars."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

USUAL_BLOCK = 128
MAX_BLOCK = 256
"""GPU kernels are compiled for blocks up to this size, which leaves each work-item enough registers."""
WIDEST_BYTES = 16
"""In one access of a GPU."""
SHORT_INDEX_LIMIT = 2**30
"""If every integer of a launch is below this, all travel as int32, which cuts a GPU's index arithmetic to a third."""
_FLOAT_NAMES = {np.float32: "float32", np.float64: "float64"}


def wave_width(arch: str) -> int:
    """The work-items that a GPU runs in lockstep."""
    return 64 if re.fullmatch("gfx[6-9]..", arch) else 32


@dataclass(slots=True)
class Divisor:
    """A kernel receives the value with a multiplier and a shift that divide by it (Granlund and Montgomery)."""

    value: int

    def constants(self, bits: int) -> tuple[int, int, int]:
        value = max(self.value, 1)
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
    ) -> None:
        """`scalars` are Python ints, Divisors and NumPy floats, in nested tuples.

        `largest_index` bounds any index that the kernel works out in 32 bits, and that no scalar bounds.
        """
        self.factory, self.options, self.pointers, self.items, self.block = factory, options, pointers, items, block
        self.seconds = 0.0
        """The estimated time, by which the CPU decides how many threads are worth waking."""
        self._scalars, self._largest_index = scalars, largest_index
        self._flat: list[Any] = []
        integers = [items, largest_index]
        names = _dtype_names(scalars, "int32", self._flat, integers)
        self._bits = 32 if max(integers) < SHORT_INDEX_LIMIT > -min(integers) else 64
        if self._bits == 64:
            names = _dtype_names(scalars, "int64", [], [])
        self.kernel = Kernel(factory, options, pointers, names)

    def with_buffering(self, buffering: Buffering, layout: tuple[Any, ...], items: int) -> "Launch":
        scalars, largest = (*self._scalars, layout), max(self._largest_index, self.items)
        launch = Launch(self.factory, self.options, self.pointers, scalars, items, buffering.block, largest)
        launch.kernel = launch.kernel._replace(buffering=buffering)
        return launch

    def flat_scalars(self) -> tuple[str, list[Any]]:
        """A code of Python's `struct` for each, and their values."""
        integer, codes = "i" if self._bits == 32 else "q", ""
        values: list[Any] = []
        for scalar in self._flat:
            if type(scalar) is Divisor:
                codes += integer * 3
                values += scalar.constants(self._bits)
            else:
                codes += integer if isinstance(scalar, int) else scalar.dtype.char
                values.append(scalar)
        return codes, values


def _dtype_names(scalars: tuple[Any, ...], index: str, flat: list[Any], integers: list[int]) -> tuple[Any, ...]:
    """Nested as `scalars` are. It appends each scalar to `flat`, and each whole number to `integers`."""
    names: list[Any] = []
    for scalar in scalars:
        if isinstance(scalar, int):
            integers.append(scalar)
            names.append(index)
        elif isinstance(scalar, tuple):
            names.append(_dtype_names(scalar, index, flat, integers))
            continue
        elif type(scalar) is Divisor:
            integers.append(scalar.value)
            names.append((index, index, index))
        else:
            names.append(_FLOAT_NAMES[type(scalar)])
        flat.append(scalar)
    return tuple(names)


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for entry in value:
            yield from _flatten(entry)
    else:
        yield value
