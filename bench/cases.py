"""What is measured, and the share of a copy's speed that each case should reach."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from pyhipdnn import Problem
from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn._suites import suite

DTYPES, LAYOUTS = ("f32", "f16", "bf16"), ("", ":last")
ALL_PEERS = ("vendor", "torch", "torch.compile", "cupy")
FORMULAS = [*(name for name in ACTIVATIONS if name != "rectified_power"), "gelu,approximate:tanh"]
FORMULAS.append("rectified_power,shift:1,exponent:1.5")
HEAVY = ("gelu", "softplus", "elu", "silu", "rectified_power", "mish")
EVEN, ODD, RGB = "128x192x56x56", "128x96x55x55", "512x3x227x227"


class Blocks(NamedTuple):
    """ResNet-50's sixteen residual blocks, in float16 and channels-last."""

    batch: int

    def __str__(self) -> str:
        return f"ResNet-50's residual blocks, f16, channels-last, batch {self.batch}"


class Case(NamedTuple):
    group: str
    work: Problem | Blocks
    sides: tuple[str, ...]
    """The first is ours."""
    share: float | None = None


def _case(group: str, text: str, peers: tuple[str, ...], share: float | None = None) -> Case:
    return Case(group, Problem.parse(text), ("ours", "copy", *peers), share)


def _activation(x: str, formula: str, backward: bool = False) -> str:
    return f"{f'activation_backward dy={x}' if backward else 'activation'} x={x} activation={formula}"


def _batchnorm(x: str, fused: str) -> str:
    channels = Tensor.parse(x).shape[1]
    parameters = " ".join(f"{name}=f32:{channels}" for name in ("mean", "var", "weight", "bias"))
    return f"batchnorm x={x} {parameters} {fused.format(x=x)}"


def _lrn(x: str, size: int, mode: str = "across", backward: bool = False) -> str:
    # With the usual tiny alpha, a mere copy would pass the check.
    return f"{f'lrn_backward dy={x}' if backward else 'lrn'} x={x} size={size} alpha=0.5 mode={mode}"


_SMALL_PLANE_WINDOWS = ((5, "across"), (3, "within"), (5, "within"))
_RELU, _RESIDUAL = "activation=relu", "residual={x} activation=relu"


def _against_copy(dtype: str, shapes: dict[str, list[str]], peers: tuple[str, ...], note: str = "") -> Iterator[Case]:
    def share(single: float, half: float) -> float:
        return single if dtype == "f32" else half

    # torch.compile takes seconds for each case, so it meets bfloat16 only where a target is about the peers.
    usual_peers = tuple(peer for peer in peers if dtype != "bf16" or peer in ("vendor", "torch"))

    def arrays(kind: str) -> list[str]:
        return [f"{dtype}:{shape}" for shape in shapes[kind]]

    for x, formula, backward in itertools.product(
        arrays("activation"), ["relu", "gelu"] if note else FORMULAS, (False, True)
    ):
        is_common = not backward and formula in ("relu", "sigmoid", "silu", "gelu")
        few = tuple(peer for peer in usual_peers if is_common or peer in ("vendor", "torch"))
        target = share(0.95, 0.85 if formula.startswith(HEAVY) else 0.95)
        yield _case(f"activation{' backward' * backward}{note}", _activation(x, formula, backward), few, target)
    for x, fused in itertools.product(arrays("batchnorm"), ("", _RELU, _RESIDUAL)):
        yield _case(f"batch norm{note}", _batchnorm(x, fused), usual_peers, 0.93)
    for x in arrays("lrn"):
        for size in (5,) if note or RGB in x else (3, 5, 7, 9):
            yield _case(f"LRN{note}", _lrn(x, size), peers, share(0.88, 0.80 if size > 5 else 0.75))
        no_cupy = tuple(peer for peer in peers if peer != "cupy")
        yield _case(f"LRN backward{note}", _lrn(x, 5, backward=True), no_cupy, share(0.75, 0.55))
        within_peers = tuple(peer for peer in usual_peers if peer != "cupy")
        for size in (3, 5):
            yield _case(f"LRN within{note}", _lrn(x, size, "within"), within_peers, share(0.70, 0.50))
            if not note:
                yield _case("LRN within backward", _lrn(x, size, "within", backward=True), (), 0.5)


_WINDOWS = ("window=3 stride=2 padding=1", "window=2", "window=3 stride=1 padding=1")


