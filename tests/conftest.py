"""Each test is written once and runs on every device present, through the `device` fixture."""

import dataclasses
import gc
import os
import tempfile
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices import find_device
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.host import CPU

settings.register_profile("ci", derandomize=True, deadline=None, max_examples=30, suppress_health_check=HealthCheck)
settings.register_profile("thorough", settings.get_profile("ci"), derandomize=False, max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "ci"))


def pytest_configure(config):
    # Keep the user's cost table out of the tests. Workers inherit the folder, and so share compiled kernels.
    if "PYHIPDNN_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="pyhipdnn-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["PYHIPDNN_CACHE_DIR"] = folder.name
    for name in ("PYHIPDNN_TABLE", "PYHIPDNN_RECORD"):
        os.environ.pop(name, None)


def pytest_collection_finish():
    # Compiling makes so many objects that Python's usual pace of collecting them took a fourteenth of the time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def present(name):
    try:
        return find_device(name)
    except Unavailable:
        pytest.skip("no GPU")


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def device(request):
    """Use `device.upload`, `device.place` and `device.download` to move arrays."""
    return present(request.param)


@pytest.fixture(scope="session", params=["gpu"])
def gpu(request):
    """For what only a GPU has. Like `device`, it puts "gpu" in the test's id, so `-k gpu` selects it."""
    return present(request.param)


@pytest.fixture(scope="session")
def cpu_with_a_gpus_tiles():
    """The CPU, and a device that chooses kernels and accesses memory as a GPU does, but runs them there."""
    device, chooser = CPU(), AbsentGPU("sm_90")
    device.traits = dataclasses.replace(device.traits, arch=f"{device.traits.arch},unmasked")  # a cache key of its own

    def load(planned):
        with mock.patch("pyhipdnn.kernels.targets.cpu.CPUHardware.has_masked_accesses", False):
            planned.seconds = 0
            return device.load(planned)

    chooser.load = load
    return device, chooser


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache folder that does not exist yet."""
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
