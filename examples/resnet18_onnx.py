"""Classify a photograph from an ONNX file. If the file is not there, pretrained ResNet-18 is exported to it first.

pip install ".[examples,onnx]" torch onnxscript
python examples/resnet18_onnx.py [MODEL.onnx] [--device cpu|gpu] [--image FILE] [--weights FOLDER]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from resnet18 import SIDE, load_class_names, load_image, load_weights, show_classes

import pyhipdnn.onnx


def in_pytorch(weights: dict[str, Any]) -> Any:
    """ResNet-18, as timm or torchvision would give it."""
    import torch
    from torch.nn import functional as F

    p = {name: torch.from_numpy(array) for name, array in weights.items()}

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        y = F.conv2d(x, w := p[f"{conv}.weight"], stride=stride, padding=w.shape[-1] // 2)
        return F.batch_norm(y, *(p[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))

    class ResNet18(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
            for block in sorted({name[:8] for name in p if name.startswith("layer")}):
                shrinks = f"{block}.downsample.0.weight" in p
                y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
                shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
                x = (layer(y, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
            return F.linear(x.mean((2, 3)), p["fc.weight"], p["fc.bias"])

    return ResNet18().eval()


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with an ImageNet model in ONNX.")
    parser.add_argument("model", nargs="?", type=Path, default="resnet18.onnx")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--image", type=Path, metavar="FILE", help="default: scikit-image's cat")
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help="as for resnet18.py")
    arguments = parser.parse_args(command_line)
    try:
        image, names = load_image(arguments.image), load_class_names(arguments.weights)
        if not arguments.model.exists():
            import torch

            module = in_pytorch(load_weights(arguments.weights))
            torch.onnx.export(module, (torch.zeros(1, 3, SIDE, SIDE),), arguments.model, verbose=False)
        network = pyhipdnn.onnx.load(arguments.model, device=arguments.device)
    except (OSError, ImportError, ValueError, pyhipdnn.NotSupportedError) as error:
        parser.error(str(error))
    if arguments.device == "gpu":
        import cupy

        show_classes(network(cupy.asarray(image)).get().ravel(), names)
    else:
        show_classes(np.ravel(network(image)), names)


if __name__ == "__main__":
    main()
