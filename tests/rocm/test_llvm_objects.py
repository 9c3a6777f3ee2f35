"""The llvm compiler's code objects before AMD's own tools: the code object manager, the linker and the disassembler."""

import json
import re
import struct
import subprocess
import sys

import amd_code
import pytest
from kernel_families import compiled, launches
from rocm_tools import HERE

from pyhipdnn.kernels.targets.amd_linker import link

KEEP_UNLINKED = """
import sys
from kernel_families import launches
from pyhipdnn.kernels.targets import llvm
llvm.link = lambda relocatable, symbol: relocatable
sys.stdout.buffer.write(llvm.compile_kernel(launches(sys.argv[1], "float16")[-1].kernel, sys.argv[1]).binary)
"""


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_the_code_object_manager_accepts_them(rocm, arch, tmp_path):
    library = rocm.require("compiler") / "rocm/lib/libamd_comgr.so"
    [(_, code)] = compiled("llvm", arch, launches(arch, "float16")[-1:])
    (tmp_path / "code").write_bytes(code.binary)
    finished = rocm.run_with_numba_hip(HERE / "children/ask_comgr.py", library, code.symbol, tmp_path / "code")
    expected = {"isa": f"amdgcn-amd-amdhsa--{arch}", "descriptor": f"{code.symbol}.kd", "descriptor_bytes": 64}
    assert json.loads(finished.stdout) == expected


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_our_linker_agrees_with_lld(rocm, arch, tmp_path):
    rocm.require("compiler")
    unlinked = subprocess.check_output([sys.executable, "-c", KEEP_UNLINKED, arch], cwd=HERE.parent / "support")
    (tmp_path / "unlinked").write_bytes(unlinked)
    (tmp_path / "ours").write_bytes(link(unlinked, amd_code.metadata(unlinked)[".name"]))
    rocm.run_tool("ld.lld", "-shared", tmp_path / "unlinked", "-o", tmp_path / "theirs")

    def without_addresses(path):
        image = path.read_bytes()
        found = amd_code.sections(image)
        (descriptor_at, descriptor), (code_at, code) = found[".rodata"], found[".text"]
        assert descriptor_at + struct.unpack_from("<q", descriptor, 16)[0] == code_at
        symbols = rocm.run_tool("llvm-readelf-19", "--symbols", path)
        exported = sorted(re.findall(r"(\d+ \w+ +GLOBAL \w+) +\d+ (\S+)", symbols))
        assert len(exported) == 4  # the code and the descriptor, in each of two tables
        return image[:24], image[48:52], descriptor[:16], descriptor[24:], code, found[".note"][1], exported

    assert without_addresses(tmp_path / "ours") == without_addresses(tmp_path / "theirs")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_the_disassembler_counts_the_same_wide_accesses_as_the_tests_do(rocm, arch, tmp_path):
    rocm.require("compiler")
    counts = []
    for _, code in compiled("llvm", arch, launches(arch, "float32")[:40:5]):
        listing = rocm.disassemble(code, tmp_path)
        counts.append(amd_code.wide_accesses(code.binary, arch))
        assert sorted(counts[-1].elements()) == sorted(re.findall(r"global_(load|store)_(?:dwordx4|b128)", listing))
        assert "flat_load" not in listing
    assert any(counts)
    assert not all(counts)
