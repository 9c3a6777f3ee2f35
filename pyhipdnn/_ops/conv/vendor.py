"""Convolution candidates: each method of the library, in each layout, with the epilogue fused or after it.

Each vendor's `methods` run on two inputs and the output, and its `fused_methods` on a Conv's operands. Both come best
first, and run nothing.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator

from pyhipdnn._core.checks import C_INT_MAX
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Placed
from pyhipdnn._engines.vendor.base import Packed, Vendor
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.conv import stems
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution
from pyhipdnn._ops.conv.problem import Conv, Convolution
from pyhipdnn._ops.conv.rewrites import Rewrite, in_batches, plain
from pyhipdnn.kernels.lang.launch import Kernel

_METHODS_AFTER_A_CHANGE_OF_LAYOUT = 4


class InOneLayout:
    """A problem as the library sees it, with all three tensors channels-first or channels-last."""

    def __init__(self, vendor: Vendor, problem: Convolution, name: str) -> None:
        self.vendor, self.problem, self.name = vendor, problem, name
        self.calls, self.geometry = problem.part(vendor.name), _plain_form(problem, name == "last")
        tensors = self.geometry.image, self.geometry.filters, self.geometry.response
        for packed in tensors:
            vendor.require_int32(packed.shape, packed.steps)
        vendor.require_small_steps(self.geometry.image, self.geometry.padding, self.geometry.stride)
        self.margins, rank = _split_padding(problem)[1], problem.first.rank
        order = channels_last(rank) if name == "last" else None
        self.wanted = {
            role: Tensor.dense(packed.dtype, (*packed.shape[:2], *packed.shape[2 - rank :]), order)
            for role, packed in zip(problem.ROLES, tensors, strict=True)
        }

    @property
    def copied_bytes(self) -> int:
        return sum(wanted.nbytes for name, wanted in self.wanted.items() if wanted != getattr(self.problem, name))

    def _fused_methods(self) -> Iterable[Candidate]:
        problem = self.problem
        if not (isinstance(problem, Conv) and (problem.bias or problem.residual or problem.activation)):
            return []
        epilogue = Epilogue(problem.bias.dtype if problem.bias else None, bool(problem.residual), problem.activation)
        methods: Iterable[Candidate] = self.calls.fused_methods(self.vendor, self.geometry, epilogue)
        return methods

    def candidates(self, limit: int | None) -> list[Candidate]:
        problem, found = self.problem, []
        methods = list(self.calls.methods(self.vendor, self.geometry))
        leanest = min(methods, key=lambda method: method.workspace_size, default=None)
        for rank, method in enumerate(methods):
            build = functools.partial(self._plain, method)
            if rank == 0 or method is leanest:
                found += staged(self.vendor, problem, build)
            elif limit is None or rank < limit or method.kernels:  # what we add comes after the library's own list
                found.append(build(Stage(self.vendor, problem)))
        for method in itertools.islice(self._fused_methods(), limit):
            found.append(self._fused(method, Stage(self.vendor, problem)))
        return found

    def first_of(self, *, fused: bool, name: str = "") -> Iterator[Candidate]:
        """The method of this name, or else those that keep our promises. Each is asked for only when read."""
        for method in self._fused_methods() if fused else self.calls.methods(self.vendor, self.geometry):
            if method.name == name if name else not method.departures:
                yield (self._fused if fused else self._plain)(method, Stage(self.vendor, self.problem))

    def helper_kernels(self) -> tuple[Kernel, ...]:
        method, problem = self.vendor.call(None, kernels=self.calls.kernels(self.vendor, self.geometry)), self.problem
        builds = (self._plain, self._fused) if isinstance(problem, Conv) else (self._plain,)
        return tuple(kernel for build in builds for kernel in build(method, Stage(self.vendor, problem)).kernels)

    def _interior(self, name: str, whole: Placed) -> Placed:
        """Where an operand lies among the zeros that are added to it."""
        corner = [before * (name == self.problem.ROLES[0]) for before, _ in self.margins]
        return whole.window(getattr(self.problem, name).shape, (0, 0, *corner))

    def _inputs(self, stage: Stage) -> list[Placed]:
        placed = []
        for name in self.problem.INPUTS[:2]:
            if self.wanted[name].shape == stage.operands[name].tensor.shape:
                placed.append(stage.input(name, self.wanted[name]))
            else:
                placed.append(stage.zeros(self.wanted[name]))
                stage.copy(stage.operands[name], self._interior(name, placed[-1]))
        return placed

    def _plain(self, method: Candidate, stage: Stage) -> Candidate:
        result = stage.output(self.wanted["out"])
        stage.add(method, *self._inputs(stage), result)
        result = self._interior("out", result)
        stage.epilogue(result, self.problem.options.get("activation"), has_bias="bias" in stage.operands)
        return stage.finish(f"{self.name}-{method.name}")

    def _fused(self, method: Candidate, stage: Stage) -> Candidate:
        bias, wanted = stage.operands.get("bias"), self.wanted["out"]
        bias = bias and stage.per_channel("bias", bias.tensor.dtype)
        residual = stage.input("residual", wanted) if "residual" in stage.operands else None
        stage.add(method, *self._inputs(stage), bias, residual, result := stage.output(wanted))
        stage.deliver(result)
        return stage.finish(f"{self.name}-fused-{method.name}")


def _split_padding(problem: Convolution) -> tuple[tuple[int, ...], list[tuple[int, int]]]:
    """For each axis, the equal padding that the library adds, and the zeros before and after that are left to us."""
    if all(before == after for before, after in problem.padding):
        return tuple([before for before, _ in problem.padding]), [(0, 0)] * len(problem.padding)
    equal, margins = [], []
    for axis, (before, after) in enumerate(problem.padding):
        reach = problem.dilation[axis] * (problem.filters.shape[axis + 2] - 1) + 1
        extent = (problem.image.shape[axis + 2] + 2 * before - reach) // problem.stride[axis] + 1
        if extent == problem.response.shape[axis + 2]:  # no window reaches the difference
            after = before
        equal.append(min(before, after))
        margins.append((before - equal[-1], after - equal[-1]))
    return tuple(equal), margins


def _plain_form(problem: Convolution, is_last: bool) -> PlainConvolution:
    (padding, margins), image = _split_padding(problem), problem.image
    extents = [n + before + after for n, (before, after) in zip(image.shape[2:], margins, strict=True)]
    unit = (1,) * (image.rank == 3)  # one spatial axis becomes two
    # An output_padding of a stride or more makes room for further windows, whose response is zeros.
    axes = zip(extents, padding, problem.filters.shape[2:], problem.stride, problem.dilation, strict=True)
    windows = [(n + 2 * zeros - dilation * (taps - 1) - 1) // stride + 1 for n, zeros, taps, stride, dilation in axes]
    shapes = ((*image.shape[:2], *extents), problem.filters.shape, (*problem.response.shape[:2], *windows))
    large, filters, response = [Packed(image.dtype, (*shape[:2], *unit, *shape[2:]), is_last) for shape in shapes]
    return PlainConvolution(
        *(problem.direction, large, filters, response),
        padding=(0,) * len(unit) + padding,
        stride=unit + problem.stride,
        dilation=unit + problem.dilation,
        groups=problem.groups,
        deterministic=problem.deterministic,
        allow_tf32=problem.allow_tf32,
    )


def layouts(vendor: Vendor, problem: Convolution) -> list[InOneLayout]:
    return [InOneLayout(vendor, problem, name) for name in ("first", "last")]


def _for_library(vendor: Vendor, problem: Convolution) -> Rewrite:
    """The libraries index with 32 bits, so a larger batch goes in parts."""
    rewrite = plain(problem, vendor.device)
    image, response = rewrite.problem.image, rewrite.problem.response
    pixels = math.prod([n + sum(pair) for n, pair in zip(image.shape[2:], rewrite.problem.padding, strict=True)])
    return rewrite.then(in_batches, C_INT_MAX // max(image.shape[1] * pixels, response.size // response.shape[0]))


def _forms(vendor: Vendor, problem: Convolution) -> list[Rewrite]:
    return stems.forms(_for_library(vendor, problem), vendor.device)


def candidates(vendor: Vendor, problem: Convolution) -> list[Candidate]:
    return stems.in_every_form(_for_library(vendor, problem), functools.partial(_every_method, vendor), vendor.device)


def shortlist(vendor: Vendor, problem: Convolution, favourite: str) -> list[Candidate]:
    """It has a stem's rows unfolded only if a measurement favours that."""
    method = favourite.removesuffix(f"-{stems.SUFFIX}")
    form = _for_library(vendor, problem) if method == favourite else _forms(vendor, problem)[-1]
    return form.offers(functools.partial(_likeliest_methods, vendor, method))


