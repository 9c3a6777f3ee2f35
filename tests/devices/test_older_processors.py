"""The CPU kernels with fewer instruction sets than this machine has."""

import os
import platform
import subprocess
import sys

import pytest

_EVERY_FLOAT16 = """
import numpy as np, pyhipdnn
x = np.arange(2**16 - 3, dtype=np.uint16).view(np.float16)
with np.errstate(all="ignore"):
    for slope in (0.3, -7.3):
        expected = np.where(x < 0, (x.astype(np.float32) * np.float32(slope)).astype(np.float16), x)
        np.testing.assert_array_equal(pyhipdnn.leaky_relu(x, negative_slope=slope), expected)
x = np.random.default_rng(0).standard_normal((2, 21, 3, 5)).astype(np.float32).transpose(0, 3, 1, 2)
expected = pyhipdnn.reference.local_response_norm(x, 3, alpha=2, beta=0.6)
np.testing.assert_allclose(pyhipdnn.local_response_norm(x, 3, alpha=2, beta=0.6), expected, rtol=1e-5)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_without_avx_fma_or_float16_conversion(tmp_path):
    chosen = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2", "PYHIPDNN_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", _EVERY_FLOAT16], env=os.environ | chosen, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
