"""Options as an operator's schema can carry them: one text, and the lengths that are symbols while PyTorch traces."""

import functools
import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.checks import shown


def encoded(options: dict[str, Any]) -> tuple[list[Any], str]:
    symbols: list[Any] = []

    def written(value: Any) -> Any:
        if isinstance(value, Activation):
            return {"activation": value.name, "parameters": value.changed_parameters}
        if isinstance(value, torch.SymFloat):
            return float(value)
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, torch.SymInt) or (isinstance(value, torch.Tensor) and torch._C._is_tracing()):
            symbols.append(value)
            return {"symbol": len(symbols) - 1}
        name = next((name for name, each in options.items() if each is value), "an option")
        raise TypeError(f"{name} must be made of numbers or strings, not {shown(value)}")

    return symbols, json.dumps(options, default=written)


def decoded(symbols: Sequence[Any], text: str) -> dict[str, Any]:
    """The caller must not change it."""
    return _read(symbols, text) if symbols else _read_without_symbols(text)


def _read(symbols: Sequence[Any], text: str) -> dict[str, Any]:
    def value_of(fields: dict[str, Any]) -> Any:
        if "parameters" in fields:
            return Activation(fields["activation"], **fields["parameters"])
        return symbols[fields["symbol"]] if "symbol" in fields else fields

    options: dict[str, Any] = json.loads(text, object_hook=value_of)
    return options


_read_without_symbols = functools.lru_cache(1024)(functools.partial(_read, ()))


def example(length: Any) -> int:
    """Its value in the example that is being traced. The trace is not tied to that value."""
    if isinstance(length, torch.SymInt):
        return 2 if length.node.hint is None else int(length.node.hint)  # one that the data decides has none
    with warnings.catch_warnings(action="ignore"):  # to torch.jit.trace a length is a tensor
        return int(length)
