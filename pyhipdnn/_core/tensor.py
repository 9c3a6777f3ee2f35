"""The description of one array: dtype, shape, strides and alignment."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
INDEX_DTYPE = "int64"
WHOLE_DTYPES = (INDEX_DTYPE, "int32", "bool")
"""Only graphs have the last two."""
ITEMSIZES = dict(zip((*FLOAT_DTYPES, *WHOLE_DTYPES), (2, 2, 4, 8, 8, 4, 1), strict=True))
SHORT_NAMES = dict(zip(ITEMSIZES, ("f16", "bf16", "f32", "f64", "i64", "i32", "bool"), strict=True))
FULL_ALIGNMENT = 16
MAX_RANK = 64
MAX_BYTES = 2**60

_TEXT = re.compile(
    r"(?P<dtype>\w+):(?P<shape>scalar|\d{1,20}(?:x\d{1,20})*)"
    r"(?::(?P<layout>first|last|-?\d{1,20}(?:,-?\d{1,20})*))?(?:@(?P<alignment>1|2|4|8|16))?",
    re.ASCII,
)


@functools.lru_cache(16)
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def storable(array: Any) -> Any:
    """For NumPy's files, which have no bfloat16. float32 holds each of its values."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


@functools.cache
def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


@dataclass(frozen=True, init=False)
class Tensor:
    """The first call on a new shape asks a tensor many things, so it works them out once, when it is made."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes. A stride that is never used is 0, so equal layouts compare equal."""
    alignment: int
    """The largest power of two, up to 16, known to divide the address."""

    rank: int = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)
    itemsize: int = field(init=False, compare=False, repr=False)
    nbytes: int = field(init=False, compare=False, repr=False)
    compute_dtype: str = field(init=False, compare=False, repr=False)
    span: tuple[int, int] = field(init=False, compare=False, repr=False)
    """The half-open range of bytes that holds the elements, relative to the first element."""
    order: tuple[int, ...] = field(init=False, compare=False, repr=False)
    """The axes from slowest to fastest: C order, or else channels-last, wherever the strides allow it."""
    is_whole: bool = field(init=False, compare=False, repr=False)
    """Whether every element lies at a multiple of its own size."""
    steps: tuple[int, ...] = field(init=False, compare=False, repr=False)
    """Strides in elements, for a tensor that `is_whole`."""
    _has_no_gaps: bool = field(init=False, compare=False, repr=False)

    def __init__(
        self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], alignment: int = FULL_ALIGNMENT
    ) -> None:
        itemsize, rank, size = ITEMSIZES.get(dtype), len(shape), math.prod(shape)
        if not itemsize:
            raise TypeError(f"dtype must be one of {', '.join(ITEMSIZES)}, not {dtype}")
        if rank > MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} axes, not {rank}")
        if rank and min(shape) < 0:
            raise ValueError(f"shape {shape} has a negative length")
        if len(strides) != rank:
            raise ValueError(f"shape {shape} needs one stride for each axis, not {strides}")
        if not size:
            strides, alignment = (0,) * rank, FULL_ALIGNMENT
        elif 1 in shape:
            strides = tuple([stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True)])
        order, low, high, has_no_gaps = _order(strides), 0, itemsize, True
        for axis in reversed(order):
            n, stride = shape[axis], strides[axis]
            has_no_gaps = has_no_gaps and (n == 1 or stride == high)
            if stride < 0:
                low += (n - 1) * stride
            else:
                high += (n - 1) * stride
        if max((size or math.prod(n or 1 for n in shape)) * itemsize, high - low) > MAX_BYTES:
            raise ValueError(f"an array of shape {shape} with these strides passes the limit of 2^60 bytes")
        vars(self).update(
            dtype=dtype,
            shape=shape,
            strides=strides,
            alignment=alignment,
            rank=rank,
            size=size,
            itemsize=itemsize,
            nbytes=size * itemsize,
            compute_dtype="float64" if dtype == "float64" else "float32",
            span=(low, high) if size else (0, 0),
            order=order,
            is_whole=math.gcd(alignment, *strides) % itemsize == 0,
            steps=tuple([stride // itemsize for stride in strides]),
            _has_no_gaps=has_no_gaps or not size,
        )

    @classmethod
    def dense(cls, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
        """A tensor without gaps. `order` lists the axes from slowest to fastest; the default is C order."""
        return _dense(dtype, tuple(shape), tuple(range(len(shape)) if order is None else order))

    def like(self, *, dtype: str | None = None, shape: Sequence[int] | None = None) -> Tensor:
        """A dense, aligned tensor in this one's memory order."""
        if dtype is None and shape is None and self._has_no_gaps and self.alignment == FULL_ALIGNMENT:
            return self
        return _dense(dtype or self.dtype, self.shape if shape is None else tuple(shape), self.order)

    def arranged(self, axes: Sequence[int | None]) -> Tensor:
        """A view with these of its axes, and one of length 1 for each None."""
        shape = tuple([1 if axis is None else self.shape[axis] for axis in axes])
        return Tensor(self.dtype, shape, tuple([0 if a is None else self.strides[a] for a in axes]), self.alignment)

    def broadcast(self, shape: tuple[int, ...]) -> Tensor:
        # The stride of an axis of length 1 is 0 already.
        return Tensor(self.dtype, shape, (0,) * (len(shape) - self.rank) + self.strides, self.alignment)

    def merged(self, count: int) -> Tensor | None:
        """A view with its first `count` axes as one, in C order, if their strides allow it."""
        moving = [(n, stride) for n, stride in zip(self.shape[:count], self.strides, strict=False) if n != 1]
        if any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(moving)):
            return None
        shape = (math.prod(self.shape[:count]), *self.shape[count:])
        return Tensor(self.dtype, shape, (moving[-1][1] if moving else 0, *self.strides[count:]), self.alignment)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements are whole and lie without gaps in `order`, or by default in any order."""
        if not (self._has_no_gaps and self.is_whole):
            return False
        if order is None or order == self.order:
            return True
        return [axis for axis in order if self.strides[axis]] == [axis for axis in self.order if self.strides[axis]]

    @property
    def may_repeat_elements(self) -> bool:
        """Whether two indices could name the same memory, as in a broadcast view."""
        if self._has_no_gaps:
            return False
        reach = self.itemsize
        for stride, n in sorted((abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if n > 1):
            if stride < reach:
                return self.size > 0
            reach += stride * (n - 1)
        return False

    def __str__(self) -> str:
        text = f"{SHORT_NAMES[self.dtype]}:{'x'.join(map(str, self.shape)) or 'scalar'}"
        if not self._has_no_gaps or self.order != tuple(range(self.rank)):
            is_last = self._has_no_gaps and self.order == channels_last(self.rank)
            text += ":last" if is_last else ":" + ",".join(map(str, self.strides))
        return text if self.alignment == FULL_ALIGNMENT else f"{text}@{self.alignment}"

    @classmethod
    def parse(cls, text: str) -> Tensor:
        if not (found := _TEXT.fullmatch(text)):
            raise ValueError(f"{text!r} is not a tensor such as f32:8x64x56x56 or f16:8x64x56x56:last")
        dtype = next((name for name, short in SHORT_NAMES.items() if found["dtype"] in (name, short)), None)
        if dtype is None:
            raise ValueError(f"dtype must be one of {', '.join(SHORT_NAMES.values())}, not {found['dtype']!r}")
        shape = () if found["shape"] == "scalar" else tuple(map(int, found["shape"].split("x")))
        if found["layout"] in (None, "first", "last"):
            strides = cls.dense(dtype, shape, channels_last(len(shape)) if found["layout"] == "last" else None).strides
        else:
            strides = tuple(map(int, found["layout"].split(",")))
        return cls(dtype, shape, strides, int(found["alignment"] or FULL_ALIGNMENT))


def _order(strides: tuple[int, ...]) -> tuple[int, ...]:
    axes = range(len(strides))
    if list(strides) == sorted(map(abs, strides), reverse=True):  # the usual case, ahead of the slower tests
        return tuple(axes)
    for order in (tuple(axes), channels_last(len(strides))):
        moving = [abs(strides[axis]) for axis in order if strides[axis]]
        if moving == sorted(moving, reverse=True):
            return order
    by_stride = iter(sorted((axis for axis in axes if strides[axis]), key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if strides[axis] else axis for axis in axes)


@functools.lru_cache(64)
def _dense(dtype: str, shape: tuple[int, ...], order: tuple[int, ...]) -> Tensor:
    itemsize = ITEMSIZES.get(dtype, 1)
    return Tensor(dtype, shape, tuple([step * itemsize for step in dense_steps(shape, order)]))


def dense_steps(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The usual strides, in elements, of an array without gaps; axes of length 1 get theirs too."""
    steps, step = [0] * len(shape), 1
    for axis in reversed(order):
        steps[axis] = step
        step *= max(shape[axis], 1)
    return tuple(steps)
