"""Models as people have them, and files that are damaged or ask too much."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, model, values

from pyhipdnn import NotSupportedError
from pyhipdnn._devices import cpu
from pyhipdnn.onnx import load

RELU = model("(float[N] x) => (float[N] y)", "y = Relu(x)")


def biased():
    return model("(float[4] x) => (float[4] y)", "y = Add(x, w)", w=values(4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_both_of_pytorchs_exporters_with_symbolic_lengths(device, tmp_path, dynamo):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    nn, F = torch.nn, torch.nn.functional

    class Segmenter(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.SiLU()
            )
            self.deep = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.GELU())
            self.up, self.head = nn.Sequential(nn.Conv2d(16, 4, 1), nn.PixelShuffle(2)), nn.Linear(16, 5)

        def forward(self, x):
            x = self.stem(x)
            x = torch.cat([x, F.interpolate(self.deep(x), size=x.shape[2:], mode="bilinear")], 1)
            return self.up(x), self.head(x.mean((2, 3))).softmax(1)

    lengths = {0: "n", 2: "h", 3: "w"}
    symbolic = (
        {"dynamic_shapes": (dict.fromkeys(lengths, torch.export.Dim.AUTO),)}
        if dynamo
        else {"dynamic_axes": {"x": lengths}}
    )
    example, path = (torch.zeros(2, 3, 8, 8),), tmp_path / "segmenter.onnx"
    torch.onnx.export(Segmenter().eval(), example, path, input_names=["x"], dynamo=dynamo, verbose=False, **symbolic)
    assert_agrees(path, device, values(3, 3, 10, 12))


def test_an_old_file_with_lrn_and_its_weights_among_the_inputs(device):
    nodes = """c = Conv<group=2>(x, w)  r = Relu(c)  n = LRN<size=5, alpha=0.5>(r)  d, mask = Dropout<ratio=0.5>(n)
               y = Softmax(d)"""
    old = model("(float[1,4,6,6] x, float[6,2,3,3] w) => (float[1,6,4,4] y)", nodes, 7, w=values(6, 2, 3, 3))
    old.ir_version = 3
    assert [port.name for port in assert_agrees(old, device, values(1, 4, 6, 6)).inputs] == ["x"]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Pad<pads=[0,0,1,2,0,0,0,1], value=3.0>(x)"),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)"),
        (9, "s = Constant<value=float[4]{1,1,2,3}>()  y = Upsample(x, s)"),
        (10, 's = Constant<value=float[4]{1,1,2,1.5}>()  y = Resize<mode="linear">(x, s)'),
        (10, "y = Clip<min=-0.5, max=0.25>(x)"),
        (11, "r = ReduceSum<axes=[1], keepdims=0>(x)  y = Unsqueeze<axes=[-1]>(r)"),
        (11, "y, rest = Split<axis=3, split=[4,2]>(x)"),
        (12, "y = LogSoftmax<axis=2>(x)"),
    ],
)
def test_an_operator_means_what_its_own_opset_says(opset, nodes):
    assert_agrees(model("(float[1,2,4,6] x) => (float[A,B,C,D] y)", nodes, opset), cpu(), values(1, 2, 4, 6))


def test_weights_in_an_external_file(tmp_path):
    onnx.save(biased(), tmp_path / "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_array_equal(load(tmp_path / "net.onnx", device="cpu")(np.zeros(4, np.float32)), values(4))
    with pytest.raises(ValueError, match="must be given by its path"):
        load((tmp_path / "net.onnx").read_bytes(), device="cpu")
    (tmp_path / "weights").write_bytes(b"short")
    with pytest.raises(ValueError, match="the weight 'w' cannot be read"):
        load(tmp_path / "net.onnx", device="cpu")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, way):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "outside").write_bytes(values(4).tobytes())
    (folder / "link").symlink_to(outside)
    [weight] = (net := biased()).graph.initializer
    onnx.external_data_helper.set_external_data(
        weight, {"relative": "../outside", "absolute": str(outside)}.get(way, way)
    )
    weight.ClearField("raw_data")
    (folder / "net.onnx").write_bytes(net.SerializeToString())
    with pytest.raises(ValueError, match="the weight 'w' cannot be read"):
        load(folder / "net.onnx", device="cpu")


def test_a_file_that_is_cut_off_anywhere():
    content = biased().SerializeToString()
    for length in range(len(content)):
        with pytest.raises((ValueError, NotSupportedError), match=r"damaged|cut off|opset"):
            load(content[:length], device="cpu")


def test_a_changed_byte_gives_a_network_or_one_of_our_errors():
    content, loaded = biased().SerializeToString(), 0
    for position in range(len(content)):
        for change in (1, 0x80):
            try:
                load(content[:position] + bytes([content[position] ^ change]) + content[position + 1 :], device="cpu")
                loaded += 1
            except (ValueError, NotSupportedError):
                pass
    assert 0 < loaded < len(content)


def test_nodes_in_any_order_but_no_cycle():
    signature = "(float[2] x) => (float[2] y)"
    assert load(model(signature, "y = Relu(t)  t = Neg(x)"), device="cpu")(np.float32([-1, 2])).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"cycle: node \d \((Add|Relu)\)"):
        load(model(signature, "y = Add(x, t)  t = Relu(y)"), device="cpu")


def test_all_that_is_unsupported_is_named_at_once():
    nodes = """a = Cos(x)  s = Constant<value=float[4]{1,1,2,2}>()  b = Resize<mode="cubic">(a, , s)
               c, i = MaxPool<kernel_shape=[2,2]>(b)  y = Cast<to=1>(i)  unused = Hardmax(x)"""
    with pytest.raises(NotSupportedError) as caught:
        load(model("(float[1,1,4,4] x) => (float[1,1,7,7] y)", nodes), device="cpu")
    for words in ("Cos: node 0", "Resize with mode=cubic: node 2", "MaxPool with more than 1 result: node 3"):
        assert words in str(caught.value)
    assert "Hardmax" not in str(caught.value)


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range(opset):
    with pytest.raises(NotSupportedError, match=f"opset {opset}"):
        load(model("(float[N] x) => (float[N] y)", "y = Relu(x)", opset), device="cpu")


@pytest.mark.parametrize("nodes", ["c = ConstantOfShape(huge)", "c = Expand(one, huge)", "c = Mul(row, column)"])
def test_a_huge_constant_is_refused_before_it_is_made(nodes):
    row = np.ones((1, 10**5), np.float32)
    weights = {"huge": np.int64([10**6, 10**6]), "one": np.float32(1), "row": row, "column": row.T}
    with pytest.raises(ValueError, match="the limit is 1 GiB"):
        load(model("(float[1] x) => (float[A,B] y)", f"{nodes}  y = Add(x, c)", **weights), device="cpu")


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Reshape(x, lengths)", r"node 0 \(Reshape\).*cannot take the shape"),
        ("y = Gather(x, lengths)", "an index lies outside"),
        ("y = Expand(x, lengths)", r"node 0 \(Expand\)"),
    ],
)
def test_a_node_that_does_not_suit_its_input_is_named(nodes, cause):
    network = load(model("(float[N] x) => (float[A] y)", nodes, lengths=np.int64([7])), device="cpu")
    with pytest.raises(ValueError, match=cause):
        network(values(4))


def test_batch_norm_of_one_axis_and_in_an_old_training_mode():
    signature, weights = "(float[2] x) => (float[2] y)", {"one": np.float32([1]), "four": np.float32([4])}
    node = "BatchNormalization<epsilon=0.0>(x, one, one, four, four)"
    assert load(model(signature, f"y = {node}", **weights), device="cpu")(np.float32([4, 8])).tolist() == [1, 3]
    with pytest.raises(NotSupportedError, match="training mode"):
        load(model(signature, f"y, a, b, c, d = {node}", 12, **weights), device="cpu")


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "u = Unsqueeze<axes=[2, 0]>(c)  k = Squeeze<axes=[0, 2]>(u)"),
        (11, "u = Unsqueeze<axes=[-1, -2]>(c)  k = Squeeze<axes=[3, 2]>(u)"),
        (9, "k = Slice<starts=[1], ends=[3], axes=[1]>(c)"),
        (11, "a, k = Split<axis=1, split=[1, 2]>(c)"),
        (13, "a, k = Split(c)"),
        *((11, f"k = Reduce{name}<axes=[1]>(c)") for name in ("Sum", "Max", "Min", "Prod")),
        (17, "k = ReduceMax<axes=[0]>(c)"),
        (7, "t = Transpose(c)  k = Flatten<axis=0>(t)"),
    ],
)
def test_a_folded_node_means_what_its_opset_says(opset, nodes):
    source = model("(float[1] x) => (float[A,B] y)", f"{nodes}  y = Add(k, x)", opset, c=values(2, 3))
    assert_agrees(source, cpu(), values(1))


BRANCHES = """
    y = If(c) <then_branch = a () => (float[A] t) <float[1] k = {3}> { t = Mul(x, k) },
               else_branch = b () => (float[A] e) { e = Constant<value=float[2]{5, 7}>() }>"""


def test_an_if_on_a_length_takes_the_branch_of_each_call():
    source = model("(float[N] x) => (float[A] y)", f"n = Size(x)  c = Equal(n, one) {BRANCHES}", one=np.int64(1))
    network = load(source, device="cpu")
    assert [network(np.full(n, 2, np.float32)).tolist() for n in (1, 3, 1)] == [[6], [5, 7], [6]]


def test_an_if_on_the_data_is_refused():
    source = model("(float[1,1] z, float[N] x) => (float[A] y)", f"c = Equal(z, z) {BRANCHES}")
    with pytest.raises(NotSupportedError, match="If with a condition that depends on the data"):
        load(source, device="cpu")