def _pooling(dtype: str) -> Iterator[Case]:
    """A maximum's gradient is timed with the indices, as PyTorch's is, and also working from x."""
    odd_channels, peers = "96x131x55x55:last", ("vendor", "torch", "torch.compile")[: 2 if dtype == "bf16" else 3]
    sliding = itertools.product((*_both("64x64x112x112", "192x96x55x55"), odd_channels), _WINDOWS)
    whole = ((shape, "size=1") for shape in (*_both("256x2048x7x7", "64x256x56x56"), odd_channels))
    for (shape, windows), name in itertools.product((*sliding, *whole), ("max", "avg")):
        text = f"{'adaptive_' * (windows == 'size=1')}{name}_pool x={dtype}:{shape} {windows}"
        note = ", odd rows" * (shape in ("192x96x55x55", odd_channels))
        yield (forward := _case(f"pooling{note}", text, peers, 0.8 if "stride=1" in windows else 0.9))
        kept = Problem.parse(f"{text} return_indices=true") if name == "max" else forward.work
        gradient = kept.gradients()["x"].replace(out=kept.first)
        yield Case(f"pooling backward{note}", gradient, ("ours", "copy", "torch"), 0.75)
        if name == "max":
            yield Case(f"pooling backward from x{note}", gradient.replace(indices=None), ("ours", "copy"), 0.75)


def _norms(dtype: str) -> Iterator[Case]:
    peers = ("torch", "torch.compile")[: 1 if dtype == "bf16" else 2]

    def both_ways(group: str, text: str, share: float, backward_share: float | None) -> Iterator[Case]:
        # Batch norm's targets are about the best peer, in both directions.
        rivals = (*peers, "vendor") if group.startswith("batch norm") else None
        yield (forward := _case(group, text, rivals or peers, share))
        if backward_share:
            gradient = forward.work.gradients()["x"]
            yield Case(f"{group} backward", gradient, ("ours", "copy", *(rivals or ["torch"])), backward_share)

    for shape in _both("64x256x56x56", "256x2048x7x7", "512x3x227x227", "1x4096x80x80"):
        x, each = f"{dtype}:{shape}", f"f32:{shape.split('x')[1]}"
        for fused in ("", _RESIDUAL) if shape.startswith("64") else (_RELU,):
            text = f"batchnorm_training x={x} weight={each} bias={each} {fused.format(x=x)}"
            yield from both_ways("batch norm training", text, 0.6, 0.55)
    for shape in _both("64x256x56x56"):
        operands = f"x={dtype}:{shape} weight={dtype}:256 bias={dtype}:256"
        yield from both_ways("group norm", f"group_norm {operands} groups=32 activation=silu", 0.6, None)
        yield from both_ways("group norm", f"instance_norm {operands}", 0.6, None)
        for mode in ("linear", "nearest"):
            yield from both_ways("resize", f"resize x={dtype}:16{shape[2:]} size=112 mode={mode}", 0.75, 0.75)
    for shape in ("65536x768", "8192x8192", "50000x1001", "64x256x56x56"):
        x, each = f"x={dtype}:{shape} axis=1", f"{dtype}:{shape.split('x')[1]}"
        yield from both_ways("softmax", f"softmax {x}", 0.85, 0.7)
        yield from both_ways("layer norm", f"layer_norm {x} weight={each} bias={each}", 0.85, 0.7)
        yield from both_ways("layer norm", f"rms_norm {x} weight={each}", 0.85, 0.7)


def _linear(dtype: str) -> Iterator[Case]:
    for rows, inputs, outputs in ((64, 2048, 1000), (12544, 384, 1536), (12544, 1536, 384), (4096, 4096, 4096)):
        plain = Problem.parse(f"linear x={dtype}:{rows}x{inputs} w={dtype}:{outputs}x{inputs}")
        biased = plain.replace(bias=Tensor.parse(f"{dtype}:{outputs}"))
        for note, problem in (("plain", plain), ("bias", biased), ("bias and GELU", biased.replace(activation="gelu"))):
            yield Case(f"linear, {note}", problem, ("ours", "torch"))
        yield Case("linear, backward", plain.gradients()["x"], ("ours", "torch"))


_USUAL_DEPTHWISE = (("144x56x56", "3x3", ""), ("672x14x14", "5x5", ""), ("96x56x56", "7x7", ""))
_OTHER_DEPTHWISE = (
    *(("96x112x112", "3x3", "stride=2"), ("144x56x56", "5x5", "stride=2"), ("960x7x7", "3x3", "")),
    *(("256x33x33", "3x3", "dilation=2"), ("128x28x28", "31x31", ""), ("256x1000", "15", "")),
    *(("32x8x28x28", "3x3x3", ""), ("48x56x56", "3x3", "multiplier")),
)


def _depthwise(layers: tuple[tuple[str, str, str], ...], batch: int, dtype: str, layout: str) -> Iterator[Problem]:
    """Each layer in its three directions."""
    for image, taps, options in layers:
        channels, multiplier = int(image.partition("x")[0]), 2 if options == "multiplier" else 1
        padding = int(taps.partition("x")[0]) // 2 * (2 if "dilation" in options else 1)
        w = f"{dtype}:{channels * multiplier}x1x{taps}"
        geometry = f"groups={channels} padding={padding} {options.removeprefix('multiplier')}"
        yield (forward := Problem.parse(f"conv x={dtype}:{batch}x{image}{layout} w={w} {geometry}"))
        yield from forward.gradients().values()


