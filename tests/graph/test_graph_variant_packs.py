"""What `execute` accepts, and what it refuses before anything runs."""

import numpy as np
import pytest

from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph import Graph

DIMS = (2, 3, 4)
VALUES = np.arange(-12, 12, dtype=np.float32).reshape(DIMS)


def two_steps(**layout):
    """uid 2 = relu(uid 1) + uid 3, by way of the virtual uid 9."""
    graph = Graph()
    x, y, z = (graph.tensor(DIMS, uid=uid, name=name, **layout) for uid, name in enumerate("xyz", 1))
    hidden = graph.pointwise(x, mode="relu_fwd", out=graph.tensor(DIMS, uid=9, virtual=True))
    graph.pointwise(hidden, z, mode="add", out=y, name="sum")
    return graph


@pytest.fixture
def plan(device):
    return two_steps().build(device.kind)


@pytest.fixture
def pack(device, plan):
    """One that the plan has seen, so that a bad one must get past the warm path."""
    pack = {uid: device.upload(VALUES) for uid in (1, 2, 3)}
    plan.execute(pack)
    pack[2][...] = 7
    return pack


def assert_result(device, array):
    assert np.array_equal(device.download(array).reshape(DIMS), np.maximum(VALUES, 0) + VALUES)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({3: ...}, ValueError, "lacks uid 3 'z'"),
        ({4: VALUES}, ValueError, "has uid 4, which the graph does not"),
        ({9: VALUES}, ValueError, "uid 9 is virtual"),
        ({"x": VALUES}, TypeError, "uids or the graph's tensors, not 'x'"),
        ({3: None}, TypeError, "uid 3 'z' must be an array"),
        ({3: 0x7F0000}, TypeError, "uid 3 'z' must be an array"),
        ({3: VALUES.ravel()[:23]}, ValueError, "uid 3 'z' is too small: it has 23 of 24 elements"),
        ({3: VALUES[:1]}, ValueError, r"uid 3 'z' must have shape \(2, 3, 4\)"),
        ({3: VALUES.reshape(4, 3, 2)}, ValueError, r"uid 3 'z' must have shape \(2, 3, 4\)"),
        ({3: VALUES.astype(np.float64)}, TypeError, "uid 3 'z' must have dtype float32, not float64"),
        ({3: VALUES.astype(np.int32)}, TypeError, "uid 3 'z' must have dtype .*not int32"),
    ],
)
def test_a_bad_pack_is_refused(device, plan, pack, changes, error, message):
    changes = {key: device.upload(value) if isinstance(value, np.ndarray) else value for key, value in changes.items()}
    with pytest.raises(error, match=message):
        plan.execute({key: value for key, value in (pack | changes).items() if value is not ...})
    assert (device.download(pack[2]) == 7).all()


def test_another_layout_is_refused(device, plan, pack):
    with pytest.raises(ValueError, match=r"uid 3 'z' has another layout.*\(12, 4, 1\) elements, not \(1, 2, 6\)"):
        plan.execute(pack | {3: device.upload(VALUES.reshape(4, 3, 2)).T})


def test_a_pack_must_be_a_mapping_with_each_uid_once():
    graph = two_steps()
    plan, pack = graph.build("cpu"), {uid: VALUES.copy() for uid in (1, 2, 3)}
    with pytest.raises(TypeError, match="must map uids to arrays"):
        plan.execute(list(pack.values()))
    with pytest.raises(ValueError, match="has uid 1 'x' twice"):
        plan.execute(pack | {graph.tensors[1]: VALUES})


def test_a_read_only_output_is_refused():
    with pytest.raises(ValueError, match="uid 2 'y' is an output, but its array is read-only"):
        two_steps().build("cpu").execute({1: VALUES, 2: np.broadcast_to(VALUES.copy(), DIMS), 3: VALUES})


def test_another_device_is_refused(gpu):
    pack = {uid: gpu.upload(VALUES) for uid in (1, 2, 3)}
    with pytest.raises(TypeError, match="uid 3 'z' is on the CPU, but the plan was built for GPU"):
        two_steps().build("gpu").execute(pack | {3: VALUES})
    with pytest.raises(TypeError, match=r"uid 1 'x' is on GPU \d+, but the plan was built for the CPU"):
        two_steps().build("cpu").execute(pack)


def test_a_misaligned_array_needs_a_declared_alignment(device, plan):
    alignment = 4 if device.kind == "gpu" else 1
    pack = {uid: device.place(Tensor("float32", DIMS, VALUES.strides, alignment), VALUES) for uid in (1, 2, 3)}
    with pytest.raises(ValueError, match=f"uid 1 'x' must be aligned.*alignment={alignment}"):
        plan.execute(pack)
    two_steps(alignment=alignment).build(device.kind).execute(pack)
    assert_result(device, pack[2])


def test_flat_buffers_and_keys_in_any_order(device, plan, pack):
    y = device.upload(np.full(30, 7, np.float32))
    plan.execute({np.int64(3): pack[3].ravel(), 2: y, 1: pack[1]})
    assert_result(device, y[:24])
    assert (device.download(y[24:]) == 7).all()


def test_a_bad_workspace_is_refused(device, plan, pack):
    size = plan.workspace_size
    with pytest.raises(ValueError, match=f"workspace has {size - 1} bytes, but {size} are needed"):
        plan.execute(pack, device.allocate(size - 1))
    workspace = device.allocate(size)
    with pytest.raises(ValueError, match="workspace overlaps uid 3 'z'"):
        plan.execute(pack | {3: workspace[-96:].view(np.float32)}, workspace)
    assert (device.download(pack[2]) == 7).all()


def test_inputs_may_share_and_an_output_may_replace_them(device, plan, pack):
    plan.execute(dict.fromkeys(pack, pack[1]))
    assert_result(device, pack[1])


def test_an_output_may_overlap_an_input_only_after_its_last_read(device, plan, pack):
    memory = device.upload(np.concatenate([VALUES.ravel(), np.zeros(4, np.float32)]))
    with pytest.raises(ValueError, match=r"output uid 2 'y' overlaps uid 3 'z', which node 1 'sum' \(add\) has yet"):
        plan.execute(pack | {3: memory[:24], 2: memory[4:]})
    plan.execute(pack | {1: memory[:24], 2: memory[4:]})
    assert_result(device, memory[4:])


def test_an_operator_that_cannot_work_in_place_refuses_to(device):
    graph = Graph()
    x = graph.tensor(DIMS, uid=1)
    graph.lrn_ext(x, 5, out=graph.tensor(DIMS, uid=2))
    with pytest.raises(ValueError, match="output uid 2 overlaps uid 1"):
        graph.build(device.kind).execute(dict.fromkeys((1, 2), device.upload(VALUES)))


def test_outputs_may_be_slices_of_one_array_but_not_overlap(device):
    joined, graph = device.upload(np.zeros((2, 6, 4), np.float32)), Graph()
    x, first, second = (graph.tensor_like(array) for array in (VALUES, joined[:, :3], joined[:, 3:]))
    graph.pointwise(x, mode="relu_fwd", out=first)
    graph.pointwise(x, x, mode="add", out=second)
    plan, pack = graph.build(device.kind), {x: device.upload(VALUES), first: joined[:, :3], second: joined[:, 3:]}
    plan.execute(pack)
    assert np.array_equal(device.download(joined), np.concatenate([np.maximum(VALUES, 0), 2 * VALUES], axis=1))
    with pytest.raises(ValueError, match=r"the outputs uid \d+ and uid \d+ overlap"):
        plan.execute(pack | {second: joined[:, 2:5]})
