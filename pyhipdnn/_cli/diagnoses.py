"""Why a part of a GPU's software does not work, and what to install.

Each function is given what happened when the part was tried. Versions only explain a failure; they never overrule
a success.
"""

import re
import shlex
from typing import Literal, NamedTuple

from pyhipdnn._devices.compilers import GPU_MAKERS
from pyhipdnn._devices.installation import DRIVER_FILES, Installation, ROCm
from pyhipdnn._engines.vendor.library import Library

_EXTRAS = {"hip": "rocm", "cuda": "cuda"}
_ABSENT_LIBRARY = re.compile(r"([^\s(/]+): cannot open shared object")


class Finding(NamedTuple):
    part: str
    state: Literal["ok", "missing", "mismatched", "broken"]
    detail: str
    remedy: str = ""
    is_needed: bool = True
    """False if another part does this one's work."""


def install_extra(target: str) -> str:
    return _install(_EXTRAS[target])


def _install(extra: str) -> str:
    return f'run pip install ".[{extra}]" in the pyhipdnn source folder'


def _point_to(found: ROCm) -> str:
    """All three variables at once, so that no part is left with another ROCm than the rest."""
    exports = "PATH=$ROCM_HOME/bin:$PATH LD_LIBRARY_PATH=$ROCM_HOME/lib:$LD_LIBRARY_PATH"
    if found.folder:
        return f"export ROCM_HOME={shlex.quote(str(found.folder))}; export {exports}"
    add = "add the extras libraries and devel to pip's rocm package"
    return f"{add}; export ROCM_HOME=$(rocm-sdk path --root); export {exports}"


def driver(target: str, installation: Installation) -> Finding:
    part, file = f"{GPU_MAKERS[target]} driver", DRIVER_FILES[target]
    if target not in installation.drivers:
        passing = "--device /dev/kfd --device /dev/dri" if target == "hip" else "--gpus all"
        return Finding(part, "missing", f"there is no {file}", f"install the driver; give a container {passing}")
    if not installation.drivers[target]:
        return Finding(part, "broken", f"this user may not open {file}", "join that file's group, and log in again")
    return Finding(part, "ok", str(file))


def rocm(installation: Installation) -> Finding:
    if found := installation.rocm:
        return Finding("ROCm", "ok", f"{found.version or 'an unknown release'} in {found.folder or 'pip packages'}")
    detail = "no HIP runtime under ROCM_PATH, ROCM_HOME or /opt/rocm, and no rocm-sdk-core package"
    return Finding("ROCm", "missing", detail, "install ROCm, or set ROCM_HOME to its folder")


def cupy(target: str, installation: Installation, failure: str) -> Finding:
    """For a CuPy that finds no GPU."""
    names = installation.cupy_packages
    if not names:
        return Finding("CuPy", "missing", "not installed", install_extra(target))
    replace = f"pip uninstall {' '.join(names)}, then {install_extra(target)}"
    if len(names) > 1:
        return Finding("CuPy", "mismatched", f"{' and '.join(names)} overwrite each other's files", replace)
    title = f"{names[0]} {installation.packages[names[0]]}"
    if re.search("cuda" if target == "hip" else "rocm|amd", names[0]):
        return Finding("CuPy", "mismatched", f"{title} is not built for {GPU_MAKERS[target]} GPUs", replace)
    if target == "hip" and (absent := _ABSENT_LIBRARY.search(failure)):
        return _rocm_library(absent[1], installation.rocm, title, failure)
    if "InsufficientDriver" in failure and target in installation.drivers:
        remedy = "update the driver, or install the CuPy that is built for its CUDA release"
        return Finding("CuPy", "mismatched", f"{title} needs a newer driver: {failure}", remedy)
    if "NoDevice" in failure or "InsufficientDriver" in failure:
        hiding = "HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES" if target == "hip" else "CUDA_VISIBLE_DEVICES"
        return Finding("GPU", "missing", f"{title} finds none: {failure}", f"check the driver, and {hiding}")
    return Finding("CuPy", "broken", f"{title}: {failure}", replace)