def _filters(group: str, side: int) -> Iterator[Case]:
    for taps, mode in itertools.product((3, 7, 15), ("zeros", "symmetric")):
        text = f"conv x=f32:1x{side}x{side} w=f32:1x1x{taps}x{taps} padding=same padding_mode={mode}"
        yield Case(group, Problem.parse(text), ("ours", "ndimage"))


def _both(*shapes: str) -> list[str]:
    return [shape + layout for shape in shapes for layout in LAYOUTS]


def _convolutions(batch: int, dtype: str, layout: str) -> list[Problem]:
    layers = (p for p in suite("resnet50", batch, dtype, layout) if isinstance(p, Conv))
    return list(dict.fromkeys(p.replace(bias=None, residual=None, activation=None) for p in layers))


def gpu_cases() -> Iterator[Case]:
    usual = {
        "activation": ["64x256x56x56"],
        "batchnorm": [*_both("64x256x56x56", "256x2048x7x7"), ODD, f"{RGB}:last"],
        "lrn": _both(EVEN, ODD, RGB),
    }
    unseen = {
        "activation": ["37x131x83x89:last"],
        "batchnorm": _both("96x200x30x45"),
        "lrn": _both("200x256x27x27", "48x70x100x100"),
    }
    tenfold = {"activation": ["640x256x56x56"], "batchnorm": _both("640x256x56x56"), "lrn": _both("1280x96x55x55")}
    for dtype in DTYPES:
        yield from _against_copy(dtype, usual, ALL_PEERS)
        yield from _against_copy(dtype, unseen, (), ", other shapes")
        yield from _against_copy(dtype, tenfold, (), ", tenfold")
        for shape, (size, mode) in itertools.product(_both("1024x256x13x13", "1024x1024x7x7"), _SMALL_PLANE_WINDOWS):
            yield _case("LRN on small planes", _lrn(f"{dtype}:{shape}", size, mode), (), 0.75)
        for size in (7, 9) if dtype != "f32" else ():
            yield _case("LRN, odd channels", _lrn(f"{dtype}:96x131x55x55", size), (), 0.8)
        for size in (3, 5):  # its strips do not divide the width, and its work-items do not fill the GPU evenly
            yield _case("LRN within backward", _lrn(f"{dtype}:128x96x57x57", size, "within", backward=True), (), 0.5)
        yield from _pooling(dtype)
        yield from _norms(dtype)
        yield from _linear(dtype)
        for x in _both(f"{dtype}:1x192x56x56"):
            for text in (_activation(x, "relu"), _batchnorm(x, _RELU), _lrn(x, 5)):
                yield _case("batch 1", text, ALL_PEERS)
    for layers, dtype, layout in itertools.product((_USUAL_DEPTHWISE, _OTHER_DEPTHWISE), DTYPES[:2], LAYOUTS):
        for problem in _depthwise(layers, 64, dtype, layout):
            is_usual = layers is _USUAL_DEPTHWISE and (dtype, layout) != ("f32", ":last")
            group = "depthwise" if is_usual else "other depthwise"
            group = group if problem.direction == "forward" else f"depthwise gradient, {problem.direction}"
            yield Case(group, problem, ("ours", "vendor", "torch"))
    yield from _filters("image filter", 2048)
    for batch in (64, 1):
        yield Case("residual blocks", Blocks(batch), ("tuned", "torch", "torch.compile"))
    for dtype, layout in itertools.product(("float32", "float16", "bfloat16"), ("first", "last")):
        for problem in _convolutions(64, dtype, layout):
            yield Case(f"convolution, {dtype}, channels-{layout}", problem, ("tuned", "torch"))


def cpu_cases() -> Iterator[Case]:
    for dtype in DTYPES:
        peers = ("torch", "onnxruntime") if dtype == "f32" else ("torch",)
        for x in _both(f"{dtype}:8x192x56x56", f"{dtype}:16x96x55x55"):
            yield _case("CPU LRN", _lrn(x, 5), peers)
            yield _case("CPU batch norm", _batchnorm(x, _RELU), peers)
        for x, name in itertools.product(_both(f"{dtype}:8x64x112x112"), ("max", "avg")):
            yield _case("CPU pooling", f"{name}_pool x={x} {_WINDOWS[0]}", ("torch",))
            yield _case("CPU pooling", f"adaptive_{name}_pool x={x} size=1", ("torch",))
        for formula in ("relu", "sigmoid", "tanh", "elu", "softplus", "silu", "gelu"):
            yield _case("CPU activation", _activation(f"{dtype}:8x192x56x56", formula), peers)
    yield from _filters("CPU image filter", 512)
    for layout in LAYOUTS:
        for problem in _depthwise(_USUAL_DEPTHWISE + _OTHER_DEPTHWISE, 4, "f32", layout):
            yield Case(f"CPU depthwise, {problem.direction}", problem, ("ours", "torch"))
    for layout in ("first", "last"):
        for problem in _convolutions(8, "float32", layout):
            yield Case(f"CPU convolution, channels-{layout}", problem, ("ours", "torch", "onnxruntime"))
