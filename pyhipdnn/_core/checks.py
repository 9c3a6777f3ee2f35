"""Checks of single arguments. Each returns the value in its one normal form, or raises naming the argument."""

import math
import numbers
from collections.abc import Collection, Sequence

import numpy as np

from pyhipdnn._core.tensor import MAX_BYTES, MAX_RANK, Tensor

C_INT_MAX = 2**31 - 1
_RANGES = {name: (float(np.finfo(name).smallest_normal), float(np.finfo(name).max)) for name in ("float32", "float64")}


def _plain(value: object) -> object:
    """A Python number for a NumPy scalar, an array of rank 0, or one of ml_dtypes, which is not a `numbers.Real`."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


def shown(value: object) -> str:
    """A wrong value, for a message. An array in an option's place may be huge, or on a GPU."""
    shape = getattr(value, "shape", None)
    return f"an array of shape {tuple(shape)}" if isinstance(shape, tuple) and shape else repr(value)


def integer(name: str, value: object, lowest: int, highest: int = C_INT_MAX) -> int:
    if type(value) is int and lowest <= value <= highest:
        return value
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {shown(value)}")
    if not lowest <= (number := int(value)) <= highest:
        written = number if number.bit_length() <= 128 else f"a number of {number.bit_length()} bits"
        raise ValueError(f"{name} must be between {lowest} and {highest}, not {written}")
    return number


def integers(name: str, value: object, count: int, lowest: int, highest: int = C_INT_MAX) -> tuple[int, ...]:
    """One integer for all `count` axes, or one for each."""
    if type(value) is int:
        return (integer(name, value, lowest, highest),) * count
    values = value if is_sequence(value) else (value,) * count
    assert isinstance(values, Collection)
    if len(values) != count:
        raise ValueError(f"{name} must have {count} entries, not {len(values)}: {shown(value)}")
    return tuple(integer(name, entry, lowest, highest) for entry in values)


def padding(
    value: object, extents: Sequence[int], strides: Sequence[int], reaches: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    """A (before, after) pair for each axis along which a window of some reach slides."""
    if type(value) is int:
        return (integers("padding", value, 2, 0),) * len(extents)
    if isinstance(value, str) and choice("padding", value, ("same", "valid")) == "same":
        totals = [max((n - 1) // s * s + reach - n, 0) for n, s, reach in zip(extents, strides, reaches, strict=True)]
        value = [(total // 2, total - total // 2) for total in totals]
    elif not is_sequence(value):
        value = [0 if isinstance(value, str) else value] * len(extents)
    assert isinstance(value, Collection)
    if len(value) != len(extents):
        raise ValueError(f"padding must have {len(extents)} entries, one for each spatial axis, not {value!r}")
    return tuple([integers("padding", pair, 2, 0) for pair in value])


def shape(name: str, value: object, rank: int) -> tuple[int, ...]:
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of integers, not {shown(value)}")
    return integers(name, value, rank, 0, MAX_BYTES)


def is_sequence(value: object) -> bool:
    """Whether it could hold an entry, or a pair, for each axis."""
    if type(value) in (int, tuple):  # the usual cases, ahead of the slow tests
        return type(value) is tuple
    if isinstance(value, np.ndarray):
        return value.ndim in (1, 2) and value.size <= MAX_RANK
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def real(name: str, value: object, *, may_be_infinite: bool = False) -> float:
    if type(value) is float and math.isfinite(value):
        return value + 0.0
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {shown(value)}")
    try:
        number = float(value) + 0.0  # -0.0 equals 0.0, so it must have the same text
    except OverflowError:
        raise ValueError(f"{name} is beyond the range of float64") from None
    if math.isnan(number) or (math.isinf(number) and not may_be_infinite):
        raise ValueError(f"{name} must be {'a number' if may_be_infinite else 'finite'}, not {number}")
    return number


def representable(name: str, value: object, x: Tensor, *, normal: bool = False) -> float:
    """A real number that stays finite, and if asked also clear of zero, when rounded to x's compute dtype."""
    number, (smallest_normal, largest) = real(name, value), _RANGES[x.compute_dtype]
    if not (smallest_normal if normal else 0) <= abs(number) <= largest:
        raise ValueError(f"{name}={number} is beyond the range of {x.compute_dtype}, in which {x.dtype} is computed")
    return number


def epsilon(value: object, x: Tensor) -> float:
    if (eps := representable("eps", value, x)) < 0:
        raise ValueError(f"eps must not be negative, not {eps}")
    return eps


def flag(name: str, value: object) -> bool:
    if type(value) is bool:
        return value
    value = _plain(value)
    if not isinstance(value, numbers.Integral) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {shown(value)}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {shown(value)}")
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str.__str__(value)  # the plain text, also of an enum's member


def rank(name: str, tensor: Tensor, lowest: int, highest: int) -> None:
    if not lowest <= tensor.rank <= highest:
        wanted = lowest if lowest == highest else f"{lowest} to {highest}"
        raise ValueError(f"{name} must have rank {wanted}, not shape {tensor.shape}")


def axis(name: str, value: object, x: Tensor) -> int:
    if not x.rank:
        raise ValueError(f"{name} names an axis, but the array has none")
    return integer(name, value, -x.rank, x.rank - 1) % x.rank


def channel_axis(value: object, x: Tensor) -> int:
    """For an operator that takes each image of a batch by itself."""
    if not (found := axis("channel_axis", value, x)):
        raise ValueError("axis 0 is the batch, so channel_axis must not be 0")
    return found


def axes(name: str, value: object, x: Tensor) -> tuple[int, ...]:
    """One axis or several, in ascending order."""
    values = value if is_sequence(value) else (value,)
    assert isinstance(values, Collection)
    found = sorted([axis(name, entry, x) for entry in values])
    if not found or len(set(found)) < len(found):
        raise ValueError(f"{name} must name at least one axis, and each only once, not {shown(value)}")
    return tuple(found)


def dtype(name: str, given: str, allowed: Sequence[str]) -> str:
    if given not in allowed:
        wanted = " or ".join(filter(None, [", ".join(allowed[:-1]), allowed[-1]]))
        raise TypeError(f"{name} must have dtype {wanted}, not {given}")
    return given


def matches(name: str, tensor: Tensor | None, dtype: str, shape: tuple[int, ...]) -> None:
    if tensor is not None and tensor.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {tensor.dtype}")
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tensor.shape}")


def per_channel(name: str, tensor: Tensor | None, shape: tuple[int, ...], channel_axis: int) -> None:
    """One value for each channel of an array of `shape`, in any float dtype."""
    channels = shape[channel_axis]
    if tensor is None or tensor.shape == (channels,):
        return
    broadcast = tuple(channels if a == channel_axis else 1 for a in range(len(shape)))
    if tensor.shape != broadcast:
        raise ValueError(f"{name} must have shape {(channels,)} or {broadcast}, not {tensor.shape}")


def narrow_dtype(name: str, value: object) -> str | None:
    """The 16-bit dtype in which a float32 model is to run, if any. It may be a name, or NumPy's type or dtype."""
    named = "float32" if value is None else getattr(value, "__name__", getattr(value, "name", value))
    return None if (dtype := choice(name, named, ("float16", "bfloat16", "float32"))) == "float32" else dtype
