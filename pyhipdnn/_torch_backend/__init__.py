"""`torch.compile(model, backend="pyhipdnn")`.

Dynamo traces the model. Its layers are then replaced by ours, and the graph runs under PyTorch's ordinary autograd.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyhipdnn._core.settings import log
from pyhipdnn._torch_backend.rewriting import rewrite


def backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    taken, left = Counter[str](), Counter[str]()
    for each in list(module.modules()):
        if isinstance(each, torch.fx.GraphModule):  # a checkpointed part has a graph of its own
            rewrite(each, taken, left)
    log.info("torch.compile: pyhipdnn takes %s, and leaves %s to PyTorch", _listed(taken), _listed(left))
    return module.forward


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
