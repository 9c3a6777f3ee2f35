"""Tries each device, compiler and library."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterable, Iterator

from pyhipdnn._cli import diagnoses, trial
from pyhipdnn._cli.diagnoses import Finding
from pyhipdnn._core.errors import Declined, Unavailable, describe
from pyhipdnn._core.settings import cache_folder
from pyhipdnn._devices import Device, cpu, find_device, gpu
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.compilers import GPU_MAKERS, CompilerFailed, CompilerProcess, compilers_for
from pyhipdnn._devices.installation import Installation
from pyhipdnn._engines.blas.libraries import LOADERS, CuBLAS, RocBLAS
from pyhipdnn._engines.vendor import CuDNN, MIOpen
from pyhipdnn._engines.vendor.library import Library

_COMMON_ARCH = {"hip": "gfx942", "cuda": "sm_90"}
_AGREES = "its convolution agrees with the reference"


def examine(installation: Installation) -> Iterator[tuple[bool, Iterable[Finding]]]:
    """The findings for the host and each kind of GPU, and whether this machine has the hardware that they concern."""
    yield True, _host(installation)
    try:
        device = find_device("gpu")
    except Unavailable as error:
        failure = str(error.__cause__)
    else:
        yield True, _with_gpu(device, installation)
        return
    # A CPU with built-in graphics loads a driver that nobody means to use, so installed packages count for more.
    wanted = [target for target in GPU_MAKERS if installation.has_packages_for(target)]
    present = [target for target in wanted if target in installation.drivers] or list(installation.drivers)
    for target in present or wanted:
        yield bool(present), _without_gpu(target, installation, failure)
    if not present and not wanted:
        remedy = "; ".join(f"for {name}, {diagnoses.install_extra(target)}" for target, name in GPU_MAKERS.items())
        yield False, [Finding("GPU", "missing", "no AMD or NVIDIA driver is loaded", remedy)]


def _host(installation: Installation) -> Iterator[Finding]:
    own, numpy = (installation.packages.get(name, "(not installed)") for name in ("pyhipdnn", "numpy"))
    yield Finding("pyhipdnn", "ok", f"{own} on Python {platform.python_version()}, NumPy {numpy}")
    yield _cache()
    yield Finding("CPU", "ok", cpu().traits.name)
    yield from _compilers(cpu(), installation)


def _cache() -> Finding:
    remedy = "set PYHIPDNN_CACHE_DIR to a folder that only you can write to"
    if not (folder := cache_folder()):
        return Finding("cache", "broken", "other users can write to the default folder", remedy)
    nearest = next(part for part in (folder, *folder.absolute().parents) if os.path.exists(part))  # noqa: PTH110
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("cache", "ok", str(folder))
    if os.path.isdir(folder / "kernels"):  # noqa: PTH112  (pathlib raises where it may not look)
        return Finding("cache", "ok", f"{folder} (read-only)")
    return Finding("cache", "broken", f"{folder} cannot be written, so every process compiles anew", remedy)


def _with_gpu(device: Device, installation: Installation) -> Iterator[Finding]:
    import cupy

    target, runtime = device.traits.target, cupy.cuda.runtime
    yield Finding("CuPy", "ok", f"{cupy.__version__} with {target.upper()} runtime {runtime.runtimeGetVersion()}")
    for each in map(gpu, range(runtime.getDeviceCount())):
        traits = each.traits
        yield Finding(str(each), "ok", f"{traits.name}, {traits.arch}, {traits.units} units of {traits.wave} lanes")
    if target == "hip" and installation.rocm:
        yield diagnoses.rocm(installation)
    yield _cupy_kernel(device, installation)
    yield from _compilers(device, installation)
    yield from _libraries(device)


def _without_gpu(target: str, installation: Installation, failure: str) -> Iterator[Finding]:
    yield diagnoses.driver(target, installation)
    if target == "hip":
        yield diagnoses.rocm(installation)
    yield diagnoses.cupy(target, installation, failure)
    device = AbsentGPU(_COMMON_ARCH[target])
    yield from _compilers(device, installation)
    yield from _libraries(device)


def _cupy_kernel(device: Device, installation: Installation) -> Finding:
    try:
        trial.try_cupy(device)
    except trial.WrongResult as error:
        return diagnoses.wrong_result("CuPy kernel", str(error))
    except Exception as error:  # CuPy's compiler fails in many ways
        return diagnoses.cupy_kernel(device.traits.target, installation, describe(error))
    return Finding("CuPy kernel", "ok", _AGREES)


def _compilers(device: Device, installation: Installation) -> list[Finding]:
    """Calls use the first compiler whose code loads. If there is one, the others' faults do no harm."""
    default, *others = compilers_for(device.traits.target)
    installed = [name for name in others if name == "llvm" or name in installation.packages]
    tried = [_compiler(name, device, installation) for name in (default, *installed)]
    used = next((finding for finding, loads in tried if loads), None)
    return [finding._replace(is_needed=used in (None, finding)) for finding, _ in tried]


def _compiler(name: str, device: Device, installation: Installation) -> tuple[Finding, bool]:
    """Compiles one kernel, past the cache, and runs it if the device is present. Also says whether the code loads."""
    target, arch = device.traits.target, device.traits.arch
    with contextlib.closing(CompilerProcess(name, target, arch)) as process:
        try:
            code = process.compile(trial.own_kernel(device))
        except CompilerFailed as failure:
            return diagnoses.compiler(name, target, installation, failure.cause), False
    compiles = f"{code.compiler} compiles for {arch.partition(':')[0]}"
    if not device.is_present:
        return Finding(name, "ok", compiles), True
    try:
        trial.try_own_kernel(device, code)
    except Unavailable as error:
        return Finding(name, "mismatched", str(error), "use a driver at least as new as the compiler"), False
    except (trial.WrongResult, RuntimeError) as error:
        return diagnoses.wrong_result(name, f"{compiles}, but {error}"), True
    return Finding(name, "ok", f"{compiles}, and {_AGREES}"), True


def _libraries(device: Device) -> list[Finding]:
    is_amd = device.traits.target == "hip"
    vendor = MIOpen() if is_amd else CuDNN()
    return [
        _library(device, vendor.calls.library_type, vendor.library, lambda: trial.try_vendor(device, vendor)),
        _library(device, RocBLAS if is_amd else CuBLAS, LOADERS[device.traits.target], lambda: trial.try_blas(device)),
    ]


def _library(device: Device, kind: type[Library], load: Callable[[], Library], attempt: Callable[[], None]) -> Finding:
    try:
        library = load()
    except Unavailable as error:
        return diagnoses.library(kind, str(error))
    lacking = f", without {', '.join(library.missing)}" if library.missing else ""
    found = f"{library.version} from {library.path}{lacking}"
    if not device.is_present:
        return Finding(library.title, "ok", found)
    try:
        attempt()
    except trial.WrongResult as error:
        return diagnoses.wrong_result(library.title, f"{found}, but {error}")
    except (Declined, RuntimeError) as error:
        return diagnoses.library_run(library.title, device.traits.arch, f"{found}, but {error}")
    return Finding(library.title, "ok", f"{found}; {_AGREES}")
