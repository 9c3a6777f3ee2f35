"""Small problems that between them reach every kernel, and the launches that the "numba" engine offers for them."""

import ast
from pathlib import Path

import host_products
from amd_code import tiles_of

import pyhipdnn.kernels
from pyhipdnn import Problem
from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.tensor import ITEMSIZES, SHORT_NAMES
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.compiler_pool import CompilerPool
from pyhipdnn._devices.kernel_cache import Entry
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._engines.handwritten import Handwritten

MODULES = ("activation", "batchnorm", "conv", "depthwise", "lrn", "lrn_within", "max_pool", "avg_pool")
MODULES += ("moments", "norm", "partials", "prelu", "resize", "softmax", "matmul", "reduce", "pointwise")
MODULES += ("filter_sums", "unfolding", "dots", "max_pool_search", "max_pool_walks", "lrn_pairs")
MODULES += ("max_pool_keys", "winograd")

# T is the dtype and S its compute dtype.
_IN_EVERY_DTYPE = """
activation x=T:1000 activation=gelu
activation x=T:1000@8 activation=relu
activation x=T:2x16x4x8 out=T:2x16x4x8:last activation=identity
activation x=T:2x3x5x7:last out=T:2x3x5x7 activation=identity
activation x=T:2x3x4x8 out=T:2x3x4x8:last activation=identity
activation_backward dy=T:1000 x=T:1000 activation=silu
activation x=T:50@1 out=T:50@1 activation=relu
convert x=T:100 out=bf16:100
batchnorm x=T:2x8x4x4 mean=S:8 var=S:8 weight=S:8 bias=S:8 residual=T:2x8x4x4 activation=relu
batchnorm x=T:2x8x7x7 mean=S:8 inv_std=S:8 activation=relu
batchnorm x=T:2x16x3x3:last mean=T:16 var=T:16 weight=T:16 activation=relu
batchnorm x=T:2x3x5x5:last mean=S:3 var=S:3 activation=relu
lrn x=T:2x12x4x8 size=5 alpha=0.5 return_scale=true
lrn x=T:2x12x5x5 size=4 alpha=0.5 beta=0.6
lrn x=T:2x24x3x3:last size=5 alpha=0.5
lrn x=T:1x12x17x17 size=11 alpha=0.5 beta=0.6
lrn x=T:1x2x9x16 size=3 alpha=0.5 mode=within
lrn x=T:1x8x5x6:last size=3 alpha=0.5 mode=within
lrn x=T:1x2x59x23 size=3 alpha=0.5 mode=within
lrn x=T:1x2x11x21 size=5 alpha=0.5 mode=within
lrn x=T:1x32x13x11:last size=5 alpha=0.5 mode=within
lrn x=T:1x2x7x7 size=5 alpha=0.5 mode=within
lrn_backward dy=T:64x96x55x55:last x=T:64x96x55x55:last size=5 alpha=0.5 mode=within
lrn_backward dy=T:2x12x4x8 x=T:2x12x4x8 size=5 alpha=0.5
lrn_backward dy=T:2x24x3x3:last x=T:2x24x3x3:last scale=S:2x24x3x3:last size=5 alpha=0.5
lrn_backward dy=T:1x2x9x16 x=T:1x2x9x16 size=3 alpha=0.5 mode=within
conv x=T:1x8x9x16 w=T:8x1x3x3 bias=T:8 padding=1 groups=8 activation=relu
conv x=T:1x8x9x9:last w=T:8x1x5x5 padding=2 stride=2 groups=8 activation=relu
conv_backward_data dy=T:1x4x3x3 w=T:4x3x3x3 x_shape=1,3,6,6 padding=1 stride=2
conv_backward_weight dy=T:1x4x3x3 x=T:1x3x6x6 w_shape=4,3,3,3 padding=1 stride=2
conv_backward_weight dy=T:1x8x9x9:last x=T:1x8x9x9:last w_shape=8,1,3,3 padding=1 groups=8
max_pool x=T:1x2x9x16 window=3 stride=1 padding=1
max_pool x=T:1x8x7x6:last window=3 stride=2 padding=1 return_indices=true
max_pool_backward dy=T:1x2x5x8 x=T:1x2x9x16 window=3 stride=2 padding=1
max_pool_backward dy=T:1x2x9x16 x=T:1x2x9x16 window=3 stride=1 padding=1
max_pool_backward dy=T:64x64x112x112 x=T:64x64x112x112 window=3 stride=1 padding=1
max_pool_backward dy=T:1x2x5x7 x=T:1x2x9x13 indices=i64:1x2x5x7 window=3 stride=2 padding=1
adaptive_max_pool_backward dy=T:1x2x1x1 x=T:1x2x183x181
adaptive_max_pool_backward dy=T:2x8x1x1 x=T:2x8x7x7
adaptive_max_pool x=T:2x16x7x7:last size=1
adaptive_max_pool x=T:2x33x35x31:last size=1 return_indices=true
avg_pool x=T:1x8x7x6:last window=3 stride=2 padding=1 count_include_pad=false
avg_pool_backward dy=T:1x2x9x16 x_shape=1,2,9,16 window=3 stride=1 padding=1
adaptive_avg_pool x=T:2x5x7x7 size=1
adaptive_avg_pool x=T:1x16x20x20:last size=1
adaptive_avg_pool_backward dy=T:2x16x1x1 x_shape=2,16,3,3 out=T:2x16x3x3:last
batchnorm_training x=T:1x2x96x96 weight=S:2 running_mean=S:2 running_var=S:2 activation=relu
layer_norm_backward dy=T:70x64 x=T:70x64 weight=T:64
batchnorm_backward dy=T:1x2x64 x=T:1x2x64 mean=S:2 inv_std=S:2
softmax x=T:1x40000
log_softmax_backward dy=T:3x64 y=T:3x64
prelu x=T:1x2x64 weight=T:2
prelu_backward dy=T:1x2x64 x=T:1x2x64 weight=T:2
resize x=T:1x8x3x4:last size=5,9
resize x=T:1x8x4x4:last size=8
layer_norm_backward dy=T:2x40000 x=T:2x40000 weight=T:40000
matmul a=T:5x7 b=T:7x3
linear x=T:2x256 w=T:5x256 bias=T:5 activation=silu
reduce x=T:3x64 axis=1 mode=max
reduce x=T:3x64 axis=1 mode=avg
pointwise a=T:64 b=T:64 steps=div:a:b,erf:t0,log:t1,tan:t2,floor:t3,exp:t4,rsqrt:t5
"""
# The largest windows need the most registers.
_LARGEST = """
lrn x=T:1x12x4x8 size=11 alpha=0.5 beta=0.6
lrn x=T:1x8x9x9:last size=9 alpha=0.5 mode=within
lrn x=T:1x2x9x16 size=9 alpha=0.5 mode=within
lrn_backward dy=T:1x12x4x8 x=T:1x12x4x8 size=11 alpha=0.5
lrn_backward dy=T:1x2x9x16 x=T:1x2x9x16 size=5 alpha=0.5 mode=within
lrn_backward dy=T:128x96x56x56 x=T:128x96x56x56 size=5 alpha=0.5 beta=0.6 mode=within
lrn_backward dy=T:512x3x227x227 x=T:512x3x227x227 size=5 alpha=0.5 beta=0.6 mode=within
lrn_backward dy=T:128x96x56x56:last x=T:128x96x56x56:last size=3 alpha=0.5 beta=0.6 mode=within
lrn x=T:1x2x14x13 size=5 alpha=0.5 beta=0.6 mode=within return_scale=true
lrn x=T:1x2x14x14:last size=5 alpha=0.5 beta=0.6 mode=within return_scale=true
lrn x=T:1x2x8x8:last size=5 alpha=0.5 beta=0.6 mode=within return_scale=true
avg_pool x=T:1x3x9x9:last window=3 stride=1 padding=1 count_include_pad=false
conv x=T:1x8x9x16:last w=T:8x1x7x7 padding=3 groups=8 activation=relu
conv_backward_data dy=T:1x8x5x8 w=T:8x1x5x5 x_shape=1,8,9,16 padding=2 stride=2 groups=8
conv_backward_weight dy=T:1x8x9x16 x=T:1x8x9x16 w_shape=8,1,3,3 padding=1 groups=8
max_pool_backward dy=T:64x131x55x55:last x=T:64x131x55x55:last window=3 stride=1 padding=1
max_pool_backward dy=T:64x96x55x55:last x=T:64x96x55x55:last window=3 stride=1 padding=1
max_pool_backward dy=T:64x131x28x28:last x=T:64x131x55x55:last window=3 stride=2 padding=1
max_pool_backward dy=T:64x96x55x55 x=T:64x96x55x55 window=3 stride=1 padding=1
max_pool_backward dy=T:64x96x28x28 x=T:64x96x55x55 window=3 stride=2 padding=1
max_pool_backward dy=T:1x8x9x9:last x=T:1x8x9x9:last window=3 stride=1 padding=1
max_pool_backward dy=T:1x32x9x9:last x=T:1x32x9x9:last window=3 stride=1 padding=1
batchnorm_backward dy=T:300x64 x=T:300x64 mean=S:64 inv_std=S:64 weight=S:64 residual=T:300x64 activation=gelu
"""
# From 2^30 elements on, indices have 64 bits.
_HUGE = """
activation x=T:4096x1024x32x32 out=T:4096x1024x32x32:last activation=identity
activation x=T:5000000000 activation=relu
batchnorm x=T:4096x1024x32x32 mean=S:1024 var=S:1024 activation=relu
lrn x=T:4096x1024x33x33 size=5 mode=within
lrn_backward dy=T:4096x1024x32x32 x=T:4096x1024x32x32 size=5
conv x=T:4096x1024x32x32:last w=T:1024x1x3x3 padding=1 groups=1024
max_pool x=T:4096x1024x64x64 window=2
"""


