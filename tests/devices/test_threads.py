"""The CPU's thread pool."""

import ctypes
import threading
import time

import pytest

from pyhipdnn._devices import threads
from pyhipdnn._devices.relay import relay


@pytest.mark.parametrize(("count", "parts"), [(1, 1), (7, 7), (1000, 16), (1001, 3)])
def test_every_item_runs_once(count, parts):
    done = []
    threads.split(lambda first, stop: done.extend(range(first, stop)), count, parts)
    assert sorted(done) == list(range(count))


@pytest.mark.skipif(threads.thread_count() < 2, reason="needs two cores")
def test_a_thread_that_is_held_up_leaves_the_rest_to_others():
    next_ran, waited = threading.Event(), []

    def work(first, stop):
        if first == 0:
            waited.append(next_ran.wait(20))
        elif first == 1:
            next_ran.set()

    threads.split(work, 8, 8)
    assert waited == [True]


@pytest.mark.parametrize("failing", [0, 1])
def test_nothing_runs_on_after_an_error(failing):
    running = set()

    def work(first, stop):
        if first == failing:
            raise KeyError(first)
        running.add(first)
        time.sleep(0.01)
        running.remove(first)

    with pytest.raises(KeyError):
        threads.split(work, 8, 8)
    assert not running


KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


def relayed(work, count, parts):
    kernel = KERNEL(work)
    return relay().run(ctypes.cast(kernel, ctypes.c_void_p).value, b"given", count, parts)


def test_the_relay_runs_every_item_once_and_refuses_a_second_caller():
    def work(first, stop, arguments):
        done.extend((item, arguments) for item in range(first, stop))
        refusals.append(relayed(work, 1, 1))

    for count, parts in [(1, 1), (7, 7), (1000, 16), (101, 3)] * 50:
        done, refusals = [], []
        assert relayed(work, count, parts)
        assert sorted(done) == [(item, b"given") for item in range(count)]
        assert refusals == [False] * parts


@pytest.mark.skipif(threads.thread_count() < 2, reason="needs two cores")
def test_a_helper_joins_the_relay_and_then_goes_back_to_sleep():
    idents = set()

    def work(first, stop, arguments):
        idents.add(threading.get_ident())
        time.sleep(0.005)

    deadline = time.monotonic() + 20
    while len(idents) < 2 and time.monotonic() < deadline:
        relayed(work, 8, 8)
    assert len(idents) >= 2
    threads.tasks().put((is_back := threading.Event()).set)
    assert is_back.wait(20)
