"""The array libraries: how to read an array's address and layout, and how to make a new one."""

from pyhipdnn._arrays.base import ArrayLibrary, Signature
from pyhipdnn._arrays.libraries import LIBRARIES, find_library, resolved
from pyhipdnn._arrays.ordering import in_order

__all__ = ["LIBRARIES", "ArrayLibrary", "Signature", "find_library", "in_order", "resolved"]
