"""The CPU's thread pool."""

import threading
import time

import pytest

from pyhipdnn._devices import threads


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
