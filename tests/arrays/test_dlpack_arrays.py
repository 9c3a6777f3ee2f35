"""Arrays of the array API standard, which go in and out through DLPack."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from interop_tools import STRONG_LRN, jax_on, values

import pyhipdnn
from pyhipdnn import reference
from pyhipdnn._arrays import find_library


class Minimal:
    """No more than DLPack and a namespace with `from_dlpack`."""

    def __init__(self, array):
        self.array, self.streams = array, set()

    def __dlpack__(self, **keywords):
        self.streams.add(keywords.get("stream"))
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Minimal)


@pytest.fixture
def xp():
    return pytest.importorskip("array_api_strict")


def test_minimal_array(device):
    host = values(2, 8, 3, 4)
    x = Minimal(device.upload(host))
    np.testing.assert_array_equal(device.download(pyhipdnn.relu(x).array), np.maximum(host, 0))
    assert x.streams == {{"cpu": None, "cuda": 1, "hip": 0}[device.traits.target]}  # DLPack's default streams


def test_array_on_an_unknown_device_is_refused():
    x = Minimal(values(3))
    x.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(TypeError, match="x cannot be shared through DLPack: device type 8"):
        pyhipdnn.relu(x)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["first", "last"])
def test_strict_array_keeps_type_order_and_device(xp, axes):
    host = values(2, 8, 3, 8).transpose(axes)
    for place in (xp.Device("CPU_DEVICE"), xp.Device("device1")):
        x = xp.from_dlpack(host, device=place)
        y = pyhipdnn.relu(x)
        assert (type(y), y.dtype, y.device) == (type(x), x.dtype, place)
        np.testing.assert_array_equal(np.from_dlpack(y), np.maximum(host, 0))
    assert np.from_dlpack(pyhipdnn.relu(xp.from_dlpack(host))).strides == host.strides


def test_strict_array_is_overwritten_in_place(xp):
    host = values(2, 8, 3, 4)
    expected, x = reference.local_response_norm(host, **STRONG_LRN), xp.from_dlpack(host)
    assert pyhipdnn.local_response_norm(x, **STRONG_LRN, out=x) is x
    np.testing.assert_allclose(host, expected, rtol=1e-5)


def test_strict_array_that_is_read_only_or_integer_is_refused(xp):
    host = values(4)
    host.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        pyhipdnn.relu(host, out=xp.from_dlpack(host))
    with pytest.raises(TypeError, match=r"x must have dtype .*, not int64"):
        pyhipdnn.relu(xp.arange(4))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(2, 8, 3, 4), (1, 8, 1, 4), (0, 3), ()], ids=str)
def test_jax_array_comes_back_as_one(device, dtype, shape):
    _, put = jax_on(device)
    host = values(*shape, dtype=dtype)
    x = put(host)
    y = pyhipdnn.relu(x)
    assert (type(y), y.dtype, y.shape, y.device) == (type(x), x.dtype, x.shape, x.device)
    np.testing.assert_array_equal(np.asarray(y, np.float32), np.maximum(host.astype(np.float32), 0))
    assert not host.size or find_library("x", x).describe(x)[0] == x.unsafe_buffer_pointer()


def test_jax_result_is_not_copied(device, monkeypatch):
    _, put = jax_on(device)
    x = put(values(2, 8, 3, 4))
    library, written = find_library("x", x), []
    deliver = library.deliver
    monkeypatch.setattr(library, "deliver", lambda result, like: written.append(result) or deliver(result, like))
    assert pyhipdnn.relu(x).unsafe_buffer_pointer() == device.address(written[0])


def test_jax_pair_of_results_and_plan(device):
    _, put = jax_on(device)
    host = values(2, 8, 3, 4)
    planned = pyhipdnn.plan(pyhipdnn.local_response_norm, put(host), **STRONG_LRN, return_scale=True)
    expected = reference.local_response_norm(host, **STRONG_LRN, return_scale=True)
    for result, wanted in zip(planned(put(host)), expected, strict=True):
        np.testing.assert_allclose(result + 0, wanted, rtol=1e-5)


def test_jax_convolution_with_temporaries(device):
    _, put = jax_on(device)
    x, w, padding = values(2, 4, 6, 6), values(8, 4, 3, 3), ((0, 1), (2, 1))
    y = pyhipdnn.conv(put(x), put(w), padding=padding)
    np.testing.assert_allclose(y, reference.conv(x, w, padding=padding), atol=1e-4)


def test_jax_array_is_never_written(device):
    _, put = jax_on(device)
    x = put(values(64))
    with pytest.raises(ValueError, match="out is read-only"):
        pyhipdnn.relu(x, out=x)
    with pytest.raises(ValueError, match="workspace is read-only"):
        pyhipdnn.plan(pyhipdnn.relu, x)(x, workspace=put(values(64)))
    np.testing.assert_array_equal(x, values(64))


def test_jax_arrays_without_data_are_refused(device):
    jax, put = jax_on(device)
    x = put(values(4))
    with pytest.raises(TypeError, match=r"x is being traced by JAX.*pure_callback"):
        jax.jit(lambda x: pyhipdnn.relu(x))(x)
    x.delete()
    with pytest.raises(TypeError, match="x cannot be shared through DLPack"):
        pyhipdnn.relu(x)
