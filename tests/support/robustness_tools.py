"""One small call of each operator, for tests about the circumstances of a call."""

import numpy as np

import pyhipdnn
from pyhipdnn._accuracy.base import Allowance
from pyhipdnn._accuracy.bounds import expect
from pyhipdnn._accuracy.comparison import compare

_X, _EACH = "f32:2x8x12x20", "f32:8"
CALLS = {
    "activation": (f"activation x={_X} activation=relu", None),
    "batchnorm": (f"batchnorm x={_X} mean={_EACH} inv_std={_EACH} activation=relu", None),
    "lrn": (f"lrn x={_X} size=5 alpha=2", None),
    "lrn_backward": (f"lrn_backward dy={_X} x={_X} size=5 alpha=2", None),
    "conv": (f"conv x={_X} w=f32:6x8x3x2 bias=f32:6 activation=relu padding=0:1,1:0 deterministic=true", None),
    "conv_numba": (f"conv x={_X} w=f32:6x8x3x2", "numba"),
}


def assert_right(problem, inputs, got):
    """`inputs` and `got` are on the host."""
    arrays = {name: a.astype(np.float64) for name, a in zip(problem.INPUTS, inputs, strict=True) if a is not None}
    [(expected, bound)] = expect(problem, arrays, Allowance())
    worst = compare(got.astype(np.float64), expected, bound, problem.out.dtype)
    assert worst.share <= 1, f"{problem}: {worst}"


class Call:
    def __init__(self, name, device, seed=0):
        text, self.engine = CALLS[name]
        self.problem, self.device = pyhipdnn.Problem.parse(text), device
        self.function = getattr(pyhipdnn, self.problem.function)
        rng = np.random.default_rng(seed)
        self.host = [tensor and rng.standard_normal(tensor.shape, np.float32) for tensor in self.problem.inputs]
        self.arrays = [None if array is None else device.upload(array) for array in self.host]
        self.out = device.upload(np.zeros(self.problem.out.shape, np.float32))

    def __call__(self, **keywords):
        return self.problem.apply(self.function, self.arrays, engine=self.engine, **keywords)

    def plan(self):
        def planned(*arrays, **keywords):
            return pyhipdnn.plan(self.function, *arrays, **keywords)

        return self.problem.apply(planned, self.arrays, engine=self.engine, out=self.out)

    def check(self, result):
        assert_right(self.problem, self.host, self.device.download(result))
