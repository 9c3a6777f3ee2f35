"""A training step in eager PyTorch and under torch.compile, with our backend and with the default one.

python bench/training.py [NAME...] [--batch N] [--sides eager pyhipdnn inductor]     times, on a GPU
python bench/training.py [NAME...] --check                                           agreement, on the CPU in float64
"""

import argparse
import copy
import itertools
import statistics
import sys
import time
from typing import Any

import models
import torch

TARGETS = {torch.channels_last: 1.3, torch.contiguous_format: 1.7}
STEPS, SAMPLES, CHECK_TOLERANCE = 3, 5, 1e-9


def prepared(model: torch.nn.Module, side: str) -> Any:
    torch.compiler.reset()
    model = copy.deepcopy(model).train().requires_grad_()
    return model if side == "eager" else torch.compile(model, backend=side)


def step(model: Any, x: torch.Tensor, *, autocast: bool) -> torch.Tensor:
    model.zero_grad()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        y = model(x)
        loss = torch.nn.functional.cross_entropy(y, torch.zeros_like(y[:, 0], dtype=torch.int64))
    loss.backward()
    return loss.detach()


def difference(name: str) -> float:
    """The largest in the loss, the gradients and the statistics, each relative to the norm of its kind."""
    model, x, found = models.network(name).double(), torch.randn(4, 3, 64, 64, dtype=torch.float64), []
    for side in ("eager", "pyhipdnn"):
        each = prepared(model, side)
        torch.manual_seed(0)
        loss = step(each, x, autocast=False)
        kinds = [loss], [p.grad for p in each.parameters()], [loss, *each.buffers()]
        found.append([torch.cat([tensor.flatten() for tensor in kind]) for kind in kinds])
    return max(float((ours - theirs).norm() / theirs.norm()) for theirs, ours in zip(*found, strict=True))


def timed(model: Any, x: torch.Tensor) -> tuple[float, float, float, float]:
    """The first loss, the seconds before it, the milliseconds of a step with SGD, and the peak memory in GB."""
    optimiser, start = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), time.perf_counter()
    loss, wait, times = float(step(model, x, autocast=True)), time.perf_counter() - start, []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(SAMPLES):
        start = time.perf_counter()
        for _ in range(STEPS):
            step(model, x, autocast=True)
            optimiser.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS)
    return loss, wait, 1e3 * statistics.median(times), torch.cuda.max_memory_allocated() / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["resnet50", "mobilenet_v2"])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--sides", nargs="+", default=["eager", "pyhipdnn", "inductor"])
    parser.add_argument("--check", action="store_true")
    options, is_met = parser.parse_args(), True
    if options.check:
        differences = {name: difference(name) for name in options.names}
        print(*(f"{name}: {value:.1e}" for name, value in differences.items()), sep="\n")
        return 0 if max(differences.values()) <= CHECK_TOLERANCE else 1
    torch.backends.cudnn.benchmark = True
    for name, layout in itertools.product(options.names, TARGETS):
        model = models.network(name).to("cuda", memory_format=layout)
        x, results = torch.randn(models.image_shape(name, options.batch), device="cuda").to(memory_format=layout), {}
        for side in options.sides:
            torch.manual_seed(0)
            loss, wait, ms, peak = results[side] = timed(prepared(model, side), x)
            print(
                f"{name} {layout} {side:9}{ms:7.1f} ms {peak:6.2f} GB; first step {wait:5.1f} s, with loss {loss:.3f}"
            )
        if (eager := results.get("eager")) and (ours := results.get("pyhipdnn")):
            print(f"    {eager[2] / ours[2]:.2f}x eager's speed; the target is {TARGETS[layout]}")
            is_met &= (
                eager[2] / ours[2] >= TARGETS[layout] and ours[3] <= eager[3] and abs(ours[0] / eager[0] - 1) < 0.02
            )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
