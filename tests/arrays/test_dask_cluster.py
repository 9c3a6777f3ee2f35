"""The Dask recipe in examples/."""

import subprocess
import sys
from pathlib import Path

import pytest

import pyhipdnn

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_cluster.py"


def test_every_worker_uses_the_shared_table():
    pytest.importorskip("distributed")
    run = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("(measured)") == 2
    assert "8 chunks match the reference" in run.stdout
    assert "FallbackWarning" not in run.stderr


def test_whole_dask_array_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"x\.map_blocks"):
        pyhipdnn.relu(pytest.importorskip("dask.array").ones(3))
