"""Plans of many nodes: a ResNet block, the workspace, capture, and how planning grows."""

import contextlib
import cProfile
import pstats
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph_oracle import (
    TOLERANCES,
    assert_close,
    batch_norm,
    channels_last,
    check,
    evaluate,
    random_inputs,
    steps,
    variant_pack,
)

import pyhipdnn
from pyhipdnn._planning.prepared import policy
from pyhipdnn.graph import Graph, _building

NORM = "batchnorm_inference_variance_ext"


def bottleneck(dtype="float32", is_last=False, downsample=False):
    graph = Graph("bottleneck", io_data_type=dtype)

    def tensor(dims, name):
        return graph.tensor(dims, strides=channels_last(dims) if is_last else None, name=name)

    def layer(name, x, channels, size, stride=1):
        w = tensor((channels, x.dims[1], size, size), f"{name}.w")
        return batch_norm(graph, graph.conv_fprop(x, w, padding=size // 2, stride=stride), name)

    x = tensor((2, 32, 8, 8), "x")
    y = graph.pointwise(layer("a", x, 8, 1), mode="relu_fwd")
    y = graph.pointwise(layer("b", y, 8, 3, 1 + downsample), mode="relu_fwd")
    y = graph.pointwise(layer("c", y, 32, 1), layer("d", x, 32, 1, 2) if downsample else x, mode="add")
    graph.pointwise(y, mode="relu_fwd").set_output()
    return graph


def in_torch(named):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    t = {name: torch.from_numpy(array.astype(np.float64)) for name, array in named.items()}

    def layer(name, x, stride=1):
        y = functional.conv2d(x, t[f"{name}.w"], stride=stride, padding=t[f"{name}.w"].shape[-1] // 2)
        return functional.batch_norm(y, *(t[f"{name}.{p}"].flatten() for p in ("mean", "variance", "scale", "bias")))

    y = layer("c", layer("b", layer("a", t["x"]).relu(), 2 if "d.w" in t else 1).relu())
    return (y + (layer("d", t["x"], 2) if "d.w" in t else t["x"])).relu().numpy()


@pytest.mark.parametrize(("dtype", "is_last", "downsample"), [("float32", False, False), ("float16", True, True)])
def test_a_bottleneck_block_matches_pytorch(device, dtype, is_last, downsample):
    graph = bottleneck(dtype, is_last, downsample)
    plan, inputs = graph.build(device.kind), random_inputs(graph)
    pack = variant_pack(graph, device, inputs)
    plan.execute(pack)
    expected = in_torch({graph.tensors[uid].name: array for uid, array in inputs.items()})
    assert_close(device.download(pack[graph.outputs[0].uid]), expected, TOLERANCES[dtype])
    shortcut = ["conv_fprop", NORM] * downsample
    assert steps(plan) == [
        *["conv_fprop", f"{NORM} + relu_fwd"] * 2,
        "conv_fprop",
        *shortcut,
        f"{NORM} + add + relu_fwd",
    ]


def test_the_printed_plan_shows_engines_and_workspace():
    plan = bottleneck().build("cpu")
    lines = str(plan).splitlines()
    assert (
        lines[0] == f"plan of graph 'bottleneck' on the CPU: 10 nodes in 6 steps, workspace {plan.workspace_size} bytes"
    )
    assert lines[5].split()[0].startswith("numba:")
    assert lines[5].endswith("in workspace[0:4096]")
    assert pyhipdnn.Problem.parse(lines[6]).activation.name == "relu"


def chain(length, operation):
    graph = Graph()
    y = graph.tensor((2, 8, 4, 4))
    for _ in range(length):
        y = graph.lrn_ext(y, 5, alpha=0.1) if operation == "lrn" else graph.pointwise(y, mode="relu_fwd")
    y.set_output()
    return graph


@pytest.mark.parametrize(("operation", "parts"), [("relu", 1), ("lrn", 2)])
def test_a_chain_reuses_its_workspace(device, operation, parts):
    """An activation works in place; LRN cannot, and alternates between two parts."""
    assert check(chain(12, operation), device).workspace_size == parts * 1024


def test_the_workspace_limit_covers_virtual_tensors_and_engines(device):
    graph, virtual = bottleneck(), 2 * 32 * 8 * 8 * 4 + 2 * 8 * 8 * 8 * 4
    assert check(graph, device, workspace_limit=virtual, deterministic=True).workspace_size == virtual
    with pytest.raises(pyhipdnn.NotSupportedError, match=f"need {virtual} bytes, above workspace_limit={virtual - 1}"):
        graph.build(device.kind, workspace_limit=virtual - 1)


@pytest.mark.parametrize(("spare", "name"), [(None, "whole-12x4-of1-parts"), (0, "whole-8x1-of1")])
def test_a_step_with_no_limit_of_its_own_takes_a_candidate_that_fits(spare, name, cpu_with_a_gpus_tiles, monkeypatch):
    gpu, problem = cpu_with_a_gpus_tiles[1], pyhipdnn.Problem.parse("avg_pool x=f16:512x255x35x35:last window=35")
    monkeypatch.setattr(gpu, "selected", contextlib.nullcontext)
    assert _building._ready(None, problem, gpu, "numba", spare).name == name


def test_the_tuner_sees_each_distinct_problem_with_its_policy(monkeypatch):
    seen = []
    monkeypatch.setattr(policy, "tuner", lambda problem, device, engine: seen.append(problem))
    bottleneck().build("cpu", deterministic=True)
    assert [problem.operator for problem in seen] == ["conv", "batchnorm", "conv", "conv", "batchnorm"]
    assert all(problem.deterministic for problem in seen if problem.operator == "conv")


def test_benchmarking_measures_the_steps(device):
    graph = Graph()
    x = graph.tensor((3, 7, 11, 13))
    graph.pointwise(x, mode="relu_fwd").set_output()
    check(graph, device, benchmarking=True)
    assert pyhipdnn.explain(pyhipdnn.relu, device.upload(np.zeros(x.dims, np.float32))).source == "measured"


def test_a_plan_outlives_changes_to_its_graph():
    graph = Graph()
    x = graph.tensor([3])
    y = graph.pointwise(x, mode="relu_fwd").set_output()
    plan, pack = graph.build("cpu"), {x: np.float32([-1, 2, 3]), y: np.zeros(3, np.float32)}
    graph.pointwise(y.set_output(False), x, mode="add").set_output()
    plan.execute(pack)
    assert pack[y].tolist() == [0, 2, 3]


def test_threads_share_a_plan(device):
    graph = bottleneck()
    plan, text, (y,) = graph.build(device.kind), graph.to_json(), graph.outputs

    def work(seed):
        inputs = random_inputs(graph, seed)
        pack = variant_pack(graph, device, inputs)
        for _ in range(10):
            plan.execute(pack)
        assert_close(device.download(pack[y.uid]), evaluate(text, inputs)[y.uid], 1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_torch_tensors(device):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.kind == "gpu" else "cpu"
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    graph = bottleneck()
    plan, inputs, (y,) = graph.build(device.kind), random_inputs(graph), graph.outputs
    pack = {uid: torch.from_numpy(array).to(where) for uid, array in inputs.items()}
    for workspace in (None, torch.empty(plan.workspace_size, dtype=torch.uint8, device=where)):
        pack[y] = torch.zeros(y.dims, device=where)
        plan.execute(pack, workspace)
        assert_close(pack[y].cpu().numpy(), evaluate(graph.to_json(), inputs)[y.uid], 1e-5)


def test_the_cpu_allocates_nothing_given_a_workspace():
    graph = Graph()
    x, w = graph.tensor((4, 16, 64, 64)), graph.tensor((16, 16, 3, 3))
    batch_norm(graph, graph.conv_fprop(x, w, padding=1)).set_output()
    plan = graph.build("cpu")
    pack = random_inputs(graph) | {graph.outputs[0]: np.empty(x.dims, np.float32)}
    peaks = []
    for workspace in (None, np.empty(plan.workspace_size, np.uint8)):
        tracemalloc.start()
        plan.execute(pack, workspace)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] > 1 << 20
    assert peaks[1] < 1 << 16  # Python's own small objects


def test_the_gpu_allocates_nothing_and_can_be_captured(gpu):
    import cupy

    def refuse(nbytes):
        raise AssertionError(f"execute allocated {nbytes} bytes")

    graph = bottleneck()
    plan, inputs, (y,) = graph.build("gpu"), random_inputs(graph), graph.outputs
    pack, workspace = variant_pack(graph, gpu, inputs), gpu.allocate(plan.workspace_size)
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # from here on, to synchronise is an error
        try:
            with cupy.cuda.using_allocator(refuse):
                plan.execute(pack, workspace)
        finally:
            captured = stream.end_capture()
        assert np.isnan(gpu.download(pack[y.uid])).all()
        for seed in (1, 2):
            inputs = random_inputs(graph, seed)
            for uid, values in inputs.items():
                pack[uid][...] = gpu.upload(values)
            captured.launch(stream)
            assert_close(gpu.download(pack[y.uid]), evaluate(graph.to_json(), inputs)[y.uid], 1e-5)


def fan(width):
    """Every branch is live at once."""
    graph = Graph()
    x = graph.tensor((2, 8, 4, 4))
    total, *branches = [graph.pointwise(x, mode="relu_fwd") for _ in range(width // 2)]
    for branch in branches:
        total = graph.pointwise(total, branch, mode="add")
    total.set_output()
    return graph


@pytest.mark.parametrize("make", [lambda count: chain(count, "relu"), fan], ids=["chain", "fan"])
def test_planning_grows_in_step_with_the_node_count(make):
    def calls(count):
        with cProfile.Profile() as profile:
            Graph.from_json(make(count).to_json()).build("cpu")
        return pstats.Stats(profile).total_calls

    calls(10)  # compiles
    assert calls(1200) < 8.2 * calls(150)
