"""Classify a photograph with pretrained ResNet-18, written out as calls of pyhipdnn's functions.

pip install ".[examples]"
python examples/resnet18.py [--device cpu|gpu] [--image FILE] [--weights FOLDER]
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

import pyhipdnn

MODEL = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # MODEL's own repository does not name ImageNet's classes
SIDE, CROP = 224, 0.95
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Array = Any
"""NumPy's on the CPU, CuPy's on a GPU."""


def resnet18(x: Array, weights: dict[str, Array]) -> Array:
    """The logits of a batch of images."""

    def layer(x: Array, conv: str, norm: str, stride: int = 1, **fused: Any) -> Array:
        w = weights[f"{conv}.weight"]
        y = pyhipdnn.conv(x, w, stride=stride, padding=w.shape[-1] // 2)
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return pyhipdnn.batch_norm(y, *statistics, **fused, out=y)

    x = pyhipdnn.max_pool(layer(x, "conv1", "bn1", 2, activation="relu"), 3, stride=2, padding=1)
    for stage in (1, 2, 3, 4):
        for index in (0, 1):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            shortcut = x if stride == 1 else layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = layer(x, f"{block}.conv1", f"{block}.bn1", stride, activation="relu")
            x = layer(x, f"{block}.conv2", f"{block}.bn2", residual=shortcut, activation="relu")
    return pyhipdnn.linear(pyhipdnn.adaptive_avg_pool(x, 1)[:, :, 0, 0], weights["fc.weight"], weights["fc.bias"])


def find_file(folder: Path | None, repository: str, name: str) -> Path:
    if folder:
        return folder / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def load_weights(folder: Path | None) -> dict[str, Array]:
    stored = load_file(find_file(folder, MODEL, "model.safetensors"))
    return {name: array.astype(np.float32) for name, array in stored.items()}


def load_class_names(folder: Path | None) -> dict[str, str]:
    path = find_file(folder, CLASS_NAMES, "config.json")
    return dict(json.loads(path.read_bytes()).get("id2label", {})) if path.exists() else {}


def load_image(path: Path | None) -> Array:
    """A batch of one, scaled, cropped and normalised as the network was trained."""
    if path:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored).convert("RGB")
    else:
        import skimage.data

        image = Image.fromarray(skimage.data.chelsea())
    margin = round(SIDE / CROP - SIDE) // 2
    image = ImageOps.crop(ImageOps.fit(image, (SIDE + 2 * margin,) * 2, Image.Resampling.BICUBIC), margin)
    pixels = (np.asarray(image) / 255 - MEAN) / STD
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def classify(image: Array, weights: dict[str, Array], device: str) -> Array:
    """The logits, from and to NumPy arrays."""
    if device == "cpu":
        return resnet18(image, weights)
    import cupy

    return resnet18(cupy.asarray(image), {name: cupy.asarray(array) for name, array in weights.items()}).get()


def show_classes(logits: Array, names: dict[str, str]) -> None:
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  class {index:3}  {names.get(str(index), '')}".rstrip())


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--image", type=Path, metavar="FILE", help="default: scikit-image's cat")
    parser.add_argument(
        "--weights",
        type=Path,
        metavar="FOLDER",
        help=f"holds model.safetensors, and perhaps a config.json with id2label; default: {MODEL} from the hub",
    )
    arguments = parser.parse_args(command_line)
    try:
        image, weights = load_image(arguments.image), load_weights(arguments.weights)
        names = load_class_names(arguments.weights)
        (logits,) = classify(image, weights, arguments.device)
    except KeyError as missing:
        parser.error(f"the weights lack {missing}, so they are not a ResNet-18 in timm's or torchvision's form")
    except (OSError, ImportError, SafetensorError) as error:
        parser.error(str(error))
    show_classes(logits, names)


if __name__ == "__main__":
    main()
