"""What a measurement depends on. It is stale once any of that has changed."""

from collections.abc import Iterable

from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices import Device
from pyhipdnn._engines import Candidate
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.registry import engines
from pyhipdnn.kernels.lang.versions import module_version


def dependencies(candidate: Candidate) -> list[str]:
    """Its engine; and if it uses our kernels, as a vendor's candidate may, their language and each of their files."""
    files = [f"{Handwritten.name}.{kernel.module}" for kernel in candidate.kernels]
    return [candidate.engine, Handwritten.name, *files] if files else [candidate.engine]


def versions(candidates: Iterable[Candidate], device: Device) -> dict[str, str]:
    names = dict.fromkeys(name for candidate in candidates for name in dependencies(candidate))
    return {name: _version(name, device) for name in names}


def _version(name: str, device: Device) -> str:
    engine, _, module = name.partition(".")
    try:
        return module_version(module) if module else engines()[engine].version(device)
    except Unavailable:
        return "unknown"