def problems(dtype):
    lines = _IN_EVERY_DTYPE.split("\n")
    if dtype == "float16":
        lines += _LARGEST.split("\n")
    if dtype == "bfloat16":
        lines += _HUGE.split("\n")
    if dtype == "float32":
        for name in (*ACTIVATIONS, "gelu,approximate:tanh"):
            lines += [f"activation{form} x=T:300@4 activation={name}" for form in ("", "_backward dy=T:300")]
    size = ITEMSIZES[dtype]
    lines.append(f"batchnorm x=T:9x16:{24 * size},{size} mean=S:16 var=S:16")  # some channels of a larger array
    own, compute = SHORT_NAMES[dtype], "f64" if dtype == "float64" else "f32"
    return [Problem.parse(line.replace("=T:", f"={own}:").replace("=S:", f"={compute}:")) for line in lines if line]


class _Recorder(AbsentGPU):
    def __init__(self, arch):
        super().__init__(arch)
        self.launches = {}

    def load(self, launch):
        self.launches[launch.kernel] = launch


def launches(arch, dtype):
    """One launch for each distinct kernel."""
    device = _Recorder(arch)
    for problem in problems(dtype):
        for candidate in Handwritten().candidates(problem, device):
            candidate.prepare()
    forward = Problem.parse(f"conv x={SHORT_NAMES[dtype]}:1x8x6x6:last w={SHORT_NAMES[dtype]}:4x8x3x3:last")
    stem = Problem.parse(f"conv x={SHORT_NAMES[dtype]}:1x3x9x9:last w={SHORT_NAMES[dtype]}:4x3x5x5:last")
    with host_products.in_convolutions():
        for problem in (forward, forward.gradients()["x"], stem.gradients()["w"]):
            BLAS().candidates(problem, device)[-1].prepare()
    return list(device.launches.values())


