"""Engines whose candidates do real work on the CPU, but take their time from a script, on a clock of their own."""

import ctypes
import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._cli import app
from pyhipdnn._core import errors as errors
from pyhipdnn._core.errors import Declined
from pyhipdnn._devices import cpu
from pyhipdnn._engines import Candidate, Engine
from pyhipdnn._engines.registry import engines
from pyhipdnn._planning.dispatch import forget_choices


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def relu_of(count):
    return f"v1 activation x=f32:{count} activation=relu"


@dataclasses.dataclass
class Script:
    estimate_us: float
    us: float
    jitter: tuple = (1,)
    """Factors on the time of successive passes."""
    is_wrong: bool = False
    declines: bool = False
    fields: dict = dataclasses.field(default_factory=dict)


class Scripted(Engine):
    def __init__(self, name, world):
        self.name, self.world, self.scripts, self.release, self.stands_by = name, world, {}, "1", False

    def version(self, device):
        self.world.asked.add(self.name)
        return self.release

    def is_standby(self, problem):
        return self.stands_by

    def candidates(self, problem, device):
        self.world.asked.add(self.name)
        if not self.scripts or problem.operator != "activation":
            raise Declined("it has no script")
        return [self._candidate(name, script, problem) for name, script in self.scripts.items()]

    def _candidate(self, name, script, problem):
        world, full_name = self.world, f"{self.name}:{name}"

        def run(pointers, workspace, stream):
            x, out = (_array(pointer, tensor) for pointer, tensor in zip(pointers, problem.operands, strict=True))
            out[...] = problem.apply(reference.activate, [x]) + script.is_wrong
            world.runs[full_name] += 1
            world.last = full_name, script, problem

        def prepare():
            if script.declines:
                raise Declined("it does not compile")
            world.now += 1  # a compile
            return run

        estimate = script.estimate_us / 1e6
        return Candidate(engine=self.name, name=name, estimate=estimate, prepare=prepare, **script.fields)


def _array(pointer, tensor):
    return cpu().view((ctypes.c_char * tensor.span[1]).from_address(pointer), 0, tensor)


class World:
    def __init__(self):
        self.ours, self.vendor = Scripted("numba", self), Scripted("vendor", self)
        self.runs, self.asked, self.passes = Counter(), set(), itertools.count()
        self.now, self.last, self.timings, self.interrupt_at = 0.0, None, 0, None

    def time(self, calls, samples):
        self.timings += 1
        for call in calls:
            call()
        _, script, problem = self.last
        if str(problem) == self.interrupt_at:
            raise KeyboardInterrupt
        return [script.us / 1e6 * script.jitter[next(self.passes) % len(script.jitter)] for _ in range(samples)]


@pytest.fixture
def world(monkeypatch, tmp_path):
    """An empty cache folder, and two engines in place of the real ones. The estimates favour the slower."""
    world = World()
    world.ours.scripts = {"narrow": Script(10, 30), "wide": Script(12, 20)}
    world.vendor.scripts = {"gemm": Script(14, 25)}
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(errors, "_warned", set())
    monkeypatch.setattr(type(cpu()), "time", lambda self, calls, samples: world.time(calls, samples))
    real = dict(engines())
    engines().clear()
    engines().update(numba=world.ours, vendor=world.vendor)
    forget_choices()
    yield world
    engines().clear()
    engines().update(real)
    forget_choices()


def runs(world, count, **keywords):
    """The candidate that a call runs."""
    x = np.linspace(-1, 1, count, dtype=np.float32)
    np.testing.assert_array_equal(pyhipdnn.relu(x, **keywords), np.maximum(x, 0))
    return world.last[0]
