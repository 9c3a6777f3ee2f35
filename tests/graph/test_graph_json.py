"""hipDNN's JSON: real files, our own sample, bad files, limits and fuzzing."""

import json
import os
from pathlib import Path

import pytest
from graph_oracle import check
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from pyhipdnn import NotSupportedError
from pyhipdnn._cli import app, precompiling
from pyhipdnn.graph import Graph
from pyhipdnn.graph._description import MAX_NODES, MAX_TENSORS
from pyhipdnn.graph._hipdnn_json import MAX_JSON_BYTES, MAX_NESTING
from pyhipdnn.graph._lowering import problems_of_json

SAMPLE_PATH = Path(__file__).parents[1] / "samples" / "graph-v1.json"
SAMPLE = SAMPLE_PATH.read_text()
SHARED = Path(os.environ.get("PYHIPDNN_TEST_SHARED", Path(__file__).parents[3] / "shared"))
REAL = sorted((SHARED / "data" / "hipdnn-graphs").glob("*.json"))
MORE = sorted((SHARED / "data" / "hipdnn-graphs-more").glob("*.json"))

# What hipDNN's reader takes with `at`, which throws if the key is absent.
REQUIRED_INPUTS = {
    "BatchnormInferenceAttributes": ("x mean inv_variance scale bias", "y"),
    "BatchnormInferenceAttributesVarianceExt": ("x mean variance scale bias epsilon", "y"),
    "PointwiseAttributes": ("in_0 in_1 in_2 axis", "out_0"),
    "ConvolutionFwdAttributes": ("x w", "y"),
    "ConvolutionBwdAttributes": ("dy w", "dx"),
    "ConvolutionWrwAttributes": ("x dy", "dw"),
}
POINTWISE_KEYS = "operation relu_lower_clip relu_upper_clip relu_lower_clip_slope swish_beta elu_alpha softplus_beta"
DTYPE_NAMES = {"float", "half", "bfloat16", "double"}


def assert_strict(text):
    graph = json.loads(text, parse_constant=pytest.fail)
    assert isinstance(graph["name"], str)
    assert {graph[f"{role}_data_type"] for role in ("io", "intermediate", "compute")} <= {*DTYPE_NAMES, "unset"}
    assert isinstance(graph.get("preferred_engine_id", 0), int)
    for tensor in graph["tensors"]:
        assert [type(tensor[key]) for key in ("uid", "name", "virtual")] == [int, str, bool]
        assert tensor["data_type"] in DTYPE_NAMES
        assert len(tensor["dims"]) == len(tensor["strides"]) > 0
        assert ("value" in tensor) == ("value_type" in tensor)
        assert None not in tensor.values()
    for node in graph["nodes"]:
        inputs, output = REQUIRED_INPUTS[node["type"]]
        others = POINTWISE_KEYS.split() if node["type"] == "PointwiseAttributes" else []
        assert set(node["inputs"]) == {*(f"{role}_tensor_uid" for role in inputs.split()), *others}
        assert list(node["outputs"]) == [f"{output}_tensor_uid"]
        assert isinstance(node["name"], str)
        assert node["compute_data_type"] in DTYPE_NAMES
        if node["type"].startswith("Convolution"):
            assert set(node["parameters"]) == {"pre_padding", "post_padding", "stride", "dilation", "conv_mode"}
            assert node["parameters"]["conv_mode"] in ("CROSS_CORRELATION", "CONVOLUTION")


@pytest.mark.parametrize("path", REAL + MORE, ids=lambda path: path.stem)
def test_real_graphs_match_the_references(device, path):
    check(Graph.from_json(path.read_bytes()), device, text=path.read_text())