def one_of_each(arch, dtype):
    """For each kernel in the source, the variant with the widest accesses."""

    def width(launch):
        return min((tile.chunk for tile in tiles_of(launch)), default=0)

    return list({launch.factory: launch for launch in sorted(launches(arch, dtype), key=width)}.values())


def functions(module):
    source = ast.parse(Path(pyhipdnn.kernels.__file__).with_name(f"{module}.py").read_text())
    return [node for node in source.body if isinstance(node, ast.FunctionDef)]


def _makes_a_body(function):
    return any(
        isinstance(node, ast.FunctionDef) and node.name != "codegen" and not node.decorator_list
        for node in function.body
    )


def all_factories(dtype):
    """Those in the source, less the ones for CPUs and for narrower dtypes."""
    factories = {f"{module}.{f.name}" for module in MODULES for f in functions(module) if _makes_a_body(f)}
    unused = [
        "batchnorm.planes",
        "filter_sums.totals_in_lanes",
        *["lrn_within.flat", "lrn_within.walking", "lrn_within.walking_backward"] * (dtype == "float64"),
        *["max_pool_walks.walking", "winograd.transform"] * (dtype != "float32"),
        *["unfolding.unfold_rows", "lrn_pairs.forward"] * (ITEMSIZES[dtype] > 2),
        *["max_pool_keys.walking", "max_pool.small_planes_backward"] * (ITEMSIZES[dtype] > 2),
    ]
    return factories - set(unused)


def wide_modules(dtype):
    used = {factory.partition(".")[0] for factory in all_factories(dtype)}
    return used - {"conv", "partials", "matmul", "lrn_pairs", "winograd", *["lrn_within"] * (dtype == "float64")}


def cached(compiler, arch, wanted):
    """Each launch with its code."""
    return [(launch, Entry(launch.kernel, compiler, AbsentGPU(arch).traits.target, arch).read()) for launch in wanted]


def compiled(compiler, arch, wanted):
    """The same, after compiling what the cache lacks."""
    pool = CompilerPool(arch, compiler)
    list(pool.compile([launch.kernel for launch in wanted if pool.lacks(launch.kernel)]))
    return cached(compiler, arch, wanted)
