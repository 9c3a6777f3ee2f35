"""The examples against PyTorch. Without a network, PYHIPDNN_TEST_WEIGHTS names a folder with model.safetensors."""

import os
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("skimage")
pytest.importorskip("safetensors")
import resnet18 as example  # noqa: E402
import resnet18_onnx  # noqa: E402

CATS = range(281, 286)


@pytest.fixture(scope="module")
def folder():
    if named := os.environ.get("PYHIPDNN_TEST_WEIGHTS"):
        return Path(named)
    pytest.importorskip("huggingface_hub")
    try:
        return example.find_file(None, example.MODEL, "model.safetensors").parent
    except OSError as error:
        pytest.skip(f"the hub cannot be reached, and PYHIPDNN_TEST_WEIGHTS is not set: {error}")


def test_logits_match_pytorch(device, folder):
    image, weights = example.load_image(None), example.load_weights(folder)
    logits = example.classify(image, weights, device.kind)
    assert logits.dtype == np.float32
    peer = resnet18_onnx.in_pytorch({name: array.astype(np.float64) for name, array in weights.items()})
    np.testing.assert_allclose(logits, peer(torch.tensor(image).double()), rtol=0, atol=1e-4)


def test_command_sees_a_cat(device, folder, capsys):
    example.main(["--device", device.kind, "--weights", str(folder)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5
    assert int(lines[0].split()[2]) in CATS


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_its_onnx_file_gives_the_same_classes(device, folder, capsys, tmp_path):
    options = ["--device", device.kind, "--weights", str(folder)]
    example.main(options)
    written_out = capsys.readouterr().out
    resnet18_onnx.main([str(tmp_path / "net.onnx"), *options])
    assert capsys.readouterr().out == written_out


def test_command_names_a_missing_file(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        example.main(["--image", str(tmp_path / "absent.png")])
    assert "absent.png" in capsys.readouterr().err
