"""Geometries and views that both kinds of pooling are tried on."""

import numpy as np
from hypothesis import strategies as st
from operator_checks import random
from operator_strategies import arrays

WINDOWS = [
    ((2, 3, 11), {"window": 3, "stride": 2, "padding": 1}),
    ((2, 3, 9, 12), {"window": 2}),
    ((2, 3, 9, 12), {"window": (3, 4), "stride": (2, 3), "padding": (1, 2), "ceil_mode": True}),
    ((1, 2, 7, 7), {"window": 2, "padding": 1, "ceil_mode": True}),
    ((1, 2, 5, 8, 7), {"window": (2, 3, 3), "stride": (1, 2, 3), "padding": (1, 0, 1), "ceil_mode": True}),
]
"""Shapes and keywords that PyTorch has too."""
SIZES = [((2, 3, 11), 4), ((2, 3, 9, 12), 1), ((2, 3, 9, 12), (13, None)), ((1, 2, 5, 8, 7), (2, 3, 4))]


def row(values):
    return np.array(values, np.float32).reshape(1, 1, -1)


def by_torch(name, x, *arguments, **keywords):
    """PyTorch's results, a random gradient for the first, and x's gradient."""
    import torch

    tensor = torch.tensor(x, requires_grad=True)
    keywords = {"kernel_size" if key == "window" else key: value for key, value in keywords.items()}
    found = getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")(tensor, *arguments, **keywords)
    results = found if isinstance(found, tuple) else (found,)
    dy = random(tuple(results[0].shape), "float64", seed=1)
    results[0].backward(torch.tensor(dy))
    return [result.detach().numpy() for result in results], dy, tensor.grad.numpy()


@st.composite
def images_and_windows(draw):
    """Any view. Dilation and the spatial ranks share the looping kernels, so few kernels are compiled."""
    rank = draw(st.integers(1, 3))
    per_axis = st.lists(st.integers(1, 4), min_size=rank, max_size=rank)
    window, stride, dilation = draw(per_axis), draw(per_axis), draw(per_axis)
    padding = [(draw(st.integers(0, taps - 1)), draw(st.integers(0, taps - 1))) for taps in window]
    extents = [gap * taps + draw(st.integers(0, 9 // rank)) for gap, taps in zip(dilation, window, strict=True)]
    x = draw(arrays((draw(st.integers(1, 3)), draw(st.sampled_from([1, 3, 8])), *extents), "float32"))
    keywords = {"window": window, "stride": stride, "dilation": dilation, "padding": padding}
    return x, keywords | {"ceil_mode": draw(st.booleans())}
