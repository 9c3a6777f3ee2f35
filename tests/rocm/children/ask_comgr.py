"""usage: ask_comgr.py LIBRARY SYMBOL FILE. Prints what AMD's code object manager reads from a code object, as JSON."""

import ctypes
import json
import sys
from pathlib import Path

EXECUTABLE, SYMBOL_SIZE = 8, 3
library, symbol, image = ctypes.CDLL(sys.argv[1]), sys.argv[2], Path(sys.argv[3]).read_bytes()


def ask(name, *arguments):
    """Every answer here, a handle or a number, has 64 bits."""
    answer = ctypes.c_uint64()
    assert library[f"amd_comgr_{name}"](*arguments, ctypes.byref(answer)) == 0, name
    return answer


def text(name, handle):
    size, room = ctypes.c_size_t(1000), ctypes.create_string_buffer(1000)
    assert library[f"amd_comgr_{name}"](handle, ctypes.byref(size), None) == 0, name
    assert library[f"amd_comgr_{name}"](handle, ctypes.byref(size), room) == 0, name
    return room.value.decode()


data = ask("create_data", EXECUTABLE)
assert library.amd_comgr_set_data(data, ctypes.c_size_t(len(image)), image) == 0
kernels = ask("metadata_lookup", ask("get_data_metadata", data), b"amdhsa.kernels")
kernel = ask("index_list_metadata", kernels, ctypes.c_size_t(0))
found = {
    "isa": text("get_data_isa_name", data),
    "descriptor": text("get_metadata_string", ask("metadata_lookup", kernel, b".symbol")),
    "descriptor_bytes": ask("symbol_get_info", ask("symbol_lookup", data, f"{symbol}.kd".encode()), SYMBOL_SIZE).value,
}
print(json.dumps(found))
