"""What a network takes and returns, and how it is shared."""

import concurrent.futures
import gc
import json

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, by_onnxruntime, model, values
from scripted_engines import cli

import pyhipdnn
from pyhipdnn.graph import _passes
from pyhipdnn.onnx import load

TWO = model("(float[N,3] a, float[N,3] b) => (float[N,3] sum, float[N,3] same)", "sum = Add(a, b)  same = Identity(a)")
BLOCK = model(
    "(float[N,8,H,W] x) => (float[N,8,H,W] y)",
    "c = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(c)  d = Conv<group=8>(r, scale)  y = Add(d, x)",
    w=values(8, 8, 3, 3) / 8,
    b=values(8),
    scale=values(8, 1, 1, 1),
)


def test_inputs_by_position_or_name_and_results_that_stay(device):
    network, a, b = load(TWO, device=device.kind), values(2, 3), values(2, 3, seed=1)
    assert [(port.name, port.shape, port.dtype) for port in network.inputs] == [(n, ("N", 3), "float32") for n in "ab"]
    first = network(device.upload(a), b=device.upload(b))
    for _ in range(3):
        later = network({"b": device.upload(a), "a": device.upload(np.ascontiguousarray(b.T)).T})
    assert [device.download(each).tolist() for each in (*first, later[1])] == [(a + b).tolist(), a.tolist(), b.tolist()]


@pytest.mark.parametrize(
    ("arrays", "named", "error", "cause"),
    [
        ([values(2, 3)], {"c": values(2, 3)}, TypeError, "inputs are 'a', 'b', but it got 1 by position, 'c'"),
        ([values(2, 3)] * 3, {}, TypeError, "3 by position"),
        ([values(2, 3), values(2, 4)], {}, ValueError, r"b must have shape \('N', 3\), not \(2, 4\)"),
        ([values(2, 3), values(5, 3)], {}, ValueError, r"node 0 \(Add\)"),
        ([values(2, 3), np.ones((2, 3))], {}, TypeError, "b .*float64"),
        ([values(2, 3), [1.0]], {}, TypeError, "b must be an array"),
    ],
)
def test_wrong_inputs(arrays, named, error, cause):
    with pytest.raises(error, match=cause):
        load(TWO, device="cpu")(*arrays, **named)


def test_a_numpy_input_to_a_gpu_network_is_an_error(gpu):
    with pytest.raises(TypeError, match="x is on the CPU, but the network is on GPU"):
        load(BLOCK, device="gpu")(values(1, 8, 4, 4))


def test_tensors_give_tensors(device):
    torch, x = pytest.importorskip("torch"), values(1, 8, 6, 6)
    network = load(BLOCK, device=device.kind)
    for _ in range(3):
        y = network(torch.tensor(x, device="cuda" if device.kind == "gpu" else "cpu"))
    np.testing.assert_allclose(y.cpu().numpy(), by_onnxruntime(BLOCK, x)[0], atol=1e-4)


def test_16_bits_with_inputs_of_either_dtype(device):
    network = assert_agrees(BLOCK, device, x := values(2, 8, 6, 6), dtype="float16", tolerance=4e-3)
    assert network(narrow := device.upload(x.astype(np.float16))).dtype == np.float16
    assert {step.problem.out.dtype for step in network.explain(narrow).steps} == {"float16"}


def test_plans_of_other_shapes_share_the_weights(device):
    network = load(BLOCK, device=device.kind)
    for batch in (2, 3):
        network(device.upload(values(batch, 8, 6, 6)))
    one, other = ({id(each) for each in plan.constants.values()} for plan in network._plans.values())
    assert one == other


def test_calls_from_several_threads_and_streams(device):
    network, inputs = load(BLOCK, device=device.kind), [values(1 + n % 3, 8, 6, 6, seed=n) for n in range(24)]

    def call(x):
        if device.kind == "cpu":
            return network(x)
        with pytest.importorskip("cupy").cuda.Stream(non_blocking=True):
            return [network(device.upload(x)) for _ in range(3)][-1].get()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(call, inputs), strict=True):
            np.testing.assert_allclose(y, by_onnxruntime(BLOCK, x)[0], atol=1e-4)


@pytest.mark.parametrize("can_capture", [True, False])
def test_it_replays_a_graph_or_else_its_steps(gpu, monkeypatch, can_capture):
    cupy, launched = pytest.importorskip("cupy"), []
    launch = cupy.cuda.runtime.graphLaunch
    monkeypatch.setattr(cupy.cuda.runtime, "graphLaunch", lambda *given: launched.append(launch(*given)))

    class Incapable(cupy.cuda.Stream):
        def begin_capture(self):
            raise RuntimeError("This function is not supported on HIP")

    if not can_capture:
        monkeypatch.setattr(cupy.cuda, "Stream", Incapable)
    assert_agrees(BLOCK, gpu, values(1, 8, 6, 6))
    assert len(launched) == 2 * can_capture