@pytest.mark.parametrize("path", [path for path in MORE if "nested" not in path.name], ids=lambda path: path.stem)
def test_other_nodes_are_written_as_hipdnn_writes_them(path):
    text = Graph.from_json(path.read_text()).to_json()
    assert Graph.from_json(text).to_json() == text
    (before,), (after,) = (json.loads(each)["nodes"] for each in (path.read_text(), text))
    if before["type"].startswith(("Resample", "Reduction")):  # some samples repeat what the reader takes from the node
        before = {key: value for key, value in before.items() if key not in ("inputs", "outputs")}
    for side in ("inputs", "outputs"):
        assert before.pop(side, {}).items() <= after.pop(side, {}).items()
    assert before.items() <= after.items()


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.stem)
def test_real_graphs_round_trip(path):
    text = Graph.from_json(path.read_text()).to_json()
    assert_strict(text)
    assert Graph.from_json(text).to_json() == text
    original, written = json.loads(path.read_text()), json.loads(text)
    assert (written["name"], written["tensors"]) == (original["name"], original["tensors"])
    assert written["io_data_type"] == original.get("io_data_type", original.get("io_type"))
    for before, after in zip(original["nodes"], written["nodes"], strict=True):
        assert before["inputs"].items() <= after["inputs"].items()
        assert all(before.get(key) == after.get(key) for key in ("name", "type", "outputs", "parameters"))


def test_the_sample_is_strict_runs_and_is_written_back_unchanged(device):
    assert_strict(SAMPLE)
    graph = Graph.from_json(SAMPLE)
    assert graph.to_json() == SAMPLE
    check(graph, device, text=SAMPLE)


def test_lrn_is_marked_as_our_own_and_round_trips():
    graph = Graph()
    graph.lrn_ext(graph.tensor((1, 4, 3, 3)), 4, alpha=0.5, convention="torch").set_output()
    assert json.loads(graph.to_json())["nodes"][0]["type"] == "PyhipdnnLrnAttributes"
    assert list(map(str, problems_of_json(graph.to_json()))) == [
        "v1 lrn x=f32:1x4x3x3 size=4 alpha=0.5 convention=torch"
    ]


def edited(changes):
    """The sample with other values at paths such as "nodes.0.name"; `...` removes a key."""
    graph = json.loads(SAMPLE)
    for path, value in changes.items():
        *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
        holder = graph
        for part in parents:
            holder = holder[part]
        if value is ...:
            del holder[last]
        else:
            holder[last] = value
    return json.dumps(graph)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SAMPLE.replace("\n", "\r\n\t"),
        edited({"nodes": json.loads(SAMPLE)["nodes"][::-1], "tensors": json.loads(SAMPLE)["tensors"][::-1]}),
        edited({"pyhipdnn_format": ..., "name": ..., "new_key": {"a": [1]}, "nodes.0.new_key": None}),
        edited({"io_data_type": ..., "io_type": "float", "tensors.0.data_type": "unset", "tensors.0.strides": ...}),
        edited({"nodes.0.compute_data_type": "unset", "nodes.1.compute_data_type": ...}),
        edited({"tensors.2.dims": [], "tensors.2.strides": [], "tensors.2.data_type": ...}),
        edited({"nodes.3.inputs.in_1_tensor_uid": ..., "nodes.3.inputs.operation": "RELU_FWD"}),
        edited({"nodes.3.inputs.relu_upper_clip": 6, "nodes.3.inputs.relu_lower_clip_slope": 0.0}),
        edited({"name": '\\"' + "[{" * 100}),
        json.dumps(json.loads(SAMPLE, parse_int=float)),
    ],
    ids=range(10),
)
def test_other_spellings_give_the_same_work(text):
    assert problems_of_json(text) == problems_of_json(SAMPLE)
    assert_strict(Graph.from_json(text).to_json())


