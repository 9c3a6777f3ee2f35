"""The networks of `networks.py`, with random weights, and their ONNX files."""

import warnings
from pathlib import Path

import torch
import torchvision
from torch import nn

SEVEN = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "densenet121", "googlenet", "unet")
_KEYWORDS = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    **{name: {"weights_backbone": None} for name in torchvision.models.list_models(torchvision.models.segmentation)},
}


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            layers = (
                (nn.Conv2d(n, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
                for n in (inputs, outputs)
            )
            return nn.Sequential(*(layer for three in layers for layer in three))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.up = nn.ModuleList(
            twice(deep + wide, wide) for deep, wide in zip(widths[::-1], widths[-2::-1], strict=False)
        )
        self.head = nn.Conv2d(widths[0], 8, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = [self.down[0](x)]
        for stage in self.down[1:]:
            skipped.append(stage(nn.functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for stage in self.up:
            x = stage(torch.cat([skipped.pop(), nn.functional.interpolate(x, scale_factor=2, mode="bilinear")], 1))
        return self.head(x)


def espcn() -> nn.Module:
    """Super-resolution to three times the size."""
    convolutions = nn.Conv2d(3, 64, 5, padding=2), nn.Conv2d(64, 32, 3, padding=1), nn.Conv2d(32, 27, 3, padding=1)
    return nn.Sequential(convolutions[0], nn.Tanh(), convolutions[1], nn.Tanh(), convolutions[2], nn.PixelShuffle(3))


def image_shape(name: str, batch: int) -> tuple[int, ...]:
    return (-(-batch // 8), 3, 512, 512) if name == "unet" else (batch, 3, 224, 224)


def network(name: str) -> nn.Module:
    """The same in every process. Its batch norms have seen data, or else the values would die away with depth."""
    torch.manual_seed(0)
    own = {"unet": UNet, "espcn": espcn}.get(name)
    model = own() if own else torchvision.models.get_model(name, weights=None, **_KEYWORDS.get(name, {}))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.1, 0.5)  # larger ones make a random network amplify every rounding
            nn.init.uniform_(module.bias, 0.0, 0.5)
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model.eval().requires_grad_(False)


def export(model: nn.Module, path: Path) -> Path:
    lengths = {"x": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(model, example, path, input_names=["x"], dynamic_axes=lengths, opset_version=17, dynamo=False)
    return path