def test_a_call_in_the_callers_own_graph_outlives_the_network(gpu):
    cupy, network = pytest.importorskip("cupy"), load(BLOCK, device="gpu")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        network(x := cupy.zeros((1, 8, 6, 6), "float32"))
        stream.begin_capture()
        y = network(x)
        graph = stream.end_capture()
        del network
        gc.collect()
        litter = [cupy.full(size, np.nan, "float32") for size in (8, 576, 4096) * 8]
        x[...] = cupy.asarray(values(1, 8, 6, 6))
        graph.launch(stream)
        np.testing.assert_allclose(y.get(), by_onnxruntime(BLOCK, values(1, 8, 6, 6))[0], atol=1e-4)
    assert litter


def test_benchmarking_measures_each_step(cache):
    x = values(7, 3)
    assert {step.source for step in load(TWO, device="cpu", benchmarking=True).explain(x, x).steps} == {"measured"}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(BLOCK, "block.onnx")
    np.save("x.npy", np.asfortranarray(values(1, 8, 6, 6)))


def test_run_saves_and_profiles(device, files):
    outcome = cli("run", "block.onnx", "x.npy", "--output", "y.npz", "--profile", "--device", device.kind)
    assert outcome.stdout.startswith("y: float32 1x8x6x6")
    assert all(words in outcome.stdout for words in ("Conv + Relu", "Conv + Add", "memory alone"))
    np.testing.assert_allclose(np.load("y.npz")["y"], by_onnxruntime(BLOCK, np.load("x.npy"))[0], atol=1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run block.onnx", "inputs are 'x', but it got none"),
        ("run x.npy x.npy", "x.npy: the model is damaged"),
        ("run block.onnx block.onnx", "block.onnx is no whole .npy file"),
        ("run block.onnx x.npy --output block.onnx", "would overwrite an input"),
        ("run absent.onnx x.npy", "absent.onnx: No such file"),
        ("list block.onnx", "as in --shape x=1x8x224x224"),
        ("list block.onnx --shape x=1x3x6x6", "x must have shape"),
        ("list block.onnx --shape x=1x8x6x6 --shape image=1", "has an input 'image'"),
        ("list block.onnx --shape 1x8x6x6", "--shape takes"),
        ("list alexnet --dtype float16", "--dtype is for ONNX models"),
    ],
)
def test_bad_commands(files, words, cause):
    outcome = cli(*words.split())
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True), outcome.stderr


def test_a_model_lists_the_problems_that_its_calls_run(files):
    lines = cli("list", "block.onnx", "--shape", "x=2x8x6x6", "--dtype", "float16").stdout.splitlines()
    network, x = load(BLOCK, device="cpu", dtype="float16"), values(2, 8, 6, 6).astype(np.float16)
    assert list(map(pyhipdnn.Problem.parse, lines)) == network.problems(x)
    assert {str(step.problem) for step in network.explain(x).steps} < set(lines)


def test_verify_notices_a_wrong_pass_that_no_problem_shows(device, files, monkeypatch):
    onnx.save(model("(float[99] x) => (float[99] y)", "t = Relu(x)  y = Tanh(t)"), "two.onnx")
    words = ("verify", "two.onnx", "--device", device.kind, "--data", "ordinary")
    assert json.loads(cli(*words, "--json", "-").stdout)["networks"][0]["error"] < 1e-6

    def wrong(steps):
        return [step.changed({}, activation="relu") if step.nodes[0].kind == "Tanh" else step for step in steps]

    monkeypatch.setattr(_passes, "fuse_chains", wrong)
    outcome = cli(*words)
    assert (outcome.exit_code, outcome.stdout.splitlines()[-1]) == (1, "FAILED: a network from end to end")


def test_constants_in_16_bits_stay_finite_and_compare_as_the_data_does():
    nodes = "masked = Mul(x, mask)  same = Equal(x, missing)"
    weights = {"mask": np.float32([-1e9, 0]), "missing": np.float32(-9999)}
    network = load(
        model("(float[2] x) => (float[2] masked, bool[2] same)", nodes, **weights), device="cpu", dtype="float16"
    )
    assert [each.tolist() for each in network(np.float32([0, -9999]))] == [[0, 0], [False, True]]
