"""Linear layers and mixtures of experts for PyTorch's models."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from ._checkpoint import ExpertLayers
from ._experts import Experts
from ._framework import DType, Tensor, check_type
from ._kernel import Kernel
from ._products import linear

__all__ = ["Linear", "MixtureOfExperts", "replace_linear"]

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


class MixtureOfExperts(torch.nn.Module):  # type: ignore[misc]
    """A layer of experts for inference, with its weights and with the `router` that makes its choices from `x`.

    The weights are as a call of `experts` takes them. Those that are tensors move with the module, and none is part of
    its `state_dict`.
    """

    def __init__(self, experts: Experts, weights: Mapping[str, Any], router: Callable[[Tensor], Any]) -> None:
        super().__init__()
        check_type("experts", experts, Experts)
        check_type("weights", weights, Mapping)
        self.experts, self.weights, self.router = experts, _Weights(weights), router

    @classmethod
    def from_layers(cls, layers: ExpertLayers, dtype: DType, device: Any) -> MixtureOfExperts:
        """A checkpoint's layer with its own router, for activations of this type."""
        check_type("layers", layers, ExpertLayers)
        check_type("dtype", dtype, torch.dtype)
        experts, device = layers.experts(dtype), torch.device(device)
        return cls(experts, layers.load(experts, device), _StoredRouter(layers, dtype, device))

    def forward(self, x: Tensor, **named: Any) -> Tensor:
        return self.experts(x, self.router(x), self.weights.arguments(), **named)

    def extra_repr(self) -> str:
        return repr(self.experts)


class _Weights(torch.nn.Module):  # type: ignore[misc]
    """A dictionary of tensors, of packed weights and of such dictionaries."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self._names = tuple(weights)
        for name, it in weights.items():
            if isinstance(it, torch.Tensor):
                self.register_buffer(name, it.detach(), persistent=False)
            else:
                setattr(self, name, _Weights(it) if isinstance(it, Mapping) else it)

    def arguments(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._names}
        return {name: it.arguments() if isinstance(it, _Weights) else it for name, it in values.items()}


class _StoredRouter(torch.nn.Module):  # type: ignore[misc]
    """It multiplies in the type of its weights, unless they are quantised. GGUF keeps them in float32."""

    def __init__(self, layers: ExpertLayers, dtype: DType, device: Any) -> None:
        super().__init__()
        layer = layers.router()
        stored = layer.tensors("cpu")["b"].dtype
        self.input_dtype = stored if stored.is_floating_point and stored.itemsize > 1 else dtype
        self.kernel = Kernel(layer.spec(self.input_dtype))
        self.weights = _Weights(layer.load(self.kernel, device))

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel(x.to(self.input_dtype), **self.weights.arguments())
