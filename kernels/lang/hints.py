"""Names for a kernel's annotations. Numba ignores them."""

from typing import Any, TypeAlias

Pack: TypeAlias = Any
Pointer: TypeAlias = Any
Scalars: TypeAlias = tuple[Any, ...]
