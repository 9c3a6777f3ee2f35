"""What is installed on this machine, read without loading any of it."""

import contextlib
import importlib.metadata
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

DRIVER_FILES = {"hip": Path("/dev/kfd"), "cuda": Path("/dev/nvidiactl")}


class ROCm(NamedTuple):
    folder: Path | None
    """None for AMD's pip packages."""
    version: str | None


@dataclass(frozen=True)
class Installation:
    packages: Mapping[str, str]
    """Versions by normalised name."""
    drivers: Mapping[str, bool]
    """For each target whose driver is loaded, whether this user may open it."""
    rocm: ROCm | None

    @classmethod
    def read(cls) -> Self:
        packages = {
            re.sub(r"[-_.]+", "-", name).lower(): package.version
            for package in reversed(list(importlib.metadata.distributions()))  # the first on the path is imported
            for name in package.metadata.get_all("Name") or ()
        }
        drivers = {target: os.access(file, os.R_OK | os.W_OK) for target, file in DRIVER_FILES.items() if file.exists()}
        return cls(packages, drivers, _find_rocm(packages))

    @property
    def cupy_packages(self) -> list[str]:
        return sorted(name for name in self.packages if re.fullmatch(r"(amd-)?cupy(-(rocm|cuda).*)?", name))

    def has_packages_for(self, target: str) -> bool:
        signs = {"hip": ("cupy-rocm", "amd-cupy", "numba-hip"), "cuda": ("cupy-cuda", "numba-cuda")}[target]
        return any(name.startswith(signs) for name in self.packages)


def _find_rocm(packages: Mapping[str, str]) -> ROCm | None:
    if version := packages.get("rocm-sdk-core"):
        return ROCm(None, version)
    root = Path(os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm")
    places = (root, root / "core")  # ROCm 10 keeps its runtime and its version in the second
    if not (folder := next((place for place in places if any(place.glob("lib*/libamdhip64.so*"))), None)):
        return None
    for place in places:
        with contextlib.suppress(OSError):
            text = (place / ".info/version").read_text(encoding="ascii", errors="replace")
            return ROCm(folder, text.strip().partition("-")[0])
    return ROCm(folder, None)