def _every_method(vendor: Vendor, problem: Convolution) -> list[Candidate]:
    offered = layouts(vendor, problem)
    least, found = min(layout.copied_bytes for layout in offered), []
    reason = vendor.refuse("method for this convolution")
    for layout in offered:
        try:
            found += layout.candidates(None if layout.copied_bytes == least else _METHODS_AFTER_A_CHANGE_OF_LAYOUT)
        except Declined as refusal:
            reason = refusal
    if not found:
        raise reason
    return found


def _likeliest_methods(vendor: Vendor, favourite: str, problem: Convolution) -> list[Candidate]:
    if problem.part(vendor.name).COMPARES_LAYOUTS:
        return _every_method(vendor, problem)
    if favourite:
        layout, _, method = favourite.partition("-")
        name, fused = method.removeprefix("fused-"), method.startswith("fused-")
        found = InOneLayout(vendor, problem, layout).first_of(fused=fused, name=name)
    else:
        likeliest = InOneLayout(vendor, problem, _likeliest_layout(problem))
        # Fused kernels on matrix units take only channels-last, so the library would transpose for them.
        fuses = likeliest.name == "last" or problem.first.itemsize > 2
        found = itertools.chain(likeliest.first_of(fused=True) if fuses else (), likeliest.first_of(fused=False))
    return list(itertools.islice(found, 1))


