"""A graph's tensors and dtypes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import (
    FLOAT_DTYPES,
    FULL_ALIGNMENT,
    ITEMSIZES,
    MAX_BYTES,
    MAX_RANK,
    Tensor,
    channels_last,
    dense_steps,
    numpy_dtype,
)

Shape = tuple[int, ...]

HIPDNN_NAMES = {"float32": "float", "float16": "half", "bfloat16": "bfloat16", "float64": "double"}
_OTHER_DTYPES = (
    "uint8 int8 int32 int64 boolean int4 fp8_e4m3 fp8_e5m2 fp8_e8m0 fp8_e4m3_fnuz fp8_e5m2_fnuz fp6_e2m3 fp6_e3m2 "
    "fp4_e2m1"
)
_OUR_NAMES = (
    {theirs: ours for ours, theirs in HIPDNN_NAMES.items()}
    | {name: name for name in (*HIPDNN_NAMES, *_OTHER_DTYPES.split())}
    | {"bool": "boolean"}
)


def dtype_name(name: str, value: object) -> str | None:
    """Our name for a dtype given by hipDNN's name, by NumPy's or as a NumPy type; None if it is unset."""
    if isinstance(value, np.dtype | type):
        value = np.dtype(value).name
    if isinstance(value, str):
        value = value.lower()
    return None if value in (None, "unset") else _OUR_NAMES[checks.choice(name, value, _OUR_NAMES)]


def hipdnn_name(dtype: str | None) -> str:
    return HIPDNN_NAMES.get(dtype, dtype) if dtype else "unset"


def widest(dtypes: Iterable[str]) -> str:
    """The narrowest float dtype that holds all of `dtypes`."""
    distinct = set(dtypes)
    return distinct.pop() if len(distinct) == 1 else "float64" if "float64" in distinct else "float32"


def without_ones(shape: Shape) -> Shape:
    return tuple([n for n in shape if n != 1])


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A tensor as a graph holds it. Empty dims or strides, or no dtype, are yet to be inferred."""

    uid: int
    name: str = ""
    data_type: str | None = None
    dims: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    """In elements."""
    virtual: bool = False
    value: float | None = None
    """Of a by-value scalar."""
    at_run_time: bool = False
    """Whether a by-value scalar comes with the variant pack."""
    alignment: int = FULL_ALIGNMENT

    def __post_init__(self) -> None:
        checks.integer("uid", self.uid, -(2**63), 2**63 - 1)
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"{self}: {error}") from None

    def _check(self) -> None:
        if (rank := max(len(self.dims), len(self.strides))) > MAX_RANK:
            raise ValueError(f"its rank is {rank}, above the limit of {MAX_RANK}")
        if self.dims and self.strides and len(self.strides) != len(self.dims):
            raise ValueError(f"dims {self.dims} and strides {self.strides} differ in length")
        for name, entries in (("dims", self.dims), ("strides", self.strides)):
            if not all(0 <= entry <= MAX_BYTES for entry in entries):
                raise ValueError(f"{name} must lie between 0 and 2^60, not {entries}")
        if self.alignment < 1 or self.alignment.bit_count() != 1 or self.alignment > MAX_BYTES:
            raise ValueError(f"alignment must be a power of two, not {self.alignment}")
        if self.value is not None:
            self._check_value(self.value)
        if self.dims and self.strides:
            self.in_dtype("float64")  # refuses a size beyond any memory

    def _check_value(self, value: float) -> None:
        if set(self.dims) - {1}:
            raise ValueError(f"a by-value tensor is a scalar, but its dims are {self.dims}")
        if self.data_type in FLOAT_DTYPES:
            fits = math.isfinite(self.constant)
        else:
            fits = self.data_type is None or (abs(value) < 2**63 and value == int(value))
        if not fits:
            raise ValueError(f"its dtype {self.data_type} cannot hold the value {value}")

    def __str__(self) -> str:
        return f"uid {self.uid} {self.name!r:.80}" if self.name else f"uid {self.uid}"

    @property
    def is_constant(self) -> bool:
        return self.value is not None and not self.at_run_time

    @property
    def constant(self) -> float:
        """The value, as the tensor's dtype holds it."""
        assert self.value is not None
        with np.errstate(over="ignore"):
            return float(
                np.array(self.value, numpy_dtype(self.data_type if self.data_type in FLOAT_DTYPES else "float64"))
            )

    def in_dtype(self, dtype: str) -> Tensor:
        strides = tuple(stride * ITEMSIZES[dtype] for stride in self.strides)
        return Tensor(dtype, self.dims, strides, min(self.alignment, FULL_ALIGNMENT))

    @cached_property
    def tensor(self) -> Tensor:
        """For a dtype that some operator takes."""
        if self.is_constant and self.data_type not in FLOAT_DTYPES:
            return self.in_dtype("float64")
        return self.in_dtype("bool" if self.data_type == "boolean" else str(self.data_type))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest. Unlike an array's, these strides tell even with a single channel."""
        first, last = tuple(range(len(self.dims))), channels_last(len(self.dims))
        if dense_steps(self.dims, last) == self.strides != dense_steps(self.dims, first):
            return last
        return self.in_dtype("float32").order
