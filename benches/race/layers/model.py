"""What a layer gives to its race."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..contenders import our_kernel
from ..operands import Format, Operand

Tensors = dict[str, Tensor]
Forward = Callable[[Tensors], Tensors]
"""From a layer's inputs to its outputs, on the current stream. It may change its inputs in place, as engines do."""


@dataclass(frozen=True)
class Product:
    """One of our launches."""

    name: str
    fused: str
    """Its declaration."""
    plain: str
    """That of the same product with no epilogue."""
    operands: dict[str, Any]
    """`a`, `b`, and whatever else both declarations take."""
    others: Tensors
    """The epilogue's inputs and outputs."""

    def launch(self) -> None:
        our_kernel(self.fused)(**self.operands, **self.others)

    def launch_plain(self) -> None:
        our_kernel(self.plain)(**self.operands)


Launcher = Callable[[Product], None]
OurForward = Callable[[Tensors, Launcher], Tensors]
"""A `Forward` that hands each product to a `Launcher`, so that the products can also be timed alone."""


class Model(ABC):
    """One layer's weights. Each call of `ours`, or of a rival, prepares a new copy of them."""

    weight_bytes: int
    tolerance: float
    """The error that an output's element may have, over the root mean square of its row."""

    @abstractmethod
    def ours(self) -> OurForward: ...

    @abstractmethod
    def rivals(self) -> dict[str, Callable[[], Forward]]: ...

    @abstractmethod
    def inputs(self, tokens: int) -> Tensors: ...

    @abstractmethod
    def exact(self, inputs: Tensors) -> Tensors:
        """The outputs in f64, each with a row for a token."""

    def variations(self, inputs: Tensors) -> list[Tensors]:
        """The inputs that the timed launches take in turn."""
        return [inputs]

    def comparable(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """What to compare with `exact`, where that is not the outputs themselves."""
        return outputs


def unit_gain(make: Format, n: int, k: int) -> Operand:
    """Random weights whose outputs are about as large as their inputs, as a trained layer's are."""
    w = make(n, k)
    exponent = round(math.log2(float(w.exact[0].norm())))
    factor = 2.0**-exponent
    if not w.scales.numel():
        scaled = {"values": w.values * factor}
    else:
        scaled = {"scales": w.scales * factor if w.scales.is_floating_point() else w.scales - exponent}
    return replace(w, exact=w.exact.mul_(factor), **scaled)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def empty(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.empty(shape, dtype=dtype)
