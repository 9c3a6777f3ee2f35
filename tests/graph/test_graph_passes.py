"""Each pass alone, on steps that come from small ONNX models: what it leaves, and that this computes the same."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import assert_agrees, by_onnxruntime, model, values

from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph import Graph, _passes, _workspace
from pyhipdnn.graph._emitter import temporary
from pyhipdnn.onnx._builder import Storage
from pyhipdnn.onnx._model import OnnxModel
from pyhipdnn.onnx._reference import interpreted
from pyhipdnn.onnx._translation import translate

WEIGHTS = {
    **{"w": values(8, 8, 1, 1), "b": values(8), "column": values(8, 1, 1), "var": values(8) ** 2 + 0.1},
    **{name: np.float32(number) for name, number in (("half", 0.5), ("one", 1), ("root", math.sqrt(2)))},
}
NORM = "BatchNormalization({}, b, b, b, var)"


def net(nodes, **weights):
    return model("(float[N,8,3,3] x) => (float[N,C,3,3] y)", nodes, **WEIGHTS | weights)


def left_by(passes, nodes, batch=2, is_last=True, narrow=None, **weights):
    """The operators between the copies of the input and the output."""
    source, x = net(nodes, **weights), values(batch, 8, 3, 3)
    program = translate(OnnxModel(source), {"x": Tensor.dense("float32", x.shape)}, Storage(narrow, is_last))
    for each in passes.split():
        program = program._replace(steps=getattr(_passes, each)(program.steps))
    [got], [expected] = interpreted(program, {"x": x}), by_onnxruntime(source, x)
    np.testing.assert_allclose(got, expected, atol=1e-5 * abs(expected).max())
    own = (step for step in program.steps if {node.kind for node in step.nodes} - {"input", "output"})
    return " ".join(step.purpose or "+".join(node.kind for node in step.nodes) for step in own)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("s = Sigmoid(x)  y = Mul(s, x)", "Mul"),
        ("s = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, s)", "Mul"),
        ("s = HardSigmoid(x)  y = Mul(x, s)", "HardSigmoid Mul"),
        ("n = Neg(x)  s = Sigmoid(n)  y = Mul(s, x)", "Neg Sigmoid Mul"),
        ("d = Div(x, root)  e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half)", "Mul"),
        ("d = Div(x, root)  e = Erf(d)  g = Add(one, e)  m = Mul(half, g)  y = Mul(x, m)", "Mul"),
        ("d = Div(x, half)  e = Erf(d)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half)", "Div Erf Add Mul Mul"),
    ],
)
def test_spelt_out_activations(nodes, left):
    assert left_by("recognise_activations without_unused", nodes) == left


@pytest.mark.parametrize(
    ("scale", "narrow", "left"),
    [
        (1, "float16", "Conv+BatchNormalization"),
        (1e6, None, "Conv+BatchNormalization"),
        (1e6, "float16", "Conv BatchNormalization"),
        (1e-6, "float16", "Conv BatchNormalization"),
    ],
)
def test_batch_norm_is_folded_where_the_weights_keep_their_digits(scale, narrow, left):
    nodes = "c = Conv(x, w, b)  y = BatchNormalization(c, gain, b, b, var)"
    assert left_by("fold_batch_norms", nodes, narrow=narrow, gain=values(8) * np.float32(scale)) == left


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("c = Conv(x, w)  p = Add(column, c)  s = Add(p, x)  y = Relu(s)", "Conv+Add+Add+Relu"),
        ("c = Conv(x, w)  r = Relu(c)  y = Add(r, x)", "Conv+Relu Add"),
        ("c = Conv(x, w)  r = Relu(c)  y = Add(r, c)", "Conv Relu Add"),
        ("c = Conv(x, w)  y = Add(c, c)", "Conv Add"),
        ("c = Conv(x, w)  n = Neg(x)  y = Add(c, n)", "Neg Conv+Add"),
        ("c = Conv(x, w)  t = Transpose<perm=[0,1,3,2]>(c)  y = Relu(t)", "Conv Relu"),
        (f"n = {NORM.format('x')}  s = Add(n, x)  y = Tanh(s)", "BatchNormalization+Add+Tanh"),
        ("n = Neg(x)  s = Add(n, x)  y = Tanh(s)", "Neg Add+Tanh"),
    ],
)
def test_epilogues(nodes, left):
    assert left_by("fuse_epilogues", nodes) == left


def test_chains_with_broadcasting():
    assert (
        left_by("fuse_chains", "a = Mul(x, column)  e = Exp(a)  s = Sub(e, x)  y = Div(s, root)") == "Mul+Exp+Sub+Div"
    )
    assert left_by("fuse_chains", "m = GlobalMaxPool(x)  e = Exp(m)  y = Mul(e, x)") == "GlobalMaxPool Exp Mul"


def test_a_hipdnn_graph_gains_from_them():
    graph = Graph()
    x = graph.tensor((4, 4))
    graph.pointwise(graph.pointwise(x, mode="exp"), x, mode="mul").set_output()
    assert "2 nodes in 1 step" in repr(graph.build("cpu"))


@pytest.mark.parametrize(("batch", "is_last", "left"), [(1, False, "Conv Neg"), (2, True, "Conv Neg concatenate")])
def test_producers_write_into_a_concatenation_where_that_is_no_slower(batch, is_last, left):
    nodes = "c = Conv(x, w)  n = Neg(x)  y = Concat<axis=1>(c, n)"
    assert left_by("write_into_concatenations", nodes, batch, is_last) == left


def test_a_resize_writes_into_some_channels_of_a_concatenation(device):
    nodes = """n = Neg(x)  p = MaxPool<kernel_shape=[2,2]>(x)  r = Resize<mode="linear">(p, , scales)
               y = Concat<axis=1>(r, n)"""
    scales = np.float32([1, 1, 1.5, 1.5])
    assert left_by("write_into_concatenations", nodes, scales=scales) == "Neg MaxPool Resize"
    assert_agrees(net(nodes, scales=scales), device, values(2, 8, 3, 3))


DENSE = """n = Neg(x)  a = Concat<axis=1>(x, n)  p = BatchNormalization(a, s, s, s, v)  c = Conv(p, narrowing)
           l = Concat<axis=1>(x, n, c)  q = Exp(l)  y = Concat<axis=1>(x, n, c, q)"""
DENSE_WEIGHTS = {"s": values(16), "v": values(16) ** 2 + 1, "narrowing": values(8, 16, 1, 1) / 8}


def test_a_growing_concatenation_copies_each_part_once(device):
    assert left_by("share_prefixes", DENSE, **DENSE_WEIGHTS).count("concatenate") == 4
    assert_agrees(net(DENSE, **DENSE_WEIGHTS), device, values(2, 8, 3, 3))


@st.composite
def random_nodes(draw):
    channels, lines = {"x": 8}, []
    for number in range(draw(st.integers(1, 10))):
        usual = st.sampled_from([name for name, count in channels.items() if count == 8])
        a, b, parts = draw(usual), draw(usual), draw(st.lists(st.sampled_from(list(channels)), min_size=2, max_size=3))
        joined = f"Concat<axis=1>({', '.join(parts)})"
        forms = [f"Conv({a}, w)", NORM.format(a), f"Add({a}, {b})", f"Mul({a}, {b})", f"Add({a}, column)", joined]
        forms += [f"Relu({a})", f"Sigmoid({a})", f"Transpose<perm=[0,1,3,2]>({a})", f"Neg({parts[0]})"]
        lines.append(f"v{number} = {(form := draw(st.sampled_from(forms)))}")
        channels[f"v{number}"] = sum(map(channels.get, parts)) if form == joined else 8
        channels[f"v{number}"] = channels[parts[0]] if form.startswith("Neg") else channels[f"v{number}"]
    last = draw(st.lists(st.sampled_from(list(channels)), max_size=3))
    return "  ".join([*lines, f"y = Concat<axis=1>({', '.join([*last, list(channels)[-1]])})"])


@settings(max_examples=150)
@given(random_nodes(), st.integers(1, 2), st.booleans())
def test_all_passes_together_change_no_result(nodes, batch, is_last):
    left_by("optimised", nodes, batch, is_last)


def test_memory_is_reused():
    nodes = "  ".join(["v0 = Relu(x)", *(f"v{n + 1} = Conv(v{n}, w)" for n in range(20)), "y = Relu(v20)"])
    program = translate(OnnxModel(net(nodes)), {"x": (x := Tensor.dense("float32", (8, 8, 3, 3)))}, Storage())
    assert _workspace.Workspace(program.steps).size == 2 * x.nbytes


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 700), st.sampled_from([0, 1, 20, 600])), max_size=40))
def test_what_is_needed_at_once_shares_no_byte(needs):
    rooms = [_workspace.Room(nbytes, first, first + life) for nbytes, first, life in needs]
    size = _workspace._place(rooms)
    for step in {room.first for room in rooms}:
        used = [byte for r in rooms if r.first <= step <= r.last for byte in range(r.offset, r.offset + r.nbytes)]
        assert len(used) == len(set(used) & set(range(size)))


def test_small_temporaries_and_scratch_share_the_place_of_a_large_one():
    rooms = [_workspace.Room(*each) for each in ((8, 0, 1), (2, 1, 2), (3, 2, 3), (3, 2, 3), (2, 3, 3))]
    assert _workspace._place(rooms) == 10


@settings(max_examples=200)
@given(st.permutations(range(4)), st.sampled_from([1, 2, -1]), st.lists(st.sampled_from([1, 2, 3, 4, 6]), max_size=3))
def test_a_reshape_is_a_view_just_where_numpys_is(axes, step, lengths):
    whole = np.arange(96, dtype=np.float32).reshape(2, 4, 3, 4)
    array = whole.transpose(axes)[::step]
    shape = (*lengths, array.size // math.prod(lengths)) if array.size % math.prod(lengths) == 0 else (array.size,)
    view = temporary(Tensor.dense("float32", whole.shape)).permuted(axes)
    found, expected = view.sliced(0, range(view.shape[0])[::step]).regrouped(shape), array.reshape(shape)
    assert (found is not None) == np.shares_memory(expected, whole)
    if found:
        np.testing.assert_array_equal(
            np.ndarray(shape, np.float32, whole, found.offset, found.tensor.strides), expected
        )
