"""Trains a small network on scikit-learn's digits, in eager PyTorch and with our backend, and compares the accuracy.

python bench/digits.py        on a GPU under autocast if there is one, else on the CPU in float32
"""

import statistics
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn
from training import prepared

TRAINING_IMAGES, BATCH, EPOCHS, SEEDS = 1280, 64, 6, 3
LARGEST_LOSS_OF_ACCURACY = 0.01


def network() -> nn.Module:
    def block(inputs: int, outputs: int, groups: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, groups=groups, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = *block(1, 32), *block(32, 32, groups=32), nn.MaxPool2d(2), *block(32, 64)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def accuracy(side: str, seed: int, images: torch.Tensor, labels: torch.Tensor) -> float:
    """On the images that it was not trained on."""
    torch.manual_seed(seed)
    model = prepared(network().to(images.device), side)
    optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimiser.zero_grad()
            with torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda):
                loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        return float((model.eval()(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]).float().mean())


def main() -> int:
    digits, device = load_digits(), "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32, device=device)
    labels = torch.tensor(digits.target, device=device)
    eager, ours = (
        statistics.mean(accuracy(side, seed, images, labels) for seed in range(SEEDS)) for side in ("eager", "pyhipdnn")
    )
    print(f"mean accuracy over {SEEDS} seeds: eager {eager:.1%}, pyhipdnn {ours:.1%}")
    return 0 if ours >= eager - LARGEST_LOSS_OF_ACCURACY else 1


if __name__ == "__main__":
    sys.exit(main())