def _rocm_library(name: str, found: ROCm | None, title: str, failure: str) -> Finding:
    """For a library that CuPy's import needs: HIP itself, rocFFT, roctracer and others."""
    if found and (not found.folder or (found.folder / "lib" / name).exists()):
        return Finding("CuPy", "broken", f"{title} does not find {name}: {failure}", _point_to(found))
    if hip := re.fullmatch(r"libamdhip64\.so\.(\d+)", name):
        remedy = f"install a ROCm with HIP {hip[1]}, and add its lib folder to LD_LIBRARY_PATH"
        return Finding("CuPy", "mismatched", f"{title} needs HIP {hip[1]}: {failure}", remedy)
    remedy = "install the rest of the same ROCm release: AMD's package `rocm` has every library"
    return Finding("CuPy", "broken", f"{title} needs {name}: {failure}", remedy)


def cupy_kernel(target: str, installation: Installation, failure: str) -> Finding:
    """For a CuPy that finds the GPU, but cannot build its own kernels."""
    found = installation.rocm
    if target != "hip":
        remedy = install_extra(target)
    elif absent := _ABSENT_LIBRARY.search(failure):
        remedy = _rocm_library(absent[1], found, "CuPy", failure).remedy
    elif found and (not found.folder or (found.folder / "bin/hipcc").exists()):
        remedy = f"CuPy needs ROCm's hipcc and headers: {_point_to(found)}"
    else:
        remedy = "CuPy needs ROCm's hipcc and headers: install the package `hip-dev` of the same ROCm release"
    return Finding("CuPy kernel", "broken", failure, remedy)


def compiler(name: str, target: str, installation: Installation, failure: str) -> Finding:
    """For a compiler that could not build a kernel."""
    packages = installation.packages
    if name in ("numba", "llvm"):
        if "does not know" not in failure:
            return Finding(name, "broken", failure, "run pip check, then pip install --force-reinstall numba")
        pinned = "pip uninstall numba-hip, which holds Numba back; then " if "numba-hip" in packages else ""
        return Finding(name, "mismatched", failure, f"{pinned}pip install --upgrade numba, for a newer LLVM")
    install = _install("numba-hip" if target == "hip" else "cuda")
    if name not in packages:
        return Finding(name, "missing", "not installed", install)
    title = f"{packages[name]}: {failure}"
    if "numba-hip" in packages and "numba-cuda" in packages:
        remedy = "numba-hip and numba-cuda overwrite each other's files: give each an environment of its own"
        return Finding(name, "mismatched", title, remedy)
    if target == "hip":
        # Pointing numba-hip to another ROCm would take MIOpen there too.
        use_llvm = "use the llvm compiler, which needs no ROCm: pip uninstall numba-hip, and unset PYHIPDNN_COMPILER"
        bindings = packages.get("rocm-bindings-compiler")
        if not installation.rocm:
            return Finding(name, "broken", f"it needs ROCm: {failure}", use_llvm)
        if bindings and (present := installation.rocm.version) and _release(bindings) != _release(present):
            detail = f"its bindings are for ROCm {_release(bindings)}, but ROCm is {present}: {failure}"
            return Finding(name, "mismatched", detail, use_llvm)
    return Finding(name, "broken", title, f"run pip check, which names versions that do not fit; then {install}")


def wrong_result(part: str, detail: str) -> Finding:
    remedy = "if every part is wrong, reinstall the driver; otherwise report it, with the output of `pyhipdnn verify`"
    return Finding(part, "broken", detail, remedy)


def library_run(title: str, arch: str, failure: str) -> Finding:
    """For a vendor library that loads, but cannot run a convolution."""
    return Finding(title, "broken", failure, f"install a {title} for {arch}, of the release that CuPy runs on")


def library(kind: type[Library], failure: str) -> Finding:
    """For a vendor library that could not be loaded."""
    detail = failure.removesuffix(f"; {kind.remedy}")
    if "undefined symbol" in failure or re.search(r"version `.+' not found", failure):
        return Finding(kind.title, "mismatched", detail, f"it is from another release than the rest: {kind.remedy}")
    absent = _ABSENT_LIBRARY.search(failure)
    if absent and kind.title.lower() not in absent[1].lower():
        return Finding(kind.title, "mismatched", detail, f"it needs {absent[1]}: add its folder to LD_LIBRARY_PATH")
    is_missing = absent or re.search("No module named|Failure finding", failure)
    return Finding(kind.title, "missing" if is_missing else "broken", detail, kind.remedy)


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])
