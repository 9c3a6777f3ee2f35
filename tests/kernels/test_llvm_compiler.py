"""The llvm compiler, which needs nothing but a plain install. None of these tests skips."""

import ast
import contextlib
import struct

import amd_code
import pytest
from kernel_families import MODULES, all_factories, compiled, functions, launches, one_of_each, wide_modules
from llvmlite import binding as llvm

from pyhipdnn import Problem
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.compilers import CompilerProcess
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn.kernels.targets.amd_linker import link

# The numbers by which a code object names its architecture, from LLVM's guide to the AMDGPU back end.
MACHINES = {"gfx90a": 0x3F, "gfx950": 0x4F, "gfx1030": 0x36, "gfx1151": 0x4A, "gfx1201": 0x4E}


# A kernel takes a second to compile, so the architectures share the dtypes. The largest variants are in float16.
@pytest.mark.long
@pytest.mark.parametrize(
    ("arch", "dtype", "variants"),
    [
        ("gfx942", "float16", launches),
        ("gfx942", "float64", one_of_each),
        ("gfx1100", "float32", one_of_each),
        ("gfx1100", "bfloat16", one_of_each),
    ],
)
def test_every_family_has_its_arguments_wide_accesses_and_no_scratch_memory(arch, dtype, variants):
    found = compiled("llvm", arch, variants(arch, dtype))
    assert {launch.factory for launch, _ in found} == all_factories(dtype)
    for launch, code in found:
        amd_code.check_launchable(launch, code, arch)
        assert amd_code.scratch_bytes(code) == 0, launch.kernel
    assert amd_code.check_wide_accesses(found, arch, dtype) == wide_modules(dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_guarded_loads_of_a_16_bit_tile_are_in_flight_together(dtype):
    launch = next(launch for launch in launches("gfx942", dtype) if launch.factory == "max_pool.forward")
    [(_, code)] = compiled("llvm", "gfx942", [launch])
    assert 1 <= amd_code.waits_for_every_load(code.binary) <= 2  # of 18 loads


@pytest.mark.parametrize("arch", MACHINES)
def test_other_architectures(arch):
    some = [launches(arch, dtype)[index] for dtype, index in (("float16", -1), ("bfloat16", 0), ("float64", 0))]
    for launch, code in compiled("llvm", arch, some):
        amd_code.check_launchable(launch, code, arch)
        assert code.binary[48] == MACHINES[arch]


def test_it_emits_ptx_for_nvidia():
    [(_, code)] = compiled("llvm", "sm_80", launches("sm_80", "float16")[:1])
    assert f".entry {code.symbol}(" in code.binary.decode()
    assert ".target sm_80" in code.binary.decode()


def test_a_cpus_hints_stay_out_of_a_gpus_convolutions():
    problem, device = Problem.parse("conv x=f32:1x8x9x9:last w=f32:8x1x3x3 groups=8"), AbsentGPU("sm_80")
    gradient = Problem.parse("layer_norm_backward dy=f32:70x64 x=f32:70x64")
    for each in (problem, problem.gradients()["w"], gradient):
        with contextlib.closing(CompilerProcess("llvm", "cuda", "sm_80")) as compiler:
            code = compiler.compile(Handwritten().candidates(each, device)[0].kernels[0])
        assert (b"prefetch" in code.binary) == (each is gradient)


def test_it_lists_only_real_architectures():
    with contextlib.closing(CompilerProcess("llvm", "hip", "")) as process:
        known = process.architectures()
    assert {"gfx942", "gfx1100", *MACHINES} <= set(known)
    assert not any("generic" in name for name in known)


@pytest.mark.parametrize("module", MODULES)
def test_no_kernel_divides_signed_integers(module):
    """LLVM 19 for AMD drops the shift from an int32 `item // 16`. Shift, mask, or use a `Divisor`."""
    outer = functions(module)
    nested = [node for function in outer for node in function.body if isinstance(node, ast.FunctionDef)]
    bodies = [*nested, *(function for function in outer if function.decorator_list)]
    assert bodies
    assert [f.lineno for f in bodies if any(isinstance(n, ast.FloorDiv | ast.Mod) for n in ast.walk(f))] == []


def relocatable(assembly):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(f'target triple = "amdgcn-amd-amdhsa"\n{assembly}')
    machine = llvm.Target.from_triple(module.triple).create_target_machine("gfx942", reloc="pic", codemodel="default")
    return machine.emit_object(module)


def kernel(name, value="add i32 1, 0"):
    return f"""define amdgpu_kernel void @{name}(ptr addrspace(1) %out) {{
        %value = {value}
        store i32 %value, ptr addrspace(1) %out
        ret void }}
    """


def test_the_linked_descriptor_points_to_the_code():
    given = relocatable(kernel("one"))
    linked = amd_code.sections(link(given, "one"))
    (descriptor_at, descriptor), (code_at, code) = linked[".rodata"], linked[".text"]
    assert descriptor_at + struct.unpack_from("<q", descriptor, 16)[0] == code_at
    assert code == amd_code.sections(given)[".text"][1]


@pytest.mark.parametrize(
    "assembly",
    [
        kernel("one") + kernel("two"),
        kernel("one", "load volatile i32, ptr addrspace(4) @table") + "@table = addrspace(4) constant i32 7",
        kernel("one", "load i32, ptr addrspace(1) @counter") + "@counter = addrspace(1) global i32 7",
        kernel("one", "call i32 @elsewhere()") + "declare i32 @elsewhere()",
    ],
    ids=["two kernels", "a constant", "a variable", "a call"],
)
def test_the_linker_refuses_what_it_cannot_link(assembly):
    with pytest.raises(ValueError, match=r"in memory"):
        link(relocatable(assembly), "one")
