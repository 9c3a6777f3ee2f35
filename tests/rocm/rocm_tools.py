"""Runs Python over what setup.sh installed."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

VARIABLE = "PYHIPDNN_TEST_ROCM"
PARTS = {
    "cupy": "the cupy-rocm wheel",
    "compiler": "numba-hip and ROCm's compiler",
    "miopen": "Debian's ROCm libraries",
}
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Tools:
    folder: Path | None

    @classmethod
    def find(cls):
        named = os.environ.get(VARIABLE)
        return cls(Path(named).resolve() if named else None)

    def has(self, part):
        return self.folder is not None and (self.folder / f"{part}.ready").exists()

    def require(self, part):
        """The tools' folder, or else a skip."""
        if not self.has(part):
            pytest.skip(f"needs {PARTS[part]}: run tests/rocm/setup.sh DIR and set {VARIABLE}=DIR")
        return self.folder

    @property
    def include_flags(self):
        """For a compiler that is to find miopen/miopen.h."""
        return ["-D__HIP_PLATFORM_AMD__", "-idirafter", str(self.require("miopen") / "debian/usr/include")]

    def build_stand_in(self, name, path):
        command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", *self.include_flags, HERE / f"stand_ins/{name}.cpp"]
        subprocess.run([*command, "-o", path], check=True)

    def run_with(self, library, *arguments, **variables):
        """This Python, with the libc that the real "miopen", "rocblas" or "hipblaslt" needs, over a stand-in HIP."""
        folder = self.require("miopen")
        libraries = folder / "debian/usr/lib/x86_64-linux-gnu"
        path = f"{folder}/stand_ins/{library}:{folder}/debian/{library}:{libraries}"
        loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", path]
        return _run([*loader, "--argv0", sys.executable, sys.executable, *arguments], True, variables)

    def run_with_numba_hip(self, *arguments, check=True, **variables):
        """The Python that has numba-hip, and with it the oldest Numba that we support."""
        folder = self.require("compiler")
        defaults = {
            "ROCM_PATH": folder / "rocm",
            "NUMBA_HIP_LIBCLANG_FILE": folder / "rocm/lib/libclang.so.13",
            "LD_LIBRARY_PATH": folder / "rocm/lib",
        }
        return _run([folder / "numba_hip/bin/python", *arguments], check, defaults | variables)

    def run_with_cupy(self, *arguments, check=True, **variables):
        """The Python that has the extras `rocm` and `onnx` alone, over the HIP stand-in, where CuPy finds a GPU."""
        self.require("miopen")  # the stand-in is compiled against Debian's HIP header
        folder = self.require("cupy")
        defaults = {"LD_LIBRARY_PATH": folder / "stand_ins/cupy"}
        return _run([folder / "venv/bin/python", *arguments], check, defaults | variables)

    def run_tool(self, name, *arguments):
        """The output of `ld.lld`, `llvm-objdump-19` or the like."""
        return _run([self.require("compiler") / "rocm/bin" / name, *arguments], True, {}).stdout

    def disassemble(self, code, folder):
        (folder / "code").write_bytes(code.binary)
        return self.run_tool("llvm-objdump-19", "--disassemble", folder / "code")


def _run(command, check, variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    folders = [str(HERE), str(HERE.parent / "support"), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    if check and finished.returncode:
        pytest.fail(f"exit status {finished.returncode}\n{finished.stdout}\n{finished.stderr}", pytrace=False)
    return finished
