"""Problems that reach each work-round of the vendor engines, for both vendors' tests."""

from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._core.errors import Declined

CONVOLUTIONS = [
    "conv x=f32:2x4x7x6 w=f32:6x4x3x3 padding=1",
    "conv x=f32:2x4x7x6:last w=f32:6x2x3x2 groups=2 stride=2,1 dilation=1,2",
    "conv x=f32:2x4x7x6 w=f32:6x4x3x3 bias=f32:6 residual=f32:2x6x5x4:last activation=relu",
    "conv x=f32:2x4x7x6 w=f32:6x4x2x2 padding=0:1,2:0",
    "conv x=f32:2x4x7x7 w=f32:6x4x3x3 stride=2 padding=1:2,1:1 deterministic=true",
    "conv x=f32:3x4x9 w=f32:4x1x3 bias=f32:4 groups=4",
    "conv x=f32:1x2x4x5x3 w=f32:3x2x2x3x1 padding=1",
    "conv x=f32:2x4x7x6:1344,336,-48,8@4 w=f32:6x4x1x1 out=f32:2x6x7x6:last@8",
    "conv x=f32:2x4x1x1 w=f32:1x4x1x1",
    "conv x=f16:2x8x6x5:last w=f16:16x8x3x3:last bias=f16:16 residual=f16:2x16x6x5:last activation=relu padding=1",
    "conv x=f16:2x8x6x5:last w=f16:16x8x1x1:last bias=f32:16",
    "conv x=f16:2x3x9x8:last w=f16:8x3x3x3:last bias=f16:8 padding=1:0,1:1",
    "conv x=f16:2x1x9x8 w=f16:8x1x3x3 out=f16:2x8x7x6:last",
    "conv x=bf16:2x8x6x5 w=bf16:8x8x1x1",
    "conv_transpose x=f32:2x4x3x4 w=f32:4x3x3x3 bias=f32:6 groups=2 stride=2 padding=1 output_padding=1,0",
    "conv_transpose x=f32:2x4x5 w=f32:4x3x3 bias=f32:3 padding=2:0",
    "conv_backward_data dy=f32:2x6x4x3 w=f32:6x4x3x3 x_shape=2,4,8,6 stride=2 padding=same",
    "conv_backward_weight dy=f32:2x6x7x6:last x=f32:2x4x7x6:last w_shape=6,2,2,2 groups=2 padding=same",
    "conv_backward_weight dy=f32:2x3x3x4x2 x=f32:2x2x4x5x3 w_shape=3,2,2,2,2 deterministic=true",
]

OTHERS = [
    "lrn x=f32:2x7x5x3 size=5",
    "lrn x=f32:2x7x5x3:last size=4 beta=0.6 k=2",
    "lrn x=f32:2x5x3x7 size=3 convention=tensorflow channel_axis=3",
    "lrn x=f32:65530x2 size=3",
    "lrn x=f16:2x7x5x3 size=5",
    "lrn_backward dy=f32:2x7x5x3 x=f32:2x7x5x3:last size=4",
    "lrn_backward dy=f32:2x7x5x3 x=f32:2x7x5x3 scale=f32:2x7x5x3 size=5",
    "lrn_backward dy=f16:2x7x5x3 x=f16:2x7x5x3 size=5",
    "batchnorm x=f32:2x7x5x3 mean=f32:7 var=f32:7 weight=f32:7 bias=f32:7",
    "batchnorm x=f32:2x7x5x3:last mean=f32:1x7x1x1 var=f32:7:8 activation=relu",
    "batchnorm x=f32:2x7x5 mean=f32:7 inv_std=f32:7 weight=f32:7 residual=f32:2x7x5 activation=relu",
    "batchnorm x=f32:2x7x5x3x2 mean=f32:7 inv_std=f32:7 activation=clamp,upper:0.5",
    "batchnorm x=f16:2x7x5x3 mean=f16:7 var=f32:7 bias=f32:7",
    "batchnorm x=bf16:2x7x5x3 mean=f32:7 var=f32:7",
    "batchnorm_training x=f32:2x7x5x3 weight=f32:7 bias=f32:7 running_mean=f32:7 running_var=f32:7 momentum=0.3",
    "batchnorm_training x=f32:2x7x5x3:last residual=f32:2x7x5x3 activation=relu",
    "batchnorm_backward dy=f16:2x7x5x3 x=f16:2x7x5x3 mean=f32:7 inv_std=f32:7 weight=f32:7",
    "softmax x=f32:2x7x5 axis=1",
    "log_softmax x=f32:2x7x5",
    "softmax_backward dy=f32:2x7x5 y=f32:2x7x5",
    "log_softmax_backward dy=f32:2x7x5 y=f32:2x7x5 axis=0",
    "max_pool x=f32:2x3x9x8 window=3 stride=2 padding=1",
    "max_pool x=f16:2x8x11:last window=2",
    "max_pool_backward dy=f16:2x3x5x4 x=f16:2x3x9x8 window=3 stride=2 padding=1",
    "adaptive_max_pool_backward dy=f32:2x3x2x2x2 x=f32:2x3x4x6x4",
    "avg_pool x=f32:2x3x9x8 window=3 stride=2 padding=1 count_include_pad=false",
    "avg_pool_backward dy=f16:2x3x5x4 x_shape=2,3,9,8 window=3 stride=2 padding=1",
    "adaptive_avg_pool x=f16:2x8x7x7 size=1",
    "activation x=f32:5x7:4,20 out=f32:5x7 activation=relu",
    "activation x=f32:scalar activation=relu",
    "activation_backward dy=f32:5x7@4 x=f32:5x7 activation=relu",
    "add x=f32:2x7x5x3:last bias=f32:7 residual=f32:2x7x5x3 activation=relu",
]


def activations(names, dtypes):
    kinds = ("activation x={0}:999", "activation_backward dy={0}:999 x={0}:999")
    return [f"{kind.format(dtype)} activation={name}" for name in names for dtype in dtypes for kind in kinds]


def check_each(candidates, problem, device):
    """Holds every candidate that can be made ready to the bound, and to its own declarations on extreme data."""
    checked, failures = set(), []
    for data in ("ordinary", "extreme"):
        case = Case(problem, device, data=data, effort=THOROUGH)
        for candidate in candidates:
            try:
                result = case.check(candidate)
            except Declined:
                continue
            if not result.ok:
                failures.append(f"{candidate} on {data} data: {result.message}")
            checked.add(candidate.name)
    assert not failures, "\n".join(failures)
    assert checked
    return checked