def _likeliest_layout(problem: Convolution) -> str:
    """Matrix units want channels-last, and our copies into it are quicker than the library's own."""
    x, (_, channels, *window) = max(problem.image, problem.response, key=lambda t: t.size), problem.filters.shape
    if x.order[-1] == 1:
        return "last"
    uses_matrix_units = (x.itemsize == 2 or problem.allow_tf32) and channels > 1
    # Aligned planes under a 1x1 filter are matrices as they lie.
    is_product = (
        max(*window, *problem.stride) == 1 and problem.direction != "weight" and math.prod(x.shape[2:]) % 8 == 0
    )
    return "last" if uses_matrix_units and not is_product else "first"


def expected_seconds(vendor: Vendor, problem: Convolution) -> float:
    """Of the library's best method, without asking the library."""
    geometry = _plain_form(problem, problem.usual(problem.first).order[-1] == 1)
    return float(problem.part(vendor.name).expected_seconds(geometry, vendor.device.traits))


def search(vendor: Vendor, problem: Convolution) -> None:
    """Lets the library time its methods on buffers of its own, so that its lists are better afterwards."""
    for layout in [layout for form in _forms(vendor, problem) for layout in layouts(vendor, form.problem)]:
        with contextlib.suppress(Declined):
            layout.calls.search(vendor, layout.geometry)


def helper_kernels(vendor: Vendor, problem: Convolution) -> list[Kernel]:
    found: list[Kernel] = []
    for inner, around in _forms(vendor, problem):
        found += [kernel for layout in layouts(vendor, inner) for kernel in layout.helper_kernels()]
        found += around(vendor.call(None)).kernels
    return found
