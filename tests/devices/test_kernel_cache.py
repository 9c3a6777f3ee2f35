"""Whatever state the kernel cache is in, it costs time and never correctness."""

import contextlib
import os
import resource
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyhipdnn._accuracy.case import Case
from pyhipdnn._core import errors as errors
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import kernel_cache
from pyhipdnn._devices.compilers import compilers_for
from pyhipdnn._planning.choice import survey

RELU = Problem.parse("activation x=f32:1237 activation=relu")
NOBODY = 65534


@pytest.fixture(scope="module")
def compiled(device):
    [kernel] = survey(RELU, device, "numba").candidates[0].kernels
    return kernel, kernel_cache.load_kernel(kernel, device.traits.target, device.traits.arch, lambda code: code)


@pytest.fixture
def start(device, compiled, tmp_path, monkeypatch):
    """Runs ReLU as a new process would, checks the result, and returns how many kernels it had to compile."""
    compiles, case = [], Case(RELU, device)
    case.check(survey(RELU, device, "numba").candidates[0])  # CuPy compiles the harness's kernels now
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(errors, "_warned", set())
    monkeypatch.setattr(kernel_cache, "_compile", lambda entry: compiles.append(1) or compiled[1])

    def run():
        compiles.clear()
        fresh = type(device)(*[device.index] * (device.kind == "gpu"))
        result = case.check(survey(RELU, fresh, "numba").candidates[0])
        assert result.ok, result.message
        return len(compiles)

    return run


def entry_of(kernel, device, arch):
    return kernel_cache.Entry(kernel, compilers_for(device.traits.target)[0], device.traits.target, arch)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@contextlib.contextmanager
def without_privileges():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:20],
        lambda stored: stored[:-1],
        lambda stored: stored + b"\0",
        lambda stored: stored[:-200] + bytes([stored[-200] ^ 1]) + stored[-199:],
        lambda stored: bytes(len(stored)),
    ],
    ids=["empty", "cut in the digest", "cut by a byte", "longer", "one bit", "zeros"],
)
def test_damaged_kernel_is_compiled_again_and_repaired(start, tmp_path, damage):
    assert (start(), start()) == (1, 0)
    [path] = files(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert (start(), start()) == (1, 0)


def test_sound_file_of_another_kernel_is_not_loaded(start, tmp_path, device, compiled):
    entry_of(compiled[0], device, "another").write(compiled[1])
    [other] = files(tmp_path)
    start()
    [own] = set(files(tmp_path)) - {other}
    other.replace(own)
    assert start() == 1


@pytest.mark.parametrize("filled", [False, True])
def test_read_only_cache(start, monkeypatch, filled):
    with tempfile.TemporaryDirectory() as name:  # unlike tmp_path, other users can reach it
        monkeypatch.setenv("PYHIPDNN_CACHE_DIR", name)
        if filled:
            start()
        for path in (Path(name), *Path(name).rglob("*")):
            path.chmod(0o555)
        with without_privileges():
            assert (start(), start()) == ((0, 0) if filled else (1, 1))


def test_file_in_place_of_the_cache(start, tmp_path):
    (tmp_path / "cache").write_text("mine")
    assert (start(), start()) == (1, 1)
    assert (tmp_path / "cache").read_text() == "mine"


def test_disk_that_fills_during_a_write_leaves_nothing_behind(start, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        compiles = start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (compiles, files(tmp_path)) == (1, [])
    assert (start(), start()) == (1, 0)


def test_reader_never_misses_while_others_write(start, device, compiled):
    kernel, code = compiled
    entry = entry_of(kernel, device, device.traits.arch)
    entry.write(code)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda turn: entry.read() if turn % 2 else entry.write(code), range(400))) == {None, code}


def test_processes_that_race_on_an_empty_cache(start, tmp_path, device):
    script = f"""
import sys, numpy, pyhipdnn
from pyhipdnn._devices import find_device
device = find_device({device.kind!r})
x = device.upload(numpy.arange(1237, dtype="float32") - 1000)
print(flush=True), sys.stdin.read()
print(device.download(pyhipdnn.relu(x, engine={str(survey(RELU, device, "numba").candidates[0])!r})).sum())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", script], **pipes)) for _ in range(3)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        assert [float(racer.stdout.read()) for racer in racers] == [sum(range(237))] * 3
    assert len(files(tmp_path)) == 1
    assert start() == 0


@pytest.fixture
def user_cache(start, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("moves the platform's cache folder through XDG_CACHE_HOME")
    folder = tmp_path / "home" / ".cache"
    (folder / "pyhipdnn").mkdir(parents=True, mode=0o755)
    monkeypatch.delenv("PYHIPDNN_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "pyhipdnn"


def test_default_cache_is_private_whatever_the_umask(start, user_cache):
    user_cache.rmdir()
    previous = os.umask(0)
    try:
        assert (start(), start()) == (1, 0)
    finally:
        os.umask(previous)
    assert not any(path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH) for path in (user_cache, *user_cache.rglob("*")))


@pytest.mark.parametrize(("levels_up", "mode"), [(0, 0o777), (0, 0o1777), (0, 0o775), (1, 0o777), (2, 0o757)])
def test_default_cache_that_others_can_write_is_neither_read_nor_written(start, user_cache, levels_up, mode):
    start()
    [path] = files(user_cache)
    written = path.stat().st_ino
    (user_cache, *user_cache.parents)[levels_up].chmod(mode)
    with pytest.warns(errors.FallbackWarning, match="other users can write"):
        assert (start(), start()) == (1, 1)
    assert path.stat().st_ino == written


def test_default_cache_that_links_to_a_shared_folder_is_not_used(start, user_cache, tmp_path):
    shared = tmp_path / "shared"
    (shared / "mine").mkdir(parents=True)
    shared.chmod(0o777)
    user_cache.rmdir()
    user_cache.symlink_to(shared / "mine")
    with pytest.warns(errors.FallbackWarning, match="other users can write"):
        start()
    assert not files(shared)


def test_named_cache_may_be_shared(start, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    assert (start(), start()) == (1, 0)
