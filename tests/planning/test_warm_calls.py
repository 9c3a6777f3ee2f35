"""A call that is remembered behaves exactly as it did when it was new."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interop_tools import values

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._planning import dispatch, prepared

X = values(2, 8, 3, 4)


@pytest.fixture
def checked(monkeypatch):
    """The requests that have been checked, from an empty cache on."""
    requests, check = [], prepared.Request.check
    monkeypatch.setattr(prepared.Request, "check", lambda request: requests.append(request) or check(request))
    dispatch.forget_choices()
    return requests


def test_call_is_checked_once_until_choices_are_forgotten(device, checked):
    for _ in range(3):
        pyhipdnn.relu(device.upload(X))
    assert len(checked) == 1
    dispatch.forget_choices()
    pyhipdnn.relu(device.upload(X))
    assert len(checked) == 2


def test_lists_and_arrays_as_options_are_remembered_by_value(checked):
    w, padding = values(4, 8, 3, 3), [[1, 1], [0, 0]]
    for same in (padding, padding, np.array(padding), ([1, 1], (0, 0))):
        assert pyhipdnn.conv(X, w, padding=same).shape == (2, 4, 3, 2)
    assert len(checked) == 1
    padding[1][0] = 2
    assert pyhipdnn.conv(X, w, padding=padding).shape == (2, 4, 3, 4)


@pytest.mark.parametrize(
    "wrong", [{"size": 5.0}, {"k": True}, {"channel_axis": True}, {"return_scale": 0.0}, {"alpha": {}}], ids=str
)
def test_equal_option_of_a_wrong_type_is_still_refused(wrong):
    pyhipdnn.local_response_norm(X, size=5)
    with pytest.raises(TypeError, match=next(iter(wrong))) as refusal:
        pyhipdnn.local_response_norm(X, **{"size": 5} | wrong)
    assert refusal.value.__context__ is None


def test_read_only_out_is_still_refused():
    out = np.zeros_like(X)
    pyhipdnn.relu(X, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        pyhipdnn.relu(X, out=out)


def test_overlap_is_found_in_every_call(device):
    host = values(200)
    for start in (100, 0, 4, 100):
        memory = device.upload(host)
        out = pyhipdnn.relu(memory[:96], out=memory[start : start + 96])
        np.testing.assert_array_equal(device.download(out), np.maximum(host[:96], 0))


def test_outputs_that_overlap_each_other_are_refused_even_in_place():
    x = X.copy()
    with pytest.raises(ValueError, match="must not overlap"):
        pyhipdnn.local_response_norm(x, 5, return_scale=True, out=(x, x))
    np.testing.assert_array_equal(x, X)


def test_cache_stays_bounded_under_threads(monkeypatch):
    monkeypatch.setattr(dispatch, "CACHED_CALLS", 8)
    dispatch.forget_choices()
    threads, interval = 4, sys.getswitchinterval()

    def work(seed):
        for size in np.random.default_rng(seed).integers(64, 96, 60):
            x = values(size, seed=seed)
            np.testing.assert_array_equal(pyhipdnn.relu(x), reference.relu(x))

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
    finally:
        sys.setswitchinterval(interval)
    assert 0 < len(dispatch._calls) < 8 + threads


@pytest.mark.filterwarnings("error")
def test_result_of_broadcast_arrays_is_read_without_a_warning():
    x, _ = np.broadcast_arrays(X[:1], X)
    for _ in range(2):
        np.testing.assert_array_equal(pyhipdnn.relu(x), reference.relu(x))


@pytest.mark.parametrize("stride", [(2.0, 1), (2, True), [2.0, True]])
def test_a_warm_call_refuses_what_a_cold_one_does(stride):
    x = np.ones((1, 1, 4, 4), np.float32)
    assert pyhipdnn.max_pool(x, 2, stride=(2, 1)).shape == (1, 1, 2, 3)
    with pytest.raises(TypeError, match="stride"):
        pyhipdnn.max_pool(x, 2, stride=stride)
