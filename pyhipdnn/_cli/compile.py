"""`pyhipdnn compile`: fills the kernel cache for GPUs that need not be present."""

import contextlib
from typing import Annotated

import typer

from pyhipdnn._cli.common import MISSING, exit_statuses, fail, messages, show
from pyhipdnn._cli.problems import DtypeOption, ProblemsArgument, ShapeOption, load_problems
from pyhipdnn._devices.compilers import GPU_COMPILERS

_COMPILER_HELP = "Default: PYHIPDNN_COMPILER, or else llvm for AMD and numba-cuda for NVIDIA."


def command(
    problems: ProblemsArgument,
    arch: Annotated[list[str], typer.Option(metavar="NAME", help="Such as gfx942 or sm_90. Repeat it, or use commas.")],
    compiler: Annotated[str | None, typer.Option(metavar="|".join(GPU_COMPILERS), help=_COMPILER_HELP)] = None,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
) -> None:
    """Compile kernels ahead of time, with no GPU. Running these problems then needs no compiler."""
    from rich.progress import track

    from pyhipdnn._cli.precompiling import selectable_kernels
    from pyhipdnn._core.errors import Unavailable
    from pyhipdnn._core.settings import cache_folder
    from pyhipdnn._devices.architectures import AbsentGPU
    from pyhipdnn._devices.compiler_pool import CompilerPool

    with exit_statuses(), contextlib.ExitStack() as stack:
        pools = {pool.arch: pool for pool in (CompilerPool(name, compiler) for name in ",".join(arch).split(","))}
        loaded, work, failures = load_problems(problems, shape, dtype, "gpu"), {}, []
        for name, pool in pools.items():
            stack.callback(pool.close)
            kernels = {kernel: None for problem in loaded for kernel in selectable_kernels(problem, AbsentGPU(name))}
            work[name] = len(kernels), list(filter(pool.lacks, kernels))
            if work[name][1]:
                pool.require_known_architecture()  # all of them, before anything is written
        for name, (count, missing) in work.items():
            finished = pools[name].compile(missing)
            try:
                for _ in track(
                    finished, name, len(missing), console=messages, transient=True, disable=not messages.is_terminal
                ):
                    pass
            except Unavailable as error:  # the other architectures may have another compiler
                failures.append(f"{name}: {error}")
            else:
                show(f"{name}: {len(missing)} kernels compiled, {count - len(missing)} already in {cache_folder()}")
    if failures:
        fail("\n".join(failures), MISSING)
