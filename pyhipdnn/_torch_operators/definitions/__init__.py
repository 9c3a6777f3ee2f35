"""Our functions in PyTorch's own operators, for transforms, export, second derivatives and the shapes of results.

A layer's definition takes its Problem, the options as the caller gave them, and its inputs by name. Lengths may be
symbols while PyTorch traces. The Problem then has the traced example's, so a definition that uses those calls `pinned`.
"""

import torch
from torch.autograd import forward_ad


def needs_definition() -> bool:
    # Forward mode would take a custom operator's derivative to be 0.
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return is_transformed or torch.onnx.is_in_onnx_export()
