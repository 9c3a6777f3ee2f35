"""A training step in eager PyTorch and under torch.compile, with our backend and with the default one.

python bench/training.py [NAME...] [--batch N] [--sides eager pyhipdnn inductor] [--json FILE]    times, on a GPU
python bench/training.py [NAME...] --check cpu     agreement with eager PyTorch in float64
python bench/training.py [NAME...] --check gpu     and under autocast, where both are held against float32
"""

import argparse
import copy
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import torch
import torchvision
from turns import Row, in_turns

LAYOUTS = {"last": torch.channels_last, "first": torch.contiguous_format}
TARGETS = {"last": 1.3, "first": 1.7}
STEPS, WARM_UP, SAMPLES = 5, 2, 5
LOSS_TOLERANCE = 0.02
KINDS = ("loss", "gradients", "statistics")
FLOAT64_TOLERANCE = 1e-9
AUTOCAST_FACTOR = 1.5
"""Of eager PyTorch's own error. For the loss, which is one number, a rounding of bfloat16 is allowed besides."""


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


def outcome(model: torch.nn.Module, x: torch.Tensor, side: str, *, autocast: bool) -> list[torch.Tensor]:
    """A vector for each of the KINDS."""
    model = prepared(model, side)
    torch.manual_seed(0)
    loss = step(model, x, autocast=autocast)
    kinds = [loss], [parameter.grad for parameter in model.parameters()], [torch.ones_like(loss), *model.buffers()]
    return [torch.cat([tensor.flatten().double() for tensor in kind]) for kind in kinds]


def errors(got: list[torch.Tensor], expected: list[torch.Tensor]) -> list[float]:
    return [float((one - other).norm() / other.norm()) for one, other in zip(got, expected, strict=True)]


def agrees_in_float64(name: str) -> bool:
    model, x = models.network(name).double(), torch.randn(4, 3, 64, 64, dtype=torch.float64)
    worst = max(errors(*(outcome(model, x, side, autocast=False) for side in ("pyhipdnn", "eager"))))
    print(f"{name}: {worst:.1e}")
    return worst <= FLOAT64_TOLERANCE


def agrees_under_autocast(name: str, layout: str) -> bool:
    torch.backends.cudnn.allow_tf32 = False
    model = models.network(name).to("cuda", memory_format=LAYOUTS[layout])
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout | torchvision.ops.StochasticDepth):  # its mask depends on the dtype
            module.p = 0.0
    x = torch.randn(16, 3, 128, 128, device="cuda").to(memory_format=LAYOUTS[layout])
    exact = outcome(model, x, "eager", autocast=False)
    ours, eager = (errors(outcome(model, x, side, autocast=True), exact) for side in ("pyhipdnn", "eager"))
    figures = (f"{kind} {one:.1e} (eager {other:.1e})" for kind, one, other in zip(KINDS, ours, eager, strict=True))
    print(f"{name}, channels-{layout}: {', '.join(figures)}", flush=True)
    limits = [AUTOCAST_FACTOR * error + 2**-8 * (kind == "loss") for kind, error in zip(KINDS, eager, strict=True)]
    return all(error <= limit for error, limit in zip(ours, limits, strict=True))


def get_ready(name: str, layout: str, side: str, batch: int) -> Callable[[], list[Row]]:
    model = prepared(models.network(name).to("cuda", memory_format=LAYOUTS[layout]), side)
    torch.manual_seed(0)
    x = torch.randn(models.image_shape(name, batch), device="cuda").to(memory_format=LAYOUTS[layout])
    row: Row = {"network": name, "layout": layout, "side": side}
    if side != "eager":
        # PyTorch files its choices of convolutions under this flag, so those that count are made in the quiet turn.
        torch.backends.cudnn.deterministic, start = True, time.perf_counter()
        step(model, x, autocast=True).item()
        row["first seconds"], torch.backends.cudnn.deterministic = time.perf_counter() - start, False
        torch.cuda.empty_cache()
    return lambda: [timed(model, x) | row]


def timed(model: Any, x: torch.Tensor) -> Row:
    """Steps with SGD."""
    torch.backends.cudnn.benchmark, start = True, time.perf_counter()
    torch.manual_seed(0)
    loss = step(model, x, autocast=True).item()
    wait, optimiser, times = time.perf_counter() - start, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(WARM_UP + SAMPLES):
        start = time.perf_counter()
        for _ in range(STEPS):
            step(model, x, autocast=True)
            optimiser.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS)
    memory = {"GB": torch.cuda.max_memory_allocated() / 1e9}
    return {"first seconds": wait, "first loss": loss, "ms": 1e3 * statistics.median(times[WARM_UP:])} | memory


def meets_targets(options: argparse.Namespace) -> bool:
    cases = list(itertools.product(options.names, LAYOUTS, options.sides))
    jobs, rows = [functools.partial(get_ready, *case, options.batch) for case in cases], {}
    for row in itertools.chain.from_iterable(in_turns(jobs, options.json)):
        rows[row["network"], row["layout"], row["side"]] = row
        line = "{network:16}{layout:6}{side:9}{ms:7.1f} ms {GB:6.2f} GB; first step {first seconds:5.1f} s"
        print(line.format_map(row), flush=True)
    is_met = len(rows) == len(cases)
    for (name, layout, side), ours in rows.items():
        if side == "pyhipdnn" and (eager := rows.get((name, layout, "eager"))):
            print(f"{name}, channels-{layout}: {eager['ms'] / ours['ms']:.2f}x eager; the target is {TARGETS[layout]}")
            is_met &= eager["ms"] / ours["ms"] >= TARGETS[layout] and ours["GB"] <= eager["GB"]
            if not abs(ours["first loss"] / eager["first loss"] - 1) <= LOSS_TOLERANCE:
                raise ArithmeticError(f"our first loss is {ours['first loss']}, and eager's {eager['first loss']}")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["resnet50", "mobilenet_v2"])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--sides", nargs="+", default=["eager", "pyhipdnn", "inductor"])
    parser.add_argument("--check", choices=("cpu", "gpu"))
    parser.add_argument("--json", type=Path, help="also add the rows to this file, one on each line")
    options = parser.parse_args()
    if options.check == "cpu":
        verdicts = list(map(agrees_in_float64, options.names))
    elif options.check:
        verdicts = list(itertools.starmap(agrees_under_autocast, itertools.product(options.names, LAYOUTS)))
    else:
        verdicts = [meets_targets(options)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
