"""Whole networks from their ONNX files: on a GPU beside PyTorch in float16, and on the CPU beside onnxruntime.

python bench/networks.py [NAME...] [--device cpu|gpu] [--batches N...] [--compile] [--tuned] [--json FILE]

A name is one of torchvision's, "unet" or "espcn". Each case has a process of its own. All export, check, compile
and tune together, and are then timed one at a time, from Python.
"""

import argparse
import functools
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnxruntime
import torch
from turns import Row, forget_tuning, in_turns

import pyhipdnn.onnx
from pyhipdnn._devices import Device, find_device
from pyhipdnn._verification.networks import TOLERANCES

Call = Callable[[], Any]
TURNS, SECONDS_EACH = 5, 0.03


def require_close(got: Any, expected: Any, dtype: str) -> float:
    if not (error := float(np.linalg.norm(got - expected) / np.linalg.norm(expected))) <= TOLERANCES[dtype]:
        raise ArithmeticError(f"the result differs from what was expected by {error:.2g} in {dtype}")
    return error


def captured(model: Callable[[Any], Any], x: torch.Tensor) -> Call:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x)
    return graph.replay


def on_gpu(model: Any, path: Path, x: Any, expected: Any, options: argparse.Namespace, row: Row) -> dict[str, Call]:
    import cupy

    given = cupy.asarray(x)
    row["float32 error"] = require_close(pyhipdnn.onnx.load(path)(given[:1]).get(), expected, "float32")
    given, before = given.astype("float16"), cupy.get_default_memory_pool().used_bytes()
    network = pyhipdnn.onnx.load(path, dtype="float16")
    row["float16 error"] = require_close(network(given)[:1].get().astype("float32"), expected, "float16")
    row["MB"] = {"ours": (cupy.get_default_memory_pool().used_bytes() - before) / 1e6}
    row["workspace"] = network.explain(given).workspace_size
    if options.alone:
        return {"ours": lambda: network(given)}

    torch.backends.cudnn.benchmark = True
    image = torch.from_numpy(x).to("cuda", torch.float16, memory_format=torch.channels_last)
    model.to("cuda", torch.float16, memory_format=torch.channels_last)(image)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model(image)
    row["MB"]["torch"] = (torch.cuda.max_memory_allocated() - before + weights) / 1e6
    sides = {"ours": lambda: network(given), "torch": captured(model, image)}
    if options.compile:
        start = time.perf_counter()
        sides["torch.compile"] = captured(torch.compile(model, dynamic=False, options={"freezing": True}), image)
        row["compile seconds"] = time.perf_counter() - start
    row["alive"] = image
    torch.cuda.empty_cache()  # of what its search for convolutions took
    return sides


def seconds(sides: dict[str, Call], device: Device) -> dict[str, float]:
    """The sides take turns, so that a drift of the machine meets them alike."""

    def mean_of(call: Call, count: int) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        device.synchronize()
        return (time.perf_counter() - start) / count

    counts = {side: 1 + int(SECONDS_EACH / min(mean_of(call, 1) for _ in range(3))) for side, call in sides.items()}
    turns = [{side: mean_of(call, counts[side]) for side, call in sides.items()} for _ in range(TURNS)]
    return {side: statistics.median(turn[side] for turn in turns) for side in sides}


def get_ready(name: str, batch: int, options: argparse.Namespace, folder: str) -> Callable[[], list[Row]]:
    forget_tuning(own := Path(folder, f"{name}-{batch}"))
    device, model = find_device(options.device), models.network(name)
    path, settings = models.export(model, own / f"{name}.onnx"), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = find_device("cpu").traits.units
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes the next side's cores
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    x = np.random.default_rng(0).standard_normal(models.image_shape(name, batch), np.float32)
    row, expected = {"network": name, "batch": len(x)}, session.run(None, {"x": x[:1]})[0]
    if device.kind == "gpu":
        with torch.no_grad():
            sides = on_gpu(model, path, x, expected, options, row)
    else:
        network = pyhipdnn.onnx.load(path, device="cpu")
        row["float32 error"] = require_close(network(x)[:1], expected, "float32")
        sides = {"ours": lambda: network(x), "onnxruntime": lambda: session.run(None, {"x": x})}
    if options.tuned:  # only now, so that "ours" had no measurement to go by
        sides["tuned"] = tuned(path, device, row, x, sides["ours"])
    return lambda: [measured(path, device, options, row, x, sides)]


def storage(x: Any, device: Device) -> tuple[Any, str | None]:
    return (device.upload(x.astype("float16")), "float16") if device.kind == "gpu" else (x, None)


def tuned(path: Path, device: Device, row: Row, x: Any, untuned: Call) -> Call:
    given, dtype = storage(x, device)
    start, network = time.perf_counter(), pyhipdnn.onnx.load(path, device=device.kind, dtype=dtype, benchmarking=True)
    ours, expected = (device.download(y).astype("float32") for y in (network(given), untuned()))
    require_close(ours, expected, dtype or "float32")
    row["tuning seconds"] = time.perf_counter() - start
    print(f"{path.stem}, batch {len(x)}: tuned in {row['tuning seconds']:.0f} s", file=sys.stderr, flush=True)
    if "MB" in row:
        row["MB"]["tuned"] = row["MB"]["ours"] + (network.explain(given).workspace_size - row["workspace"]) / 1e6
    return lambda: network(given)


def measured(path: Path, device: Device, options: argparse.Namespace, row: Row, x: Any, sides: dict[str, Call]) -> Row:
    given, dtype = storage(x, device)
    start = time.perf_counter()
    network = pyhipdnn.onnx.load(path, device=device.kind, dtype=dtype)
    device.download(network(given))
    row["first seconds"] = time.perf_counter() - start
    row["us"] = {side: 1e6 * value for side, value in seconds(sides, device).items()}
    if options.profiles:
        Path(options.profiles, f"{path.stem}-{len(x)}.txt").write_text(str(network.profile(given)), encoding="utf-8")
    return {key: value for key, value in row.items() if key != "alive"}


def report(rows: list[Row]) -> None:
    for row in rows:
        times = "".join(f"{side:>14} {us:9,.0f} us" for side, us in row["us"].items())
        memory = "".join(f", {side} {size:,.0f} MB" for side, size in row.get("MB", {}).items())
        print(f"{row['network']:20}{row['batch']:3}{times};  first result in {row['first seconds']:.1f} s{memory}")
    for ours in [side for side in ("ours", "tuned") if side in rows[0]["us"]]:
        for peer in rows[0]["us"].keys() - {"ours", "tuned"}:
            leads = [row["us"][peer] / row["us"][ours] for row in rows]
            mean = statistics.geometric_mean(leads)
            print(f"{peer}'s time over {ours}: geometric mean {mean:.2f}, worst {min(leads):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=models.SEVEN)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if there is one")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64], help="the U-Net gets an eighth")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which takes minutes to start")
    parser.add_argument("--alone", action="store_true", help="on a GPU, leave PyTorch out")
    parser.add_argument("--tuned", action="store_true", help="also tune each network")
    parser.add_argument("--profiles", type=Path, metavar="FOLDER", help="write each network's profile there")
    parser.add_argument("--json", type=Path, help="also add the rows to this file, one on each line")
    options = parser.parse_args()
    cases = itertools.product(options.names, options.batches)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [functools.partial(get_ready, *case, options, folder) for case in cases]
        found = list(in_turns(jobs, options.json))
    if rows := [row for each in found for row in each]:
        print(find_device(options.device).description)
        report(rows)
    return 0 if all(found) else 1


if __name__ == "__main__":
    sys.exit(main())
