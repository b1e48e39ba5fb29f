"""Layers of one product in bf16, against PyTorch: a language model's head, and a vision transformer's MLP."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .. import operands
from .model import Forward, Launcher, Model, OurForward, Product, Tensors, empty, normal, unit_gain

PLAIN = "precision: bf16"


class Single(Model):
    size: tuple[int, int]
    """N and K."""
    epilogue: str
    """It reads each input but `x`, and gives the one output."""
    output = "out"

    def __init__(self) -> None:
        self.w = unit_gain(operands.bf16, *self.size)
        self.weight_bytes = self.w.values.nbytes

    @abstractmethod
    def pytorch(self, w: Tensor, inputs: Tensors) -> Tensor:
        """In the type of its arguments."""

    def new_output(self, tokens: int) -> Tensor:
        return empty(tokens, self.size[0])

    def inputs(self, tokens: int) -> Tensors:
        return {"x": normal(tokens, self.size[1])}

    def ours(self) -> OurForward:
        b, fused = self.w.values.clone().t(), f"{PLAIN}, epilogue: {self.epilogue}"

        def forward(inputs: Tensors, launch: Launcher) -> Tensors:
            others = inputs | {self.output: self.new_output(len(inputs["x"]))}
            launch(Product("product", fused, PLAIN, {"a": others.pop("x"), "b": b}, others))
            return {"y": others[self.output]}

        return forward

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        return {"PyTorch": partial(self.rival, self.pytorch)}

    def rival(self, layer: Callable[[Tensor, Tensors], Tensor]) -> Forward:
        w = self.w.values.clone()
        return lambda inputs: {"y": layer(w, inputs)}

    def exact(self, inputs: Tensors) -> Tensors:
        return {"y": self.pytorch(self.w.exact, {name: it.double() for name, it in inputs.items()})}


class Argmax(Single):
    size = (128256, 4096)
    epilogue, output = "|acc, token: &mut row_argmax| { *token = acc; }", "token"
    # Logits that PyTorch rounds to the same bf16 tie.
    tolerance = 2.0**-7

    def new_output(self, tokens: int) -> Tensor:
        return empty(tokens, dtype=torch.int32)

    def pytorch(self, w: Tensor, inputs: Tensors) -> Tensor:
        return functional.linear(inputs["x"], w).argmax(1)

    def exact(self, inputs: Tensors) -> Tensors:
        return self.comparable(inputs, super().exact(inputs))

    def comparable(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The exact logit of each token, or NaN if there is no such token."""
        tokens = outputs["y"].long()
        known = tokens.clamp(0, self.size[0] - 1)
        return {"y": (self.w.exact[known] * inputs["x"]).sum(1).where(tokens == known, torch.nan)}


class LogSumExp(Single):
    size = Argmax.size
    epilogue, output = "|acc, total: &mut row_logsumexp| { *total = acc; }", "total"
    tolerance = 1e-4

    def new_output(self, tokens: int) -> Tensor:
        return empty(tokens, dtype=torch.float32)

    def pytorch(self, w: Tensor, inputs: Tensors) -> Tensor:
        return functional.linear(inputs["x"], w).logsumexp(1)


class Gelu(Single):
    size = (3072, 768)
    epilogue = "|acc, bias: per_col<bf16>| gelu_tanh(acc + bias)"
    tolerance = 0.02

    def inputs(self, tokens: int) -> Tensors:
        return super().inputs(tokens) | {"bias": normal(self.size[0])}

    def pytorch(self, w: Tensor, inputs: Tensors) -> Tensor:
        return functional.gelu(functional.linear(inputs["x"], w, inputs["bias"]), approximate="tanh")

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        def fused(w: Tensor, inputs: Tensors) -> Tensor:
            return torch._addmm_activation(inputs["bias"], inputs["x"], w.t(), use_gelu=True)

        return super().rivals() | {"PyTorch fused": partial(self.rival, fused)}


class Residual(Single):
    size = Gelu.size
    epilogue = "|acc, residual: matrix<bf16>| acc + residual"
    tolerance = 0.02

    def inputs(self, tokens: int) -> Tensors:
        return super().inputs(tokens) | {"residual": normal(tokens, self.size[0])}

    def pytorch(self, w: Tensor, inputs: Tensors) -> Tensor:
        return torch.addmm(inputs["residual"], inputs["x"], w.t())

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        def in_place(w: Tensor, inputs: Tensors) -> Tensor:
            return inputs["residual"].addmm_(inputs["x"], w.t())

        return super().rivals() | {"PyTorch in place": partial(self.rival, in_place)}
