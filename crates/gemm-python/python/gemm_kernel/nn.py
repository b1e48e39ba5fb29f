"""Linear layers for PyTorch's models."""

from __future__ import annotations

from typing import TypeVar

import torch

from ._framework import Tensor
from ._products import linear

__all__ = ["Linear", "replace_linear"]

_Model = TypeVar("_Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear` on our kernels, with the same parameters and state."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def replace_linear(model: _Model) -> _Model:
    """Turns each `torch.nn.Linear` of a model into ours, in place, and returns the model.

    The layers keep their parameters and hooks, so tied weights and optimisers still work. Subclasses are left as they
    are, since they may compute something else.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model
