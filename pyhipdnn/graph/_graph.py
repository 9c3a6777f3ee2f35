"""`Graph`: hipDNN's operations as methods."""

from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph import _arguments
from pyhipdnn.graph._builder import Builder, Out
from pyhipdnn.graph._handles import GraphTensor
from pyhipdnn.graph._operations import axis_norms
from pyhipdnn.graph._operations.reduction import ReductionAttributes
from pyhipdnn.graph._operations.resample import ResampleBwdAttributes, ResampleFwdAttributes
from pyhipdnn.graph._operations.softmax import SoftmaxAttributes

Results = tuple[Any, ...]


class Graph(Builder):
    """Tensors, and nodes that are checked as they are added.

    Each operation returns its result: a new virtual tensor, whose dims, strides and dtype are inferred, or `out`,
    a tensor of this graph. One with several results returns a tuple, with None for those that it leaves out,
    and `out` is the first or a tuple. The three dtypes are the defaults for arrays, for virtual tensors and for nodes.
    """

    __module__ = "pyhipdnn.graph"

    def batchnorm_inference(
        self,
        x: GraphTensor,
        mean: GraphTensor,
        inv_variance: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor,
        *,
        out: GraphTensor | None = None,
        name: str = "",
    ) -> GraphTensor:
        """`scale * (x - mean) * inv_variance + bias`. Despite its name, `inv_variance` is `1 / sqrt(var + eps)`."""
        return self._node("batchnorm_inference", (x, mean, inv_variance, scale, bias), None, out, name)

    def batchnorm_inference_variance_ext(
        self,
        x: GraphTensor,
        mean: GraphTensor,
        variance: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor,
        epsilon: GraphTensor | float = 1e-5,
        *,
        out: GraphTensor | None = None,
        name: str = "",
    ) -> GraphTensor:
        """`scale * (x - mean) / sqrt(variance + epsilon) + bias`."""
        inputs = (x, mean, variance, scale, bias, self._scalar("epsilon", epsilon))
        return self._node("batchnorm_inference_variance_ext", inputs, None, out, name)

    def pointwise(
        self,
        in_0: GraphTensor,
        in_1: GraphTensor | None = None,
        in_2: GraphTensor | None = None,
        *,
        mode: str,
        out: GraphTensor | None = None,
        name: str = "",
        **parameters: float | None,
    ) -> GraphTensor:
        """An activation such as "relu_fwd"; its gradient, "relu_bwd", of `in_0` = dy and `in_1` = x; or arithmetic.

        The parameters are `relu_lower_clip`, `relu_upper_clip`, `relu_lower_clip_slope`, `elu_alpha`,
        `softplus_beta`, `swish_beta`, and for "gen_index" `axis`.
        """
        return self._node("pointwise", (in_0, in_1, in_2), _arguments.pointwise(mode, parameters), out, name)

    def conv_fprop(
        self, x: GraphTensor, w: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """Convolution, with `x.dims[1] / w.dims[1]` groups.

        The geometry is `padding=0`, `pre_padding`, `post_padding`, `stride=1` and `dilation=1`, each an int or one
        for each spatial axis, and `conv_mode`: "CROSS_CORRELATION", or "CONVOLUTION" to flip the filter.
        """
        return self._node("conv_fprop", (x, w), _arguments.geometry(len(self._dims("x", x)), geometry), out, name)

    def conv_dgrad(
        self, dy: GraphTensor, w: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """The gradient of `conv_fprop` for x. Without `out` it assumes one group and the smallest x that fits."""
        return self._node("conv_dgrad", (dy, w), _arguments.geometry(len(self._dims("dy", dy)), geometry), out, name)

    def conv_wgrad(
        self, dy: GraphTensor, x: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """The gradient of `conv_fprop` for w. Without `out` it assumes one group and the largest w that fits."""
        return self._node("conv_wgrad", (x, dy), _arguments.geometry(len(self._dims("dy", dy)), geometry), out, name)

    def lrn_ext(
        self, x: GraphTensor, size: int, *, out: GraphTensor | None = None, name: str = "", **options: Any
    ) -> GraphTensor:
        """`local_response_norm`, with its `alpha`, `beta`, `k`, `mode` and `convention`. hipDNN cannot load it."""
        return self._node("lrn_ext", (x,), _arguments.window(size, options), out, name)

    def lrn_backward_ext(
        self,
        dy: GraphTensor,
        x: GraphTensor,
        size: int,
        *,
        out: GraphTensor | None = None,
        name: str = "",
        **options: Any,
    ) -> GraphTensor:
        """The gradient of `lrn_ext`. hipDNN cannot load it."""
        return self._node("lrn_backward_ext", (dy, x), _arguments.window(size, options), out, name)

    def batchnorm(
        self, x: GraphTensor, scale: GraphTensor, bias: GraphTensor, epsilon: GraphTensor | float = 1e-5, *,
        prev_running_mean: GraphTensor | None = None, prev_running_variance: GraphTensor | None = None,
        momentum: GraphTensor | float = 0.1, out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Training. Returns y, mean, inv_variance, and the next running mean and variance."""
        running = prev_running_mean is not None or prev_running_variance is not None
        inputs = (x, scale, bias, self._scalar("epsilon", epsilon), prev_running_mean, prev_running_variance)
        share = self._scalar("momentum", momentum) if running else None
        return self._results("batchnorm", (*inputs, share), None, out, name, 5 if running else 3)

    def batchnorm_backward(
        self, dy: GraphTensor, x: GraphTensor, scale: GraphTensor, mean: GraphTensor | None = None,
        inv_variance: GraphTensor | None = None, *, out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Returns dx, dscale and dbias. Without statistics it measures them again, with an epsilon of 1e-5."""
        return self._results("batchnorm_backward", (dy, x, scale, mean, inv_variance), None, out, name, 3)

    def layernorm(
        self, x: GraphTensor, scale: GraphTensor, bias: GraphTensor, epsilon: GraphTensor | float = 1e-5, *,
        forward_phase: str = "INFERENCE", normalized_dim_count: int = 0, out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Over the last axes, by default the scale's. Returns y, and in "TRAINING" also mean and inv_variance."""
        count = self._layer_axes(x, scale, normalized_dim_count)
        attributes = axis_norms.LayernormAttributes(count, phase := _arguments.phase(forward_phase))
        inputs = (x, scale, bias, self._scalar("epsilon", epsilon))
        return self._results("layernorm", inputs, attributes, out, name, 3 if phase == "TRAINING" else 1)

    def layernorm_backward(
        self, dy: GraphTensor, x: GraphTensor, scale: GraphTensor, mean: GraphTensor | None = None,
        inv_variance: GraphTensor | None = None, epsilon: GraphTensor | float = 1e-5, *,
        normalized_dim_count: int = 0, out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Returns dx, dscale and dbias. Without statistics it measures them again, with `epsilon`."""
        attributes = axis_norms.LayernormBackwardAttributes(self._layer_axes(x, scale, normalized_dim_count))
        inputs = (dy, x, scale, mean, inv_variance, self._scalar("epsilon", epsilon))
        return self._results("layernorm_backward", inputs, attributes, out, name, 3)

    def _layer_axes(self, x: GraphTensor, scale: GraphTensor, given: int) -> int:
        count = checks.integer("normalized_dim_count", given, 0)
        return axis_norms.layer_axes(self._dims("x", x), self._dims("scale", scale), count)

    def rmsnorm(
        self, x: GraphTensor, scale: GraphTensor, bias: GraphTensor | None = None,
        epsilon: GraphTensor | float = 1e-5, *, forward_phase: str = "INFERENCE", out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Over the last axes on which the scale's dims are x's. Returns y, and in "TRAINING" also inv_rms."""
        attributes = axis_norms.RMSNormAttributes(phase := _arguments.phase(forward_phase))
        inputs = (x, scale, self._scalar("epsilon", epsilon), bias)
        return self._results("rmsnorm", inputs, attributes, out, name, 2 if phase == "TRAINING" else 1)

    def rmsnorm_backward(
        self, dy: GraphTensor, x: GraphTensor, scale: GraphTensor, inv_rms: GraphTensor, *,
        compute_dbias: bool = False, out: Out = None, name: str = "",
    ) -> Results:  # fmt: skip
        """Returns dx, dscale, and dbias if it is asked for."""
        count = 2 + checks.flag("compute_dbias", compute_dbias)
        return self._results("rmsnorm_backward", (dy, x, scale, inv_rms), None, out, name, count)

    def resample(
        self, x: GraphTensor, window: Any, *, generate_index: bool = False, out: Out = None, name: str = "",
        **options: Any,
    ) -> Results:  # fmt: skip
        """Pooling. Returns y, and the index of each maximum if it is asked for.

        The options are `stride=window`, `padding=0`, `pre_padding`, `post_padding`, `resample_mode="maxpool"` and
        `padding_mode="neg_inf_pad"`.
        """
        fields = _arguments.pooling(len(self._dims("x", x)), window, options)
        attributes = ResampleFwdAttributes(**fields, generate_index=checks.flag("generate_index", generate_index))
        return self._results("resample", (x,), attributes, out, name, 1 + attributes.generate_index)

    def resample_fwd(
        self, x: GraphTensor, window: Any, *, out: GraphTensor | None = None, name: str = "", **options: Any
    ) -> GraphTensor:
        """The y of `resample`."""
        attributes = ResampleFwdAttributes(**_arguments.pooling(len(self._dims("x", x)), window, options))
        return self._node("resample", (x,), attributes, out, name)

    def resample_bwd(
        self, dy: GraphTensor, window: Any, *, index: GraphTensor | None = None, out: GraphTensor | None = None,
        name: str = "", **options: Any,
    ) -> GraphTensor:  # fmt: skip
        """The gradient of `resample`, for which "maxpool" needs its `index`. Without `out`, dx is the smallest."""
        attributes = ResampleBwdAttributes(**_arguments.pooling(len(self._dims("dy", dy)), window, options))
        return self._node("resample_bwd", (dy, index), attributes, out, name)

    def reduction(
        self, x: GraphTensor, *, mode: str, axis: Any = None, out: GraphTensor | None = None, name: str = ""
    ) -> GraphTensor:
        """Along `axis`, an int or several, or else along the axes on which `out` has length 1."""
        if (axis is None) == (out is None):
            raise TypeError("a reduction takes either axis or out")
        dims = self._dims("x", x)
        axes = () if out else checks.axes("axis", axis, Tensor.dense("float32", dims))
        reduced = tuple(1 if each in axes else n for each, n in enumerate(dims))
        return self._node("reduction", (x,), ReductionAttributes(_arguments.text("mode", mode)), out, name, reduced)

    def matmul(self, a: GraphTensor, b: GraphTensor, *, out: GraphTensor | None = None, name: str = "") -> GraphTensor:
        """`a @ b`, for tensors of one rank whose batch dims divide one another."""
        return self._node("matmul", (a, b), None, out, name)

    def softmax(
        self, p: GraphTensor, *, generate_stats: bool = False, stats_use_log2: bool = False, out: Out = None,
        name: str = "",
    ) -> Results:  # fmt: skip
        """Along the last axis. Returns s, and the log-sum-exp of each row if it is asked for."""
        attributes = SoftmaxAttributes(checks.flag("stats_use_log2", stats_use_log2))
        return self._results("softmax", (p,), attributes, out, name, 1 + checks.flag("generate_stats", generate_stats))
