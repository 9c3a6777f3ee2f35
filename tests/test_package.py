"""The package's public names, the direction of its imports, and what importing it loads."""

import ast
import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyhipdnn
import pyhipdnn.kernels

ACTIVATIONS = "abs clamp elu gelu identity leaky_relu rectified_power relu sigmoid silu softplus tanh"
FUNCTIONS = (
    f"{ACTIVATIONS} activate activate_backward batch_norm conv conv_backward_data conv_backward_weight "
    "conv_transpose local_response_norm local_response_norm_backward"
)
PUBLIC = {
    "pyhipdnn": f"{FUNCTIONS} Activation NotSupportedError Problem benchmarking explain plan reference tune verify",
    "pyhipdnn.reference": FUNCTIONS,
    "pyhipdnn.graph": "Graph",
    "pyhipdnn.torch": f"{ACTIVATIONS} LocalResponseNorm activate local_response_norm",
    "pyhipdnn.compat.cudnn": "convolution_backward_data convolution_backward_filter convolution_forward",
}
LAYERS = [
    "kernels reference",
    "_errors",
    "_children _settings",
    "_problems",
    "_devices",
    "_arrays _engines",
    "_costs",
    "_planning",
    "_functions",
    "_graph",
    "_sources",
    "_verification",
    "_tuning",
    "compat graph torch",
    "_cli",
    "__main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names(module):
    imported = importlib.import_module(module)
    assert sorted(imported.__all__) == sorted(PUBLIC[module].split())
    assert all(hasattr(imported, name) for name in imported.__all__)


def test_signatures_are_as_promised():
    def written(name):
        signature = inspect.signature(getattr(pyhipdnn, name))
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        return f"{name}{inspect.Signature(bare)}"

    names = [*FUNCTIONS.split(), "benchmarking", "tune", "verify"]
    promised = (Path(__file__).parent / "samples" / "signatures.txt").read_text().splitlines()
    assert sorted(map(written, names)) == promised


def imported_by(part):
    origin = Path(importlib.util.find_spec(f"pyhipdnn.{part}").origin)
    for path in origin.parent.rglob("*.py") if origin.name == "__init__.py" else [origin]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_layer():
    assert {module.name for module in pkgutil.iter_modules(pyhipdnn.__path__)} <= LEVELS.keys()


@pytest.mark.parametrize("part", LEVELS)
def test_imports_point_one_way(part):
    used = {name.split(".")[1] for name in imported_by(part) if name.startswith("pyhipdnn.")} & LEVELS.keys()
    assert [other for other in used - {part} if LEVELS[other] >= LEVELS[part]] == []


def test_references_need_only_numpy():
    assert {name.partition(".")[0] for name in imported_by("reference")} - sys.stdlib_module_names == {"numpy"}


def test_import_loads_no_compiler_runtime_or_framework():
    script = "import sys, pyhipdnn; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "pyhipdnn" in loaded
    assert not {"numba", "llvmlite", "cupy", "cuda", "torch", "jax", "typer", "rich"} & set(loaded)
