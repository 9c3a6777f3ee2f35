"""`pyhipdnn run`."""

import io
import zipfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from pyhipdnn._cli import common, reports
from pyhipdnn._cli.problems import DtypeOption
from pyhipdnn._core.tensor import storable
from pyhipdnn._sources.models import require_onnx


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    inputs: Annotated[list[Path] | None, typer.Argument(metavar="INPUT.npy...", help="In the model's order.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Save the outputs by their names.")] = None,
    device: common.DeviceOption = None,
    dtype: DtypeOption = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each step.")] = False,
) -> None:
    """Run an ONNX model on arrays that numpy.save has written."""
    with common.exit_statuses():
        require_onnx()
        from pyhipdnn._accuracy.bounds import listed
        from pyhipdnn.onnx import load

        reports.check_destinations({"--output": output}, map(str, [model, *(inputs or ())]))
        arrays, found = list(map(_array_in, inputs or ())), common.device_named(device)
        try:
            network = load(model, device=found.kind, dtype=dtype)
            returned = network(*(given := list(map(found.upload, arrays))))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{model}: {error}") from None
        widened = (storable(found.download(array)) for array in listed(returned))
        results = dict(zip((port.name for port in network.outputs), widened, strict=True))
        if output:
            reports.write(output, _archive(results))
        common.show("\n".join(_described(name, array) for name, array in results.items()))
        if profile:
            common.show(f"\n{network.profile(*given)}")


def _array_in(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{path} is no whole .npy file of numbers: {error}") from None
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _archive(arrays: dict[str, Any]) -> bytes:
    """As `np.savez`, which would take an output named "file" for its own argument."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()


def _described(name: str, array: Any) -> str:
    heading = f"{name}: {array.dtype} {'x'.join(map(str, array.shape)) or 'scalar'}"
    if not array.size:
        return heading
    largest = list(map(int, np.unravel_index(array.argmax(), array.shape)))
    return f"{heading}, from {array.min():.6g} to {array.max():.6g}, which is at {largest}"