def test_keys_of_later_revisions_are_kept():
    changes = {"preferred_engine_id": -5, "tensors.0.alignment": 4, "tensors.7.is_runtime_pass_by_value": True}
    graph = Graph.from_json(edited(changes))
    assert json.loads(graph.to_json()) == json.loads(edited(changes))
    assert "epsilon" in [tensor.name for tensor in graph.inputs]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (SAMPLE[:-20], "not valid JSON"),
        (SAMPLE.replace("6.0", "NaN"), r"not valid JSON.*byte \d+"),
        (SAMPLE.encode().replace(b"block", b"\xff"), "not valid JSON"),
        ("[]", "not a hipDNN graph"),
        ('{"format_version": 1}', "not a hipDNN graph.*tensors"),
        (edited({"pyhipdnn_format": 2, "nodes": 0}), "pyhipdnn_format 1, not 2"),
        (edited({"tensors.1.uid": ...}), r"uid.*tensors\[1\]"),
        (edited({"tensors.1.uid": 1}), "uid 1 is given to two tensors"),
        (edited({"tensors.1.dims": "${case.dims}"}), r"tensors\[1\].dims"),
        (edited({"tensors.1.dims": ...}), "uid 2 'w' has no dims"),
        (edited({"tensors.1.strides": [-1, 1, 1, 1]}), "uid 2 'w': strides must lie between"),
        (edited({"tensors.1.data_type": "flaot"}), "data_type of uid 2 must be one of"),
        (edited({"tensors.7.value": ...}), "uid 8 has a value_type but no value"),
        (edited({"tensors.7.data_type": "int32"}), "uid 8 'epsilon': its dtype int32 cannot hold the value 1e-05"),
        (edited({"tensors.7.value": "nan"}), "uid 8 'epsilon': its dtype float64 cannot hold the value nan"),
        (edited({"tensors.7.value": -1}), "node 1 'norm' .*eps must not be negative"),
        (edited({"tensors.2.dims": [2, 4, 5, 5]}), r"node 0 'conv' .*uid 3 is declared with \(2, 4, 5, 5\)"),
        (edited({"nodes.0.inputs.w_tensor_uid": ...}), "node 0 'conv': .*missing required field `w_tensor_uid`"),
        (edited({"nodes.0.inputs.w_tensor_uid": 2.5}), "node 0 'conv': Expected `int`, got `float`.*w_tensor_uid"),
        (edited({"nodes.0.inputs.w_tensor_uid": 77}), "node 0 'conv' .*w is uid 77, which no tensor has"),
        (edited({"nodes.3.outputs.out_0_tensor_uid": 77}), "node 3 'relu6' .*uid 77, which no tensor has"),
        (edited({"nodes.0.inputs.x_tensor_uid": 11}), "cycle: node 0 'conv'"),
        (
            edited({"nodes.0": json.loads(SAMPLE)["nodes"][3], "tensors.2.virtual": False}),
            "uid 11 'y' is already written",
        ),
        (edited({"nodes.0.type": "Pooling"}), "node 0 'conv' has the unknown type 'Pooling'"),
        (edited({"nodes.0.parameters.stride": ...}), "node 0 'conv': .*stride"),
        (edited({"nodes.0.parameters.conv_mode": "UNSET"}), "node 0 'conv': conv_mode must be one of"),
        (edited({"nodes.3.inputs.operation": "relu"}), "node 3 'relu6': the pointwise mode must be one of"),
        (edited({"nodes.3.inputs.relu_upper_clip": 1e39}), "node 3 'relu6': relu_upper_clip=1e.39 is beyond"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and not value.startswith("{") else "",
)
def test_a_bad_file_is_refused_by_node_or_uid(text, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_json(text)


def test_hipdnns_other_operations_are_declined():
    with pytest.raises(NotSupportedError, match="node 0 'conv' is hipDNN's SdpaAttributes"):
        Graph.from_json(edited({"nodes.0.type": "SdpaAttributes"}))


def test_limits():
    def nested(depth):
        return '{"deep": ' + "[" * (depth - 1) + "]" * (depth - 1) + "," + SAMPLE[1:]

    assert Graph.from_json(nested(MAX_NESTING)).to_json() == SAMPLE
    for text, message in [
        (nested(MAX_NESTING + 1), "nested at most 64 deep"),
        (nested(10**6), "nested at most 64 deep"),
        (SAMPLE + " " * MAX_JSON_BYTES, "at most 64 MiB"),
        (edited({"nodes": [{"type": ""}] * (MAX_NODES + 1)}), "at most 50000 nodes"),
        (edited({"tensors": [{"uid": 0}] * (MAX_TENSORS + 1)}), "at most 300000 tensors"),
        (edited({"tensors.0.dims": [1] * 65}), "uid 1 'x': its rank is 65"),
    ]:
        with pytest.raises(ValueError, match=message):
            Graph.from_json(text)


def paths_in(value, prefix=""):
    entries = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, entry in entries:
        yield from paths_in(entry, f"{prefix}{key}.")
        yield f"{prefix}{key}"


PATHS = list(paths_in(json.loads(SAMPLE)))
WORDS = [*REQUIRED_INPUTS, *DTYPE_NAMES, "PyhipdnnLrnAttributes", "int32", "boolean", "unset", "nan", "mul", "relu_bwd"]
SCALARS = st.integers(-1, 12) | st.sampled_from([None, True, False, *WORDS]) | st.integers() | st.floats() | st.text()
VALUES = st.just(...) | SCALARS | st.lists(st.integers(0, 6) | SCALARS, max_size=6) | st.just({})
FUZZING = settings(max_examples=10 * settings.default.max_examples)


def assert_read_or_refused(text):
    """Our own errors are exactly these types; a library's, such as UnicodeDecodeError, would be a subclass."""
    try:
        written = Graph.from_json(text).to_json()
    except (ValueError, NotSupportedError) as error:
        outcome = type(error)
    else:
        assert Graph.from_json(written).to_json() == written
        Graph.from_json(text).check_support("cpu")
        outcome = None
    assert outcome in (None, ValueError, NotSupportedError)


@FUZZING
@given(st.dictionaries(st.sampled_from(PATHS), VALUES, min_size=1, max_size=3))
def test_fuzzed_values(changes):
    # Backwards within a holder, and holders last, so that no change takes away another's path.
    ordered = sorted(changes, key=lambda path: (-path.count("."), -PATHS.index(path)))
    assert_read_or_refused(edited({path: changes[path] for path in ordered}))


@FUZZING
@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.binary(max_size=6) | st.sampled_from(list(b'"\\[]{},-e9')))
def test_fuzzed_bytes(start, length, inserted):
    inserted = bytes([inserted]) if isinstance(inserted, int) else inserted
    assert_read_or_refused(SAMPLE.encode()[:start] + inserted + SAMPLE.encode()[start + length :])


@pytest.mark.parametrize("command", ["list", "explain", "verify", "tune"])
def test_commands_take_a_graph_file(device, command, tmp_path):
    options = {"list": [], "tune": ["--device", device.kind, "--table", str(tmp_path / "table")]}
    report = tmp_path / "report.json"
    arguments = [command, str(SAMPLE_PATH), *options.get(command, ["--device", device.kind])]
    result = CliRunner().invoke(app, arguments + ["--json", str(report)] * (command != "list"))
    assert result.exit_code == 0, result.output
    for problem in problems_of_json(SAMPLE):
        assert str(problem) in (result.stdout if command == "list" else report.read_text())


def test_compile_takes_a_graph_file(monkeypatch):
    """Other tests cover the compilers; here it matters which problems reach them."""
    seen = []
    monkeypatch.setattr(precompiling, "selectable_kernels", lambda problem, device: seen.append(problem) or ())
    result = CliRunner().invoke(app, ["compile", str(SAMPLE_PATH), "--arch", "gfx942"])
    assert result.exit_code == 0, result.output
    assert seen == problems_of_json(SAMPLE)
