"""The package's public names, the direction of its imports, and what importing it loads."""

import ast
import collections
import graphlib
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyhipdnn
import pyhipdnn.kernels
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._engines.handwritten import Handwritten

ACTIVATIONS = "abs clamp elu gelu identity leaky_relu rectified_power relu sigmoid silu softplus tanh"
ACTIVATIONS += " hardsigmoid hardswish mish relu6"
FUNCTIONS = (
    f"{ACTIVATIONS} activate activate_backward batch_norm conv conv_backward_data conv_backward_weight "
    "conv_transpose local_response_norm local_response_norm_backward "
    "max_pool max_pool_backward adaptive_max_pool adaptive_max_pool_backward "
    "avg_pool avg_pool_backward adaptive_avg_pool adaptive_avg_pool_backward "
    "batch_norm_training batch_norm_backward group_norm group_norm_backward instance_norm instance_norm_backward "
    "layer_norm layer_norm_backward rms_norm rms_norm_backward prelu prelu_backward resize resize_backward "
    "softmax softmax_backward log_softmax log_softmax_backward linear linear_backward"
)
PUBLIC = {
    "pyhipdnn": f"{FUNCTIONS} Activation NotSupportedError Problem benchmarking explain plan reference tune verify",
    "pyhipdnn.reference": FUNCTIONS,
    "pyhipdnn.graph": "Graph",
    "pyhipdnn.onnx": "Backend Network load",
    "pyhipdnn.testing": "assert_verified",
    "pyhipdnn.torch": " ".join(["LocalResponseNorm", *(name for name in FUNCTIONS.split() if "backward" not in name)]),
    "pyhipdnn.compat.cudnn": "convolution_backward_data convolution_backward_filter convolution_forward",
}
LAYERS = [
    "kernels reference",
    "_core",
    "_devices",
    "_arrays _engines",
    "_costs",
    "_accuracy _planning",
    "_ops _tuning",
    "_suites graph",
    "onnx",
    "_sources",
    "_tune _verification",
    "_torch_backend",
    "_torch_operators",
    "compat testing torch",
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


def test_the_candidate_names_of_the_release_are_still_offered():
    lines, device = (Path(__file__).parent / "samples" / "candidate-names.txt").read_text(), AbsentGPU("gfx942")
    for name, _, problem in (line.partition(" ") for line in lines.splitlines()[1:]):
        offered = Handwritten().candidates(pyhipdnn.Problem.parse(problem), device)
        assert name in [candidate.name for candidate in offered], problem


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


def sources():
    """Each module's syntax tree, by its name."""
    root = Path(pyhipdnn.__file__).parent
    paths = (Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names)
    names = {
        path: ("pyhipdnn", *path.relative_to(root).with_suffix("").parts) for path in paths if path.suffix == ".py"
    }
    return {".".join(parts): ast.parse(path.read_text()) for path, parts in names.items()}


def test_no_module_imports_itself_through_others():
    trees, needs = sources(), collections.defaultdict(set)
    for name, tree in trees.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
            for alias in node.names:
                forms = (f"{base}.{alias.name}", f"{base}.{alias.name}.__init__", base, f"{base}.__init__")
                needs[name].update([form for form in forms if form in trees][:1])
    assert sum(map(len, needs.values())) > 500
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which names the circle


@pytest.mark.parametrize(
    "part",
    [name for name in LEVELS if name not in ("_ops", "_suites", "graph", "onnx", "compat") and "torch" not in name],
)
def test_shared_code_knows_no_operator(part):
    known = [name for name in imported_by(part) if name.startswith("pyhipdnn._ops")]
    assert known == []


def test_each_class_has_a_name_of_its_own():
    """The references apart, which share no code and so repeat the results' named tuples."""
    trees = (tree for name, tree in sources().items() if not name.startswith("pyhipdnn.reference"))
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    counts = collections.Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_references_need_only_numpy():
    assert {name.partition(".")[0] for name in imported_by("reference")} - sys.stdlib_module_names == {"numpy"}


def test_import_loads_no_compiler_runtime_or_framework():
    script = "import sys, pyhipdnn; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "pyhipdnn" in loaded
    assert not {"numba", "llvmlite", "cupy", "cuda", "torch", "jax", "onnx", "typer", "rich"} & set(loaded)
