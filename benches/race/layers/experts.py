"""Mixtures of experts from the router's logits to the output, and the gradients of their weights."""

import importlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .. import operands
from ..operands import Format
from . import triton_experts
from .model import Forward, Launcher, Model, OurForward, Product, Tensors, empty, normal, unit_gain

ROUTINGS = 4
# Weights are made in this many parts, since making them takes many times their memory.
PARTS = 8


@dataclass(frozen=True)
class Projection:
    """As an `Operand`, with a leading dimension for the experts."""

    values: Tensor
    scales: Tensor
    bias: Tensor | None
    exact: Tensor
    """In f32, to save memory."""

    @classmethod
    def random(cls, make: Format, experts: int, n: int, k: int, has_bias: bool) -> "Projection":
        parts = (unit_gain(make, experts // PARTS * n, k) for _ in range(PARTS))
        columns = zip(*((it.values, it.scales, it.exact.float()) for it in parts))
        values, scales, exact = (
            torch.cat(it).unflatten(0, (experts, -1)) if it[0].numel() else it[0] for it in columns
        )
        return cls(values, scales, normal(experts, n) / 4 if has_bias else None, exact)

    def copy(self) -> "Projection":
        return replace(self, values=self.values.clone(), scales=self.scales.clone())

    def apply(self, expert: int, x: Tensor) -> Tensor:
        return x @ self.exact[expert].double().t() + (0 if self.bias is None else self.bias[expert])


class Mixture(Model):
    """By default, the softmax of the top k and SwiGLU, with every expert on this GPU."""

    experts: int
    top_k: int
    size: tuple[int, int]
    """The width, and the hidden layer's."""
    stored: Format
    declaration: str
    has_bias = False
    pair_distance = 1
    tolerance = 0.06

    def __init__(self, is_skewed: bool = False) -> None:
        (width, hidden), self.is_skewed = self.size, is_skewed
        sizes = {"gate_up": (2 * hidden, width), "down": (width, hidden)}
        self.w = {name: Projection.random(self.stored, self.experts, *it, self.has_bias) for name, it in sizes.items()}
        self.weight_bytes = sum(it.values.nbytes for it in self.w.values())

    def inputs(self, tokens: int) -> Tensors:
        return {"x": normal(tokens, self.size[0]), "logits": self.logits(tokens, self.experts)}

    def logits(self, tokens: int, experts: int) -> Tensor:
        """No two of a token's are equal, since libraries break ties in different ways."""
        keys = torch.rand(tokens, experts)
        if self.is_skewed:
            keys[:, : self.top_k // 2] += 1
        return (4 * keys.argsort().argsort() / experts - 2).bfloat16()

    def variations(self, inputs: Tensors) -> list[Tensors]:
        """The same work, on other experts."""
        groups = inputs["logits"].unflatten(1, (-1, self.experts))
        shifts = range(0, self.experts, self.experts // ROUTINGS)
        return [inputs | {"logits": groups.roll(shift, 2).flatten(1)} for shift in shifts]

    def choose(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's ids and weights."""
        best, ids = logits.double().topk(self.top_k)
        return ids, best.softmax(1)

    def activate(self, gate: Tensor, up: Tensor) -> Tensor:
        return gate * gate.sigmoid() * up

    def exact(self, inputs: Tensors) -> Tensors:
        x, (ids, weights) = inputs["x"].double(), self.choose(inputs["logits"])
        y = torch.zeros_like(x)
        for expert in range(self.experts):
            tokens, choices = (ids == expert).nonzero(as_tuple=True)
            pairs = self.w["gate_up"].apply(expert, x[tokens]).unflatten(1, (-1, 2, self.pair_distance))
            hidden = self.activate(*pairs.unbind(2)).flatten(1)
            y[tokens] += weights[tokens, choices, None] * self.w["down"].apply(expert, hidden)
        return {"y": y}

    def ours(self) -> OurForward:
        library = importlib.import_module("gemm_kernel")
        projections = dict.fromkeys(self.w, self.declaration)
        layer = library.Experts(**self.settings(library), pair_distances={"gate_up": self.pair_distance}, **projections)
        weights = {name: self.our_weights(layer.kernel(name), it) for name, it in self.w.items()} | self.corrections()
        return lambda inputs, launch: {"y": layer(inputs["x"], inputs["logits"], weights)}

    def settings(self, library: Any) -> dict[str, Any]:
        return {"routing": library.Routing(self.experts, self.top_k, renormalised=True)}

    def corrections(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def our_weights(self, kernel: Any, w: Projection) -> dict[str, Any]: ...


class GptOss(Mixture):
    experts, top_k, size = 32, 4, (2880, 2880)
    stored, has_bias = staticmethod(operands.mxfp4), True
    declaration = """precision: bf16 * e2m1, scaling: none * mx, layout: row * packed,
        epilogue: |acc, bias: per_col<bf16>| acc + bias"""
    alpha, limit = 1.702, 7.0

    def activate(self, gate: Tensor, up: Tensor) -> Tensor:
        gate = gate.clamp(max=self.limit)
        return gate * (self.alpha * gate).sigmoid() * (up.clamp(-self.limit, self.limit) + 1)

    def settings(self, library: Any) -> dict[str, Any]:
        return super().settings(library) | {"activation": library.ClampedSwiglu(self.alpha, self.limit)}

    def our_weights(self, kernel: Any, w: Projection) -> dict[str, Any]:
        return {"b": kernel.pack(w.values, scale_b=w.scales), "bias": w.bias}

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        def prepare() -> Forward:
            gate_up, down = (triton_experts.mxfp4(it.values, it.scales, it.bias) for it in self.w.values())
            return triton_experts.layer(gate_up, down, self.top_k, self.alpha, self.limit)

        return {triton_experts.NAME: prepare}


class Qwen3(Mixture):
    experts, top_k, size = 128, 8, (2048, 768)
    stored, declaration = staticmethod(operands.bf16), "precision: bf16"

    def our_weights(self, kernel: Any, w: Projection) -> dict[str, Any]:
        return {"b": w.copy().values.mT}

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        def prepare() -> Forward:
            # Its SwiGLU adds 1 to the up projection, which this bias takes away.
            bias = torch.tensor([0.0, -1.0]).repeat(self.experts, self.size[1])
            gate_up, down = (triton_experts.bf16(it.copy().values, b) for it, b in zip(self.w.values(), (bias, None)))
            return triton_experts.layer(gate_up, down, self.top_k, 1.0, torch.finfo(torch.bfloat16).max)

        return {triton_experts.NAME: prepare}


class DeepSeek(Mixture):
    """One of 8 ranks, which has the first of the 8 groups of experts."""

    experts, top_k, size = 32, 8, (7168, 2048)
    groups, kept, scale = 8, 4, 2.5
    stored, pair_distance = staticmethod(operands.fp8_128x128), 128
    declaration = "precision: e4m3 -> bf16, scaling: block_1x128_128x128"
    tolerance = 0.5

    def __init__(self) -> None:
        super().__init__()
        self.bias = torch.randn(self.groups * self.experts) / 1000

    def inputs(self, tokens: int) -> Tensors:
        """A token whose choice f32 might not resolve takes the logits of the clearest one."""
        logits = self.logits(tokens, len(self.bias))
        margins = self.rank(logits)[1]
        logits[margins < 1e-5] = logits[margins.argmax()].clone()
        return {"x": normal(tokens, self.size[0]), "logits": logits}

    def rank(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's ids, and the least by which a group or an expert was preferred to the next."""
        scores = (logits.double().sigmoid() + self.bias).unflatten(1, (self.groups, -1))
        of_groups, groups = scores.topk(2).values.sum(2).sort(descending=True)
        is_dropped = groups.argsort() >= self.kept
        best, ids = scores.masked_fill(is_dropped[..., None], -1).flatten(1).topk(self.top_k + 1)
        return ids[:, :-1], (best[:, -2] - best[:, -1]).minimum(of_groups[:, self.kept - 1] - of_groups[:, self.kept])

    def choose(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        ids = self.rank(logits)[0]
        scores = logits.double().sigmoid().gather(1, ids)
        return ids, self.scale * scores / scores.sum(1, keepdim=True)

    def settings(self, library: Any) -> dict[str, Any]:
        rule = {"scoring": "sigmoid", "corrected": True, "groups": (self.groups, self.kept), "group_score": "best_two"}
        weighing = {"renormalised": True, "scale": self.scale}
        return {"routing": library.Routing(len(self.bias), self.top_k, local=range(self.experts), **rule, **weighing)}

    def corrections(self) -> dict[str, Any]:
        return {"correction_bias": self.bias}

    def our_weights(self, kernel: Any, w: Projection) -> dict[str, Any]:
        own = w.copy()
        return {"b": own.values.mT, "scale_b": own.scales}

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        return {}


class WeightGradient(Model):
    """That of Qwen3's gate and up projections. Its tokens are the rows of all experts."""

    experts, size = Qwen3.experts, (2 * Qwen3.size[1], Qwen3.size[0])
    declaration = "precision: bf16, layout: col * row, batch: grouped_k"
    # It has no weights, and its output alone is many times the size of L2.
    weight_bytes = 2 * experts * size[0] * size[1]
    tolerance = 1e-3

    def inputs(self, tokens: int) -> Tensors:
        sizes = torch.randint(self.experts, (tokens,)).bincount(minlength=self.experts)
        # PyTorch may need each group to start at a multiple of 16 bytes.
        ends = (sizes.cumsum(0) // 8 * 8).int()
        return {"dy": normal(tokens, self.size[0]), "x": normal(tokens, self.size[1]), "ends": ends}

    def exact(self, inputs: Tensors) -> Tensors:
        ends = inputs["ends"].tolist()
        groups = map(slice, [0, *ends], ends)
        return {"dw": torch.cat([inputs["dy"][it].double().t() @ inputs["x"][it].double() for it in groups])}

    def ours(self) -> OurForward:
        def forward(inputs: Tensors, launch: Launcher) -> Tensors:
            arguments = {"a": inputs["dy"].t(), "b": inputs["x"], "group_ends": inputs["ends"]}
            out = empty(self.experts, *self.size)
            launch(Product("product", self.declaration, self.declaration, arguments, {"out": out}))
            return {"dw": out.flatten(0, 1)}

        return forward

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        def forward(inputs: Tensors) -> Tensors:
            return {"dw": torch._grouped_mm(inputs["dy"].t(), inputs["x"], inputs["ends"]).flatten(0, 1)}

        return {"PyTorch": lambda: forward}
