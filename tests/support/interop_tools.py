"""What the tests of other array libraries share."""

import os

import numpy as np
import pytest

STRONG_LRN = {"size": 5, "alpha": 2.0}
"""With the default alpha, LRN is nearly the identity, and a wrong window would pass."""


def values(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def torch_device(device):
    torch = pytest.importorskip("torch")
    if device.kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU support")
    return torch.device("cpu") if device.kind == "cpu" else torch.device("cuda", device.index)


def jax_on(device):
    """JAX, and a function that copies a NumPy array to `device` as one of JAX's."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    try:
        place = jax.devices(device.kind)[device.index]
    except RuntimeError:
        pytest.skip("this JAX has no GPU support")
    return jax, lambda array: jax.device_put(array, place)
