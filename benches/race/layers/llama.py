"""All of Llama-3 8B from one attention to the next: four products, with their norms, SwiGLU and RoPE."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import contenders, operands
from ..contenders import Contender, our_kernel, vllm_ops
from ..operands import Activations, Format, Operand
from .model import Forward, Launcher, Model, OurForward, Product, Tensors, empty, normal, unit_gain

WIDTH, HIDDEN, HEAD, KV_WIDTH = 4096, 14336, 128, 1024
POSITIONS, THETA, EPSILON = 8192, 500000.0, 1e-5
QKV_WIDTH = WIDTH + 2 * KV_WIDTH
# N and K. The gate is the first half of its rows.
SIZES = {"output": (WIDTH, WIDTH), "gate_up": (2 * HIDDEN, WIDTH), "down": (WIDTH, HIDDEN), "qkv": (QKV_WIDTH, WIDTH)}

ADD_NORM = """epilogue:
|acc, residual: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| {
    let x = acc + residual;
    *h = x;
    *squares = x * x;
    x * gamma
}"""
SWIGLU = f"""epilogue: |[gate, up], squares: per_row<f32>| {{
    let r = rsqrt(squares / {WIDTH}.0 + {EPSILON});
    silu(r * gate) * (r * up)
}}"""
ROPE = f"""pair_distance: {HEAD // 2},
epilogue: |[x, y], squares: per_row<f32>, position: per_row<i32>, freq: per_col<f32>| {{
    let r = rsqrt(squares / {WIDTH}.0 + {EPSILON});
    let angle = position * freq;
    [r * (x * cos(angle) - y * sin(angle)), r * (x * sin(angle) + y * cos(angle))]
}}"""


class Llama(Model):
    """In bf16. The other formats override what they do differently."""

    stored: Format = staticmethod(operands.bf16)
    types = normed_types = "precision: bf16"
    """The start of a declaration whose output is bf16, and of one whose output is the next product's input."""
    linears: dict[str, Contender] = {"vLLM": contenders.pytorch_bf16}
    """What multiplies between vLLM's other kernels, for each rival."""
    tolerance = 0.06

    def __init__(self) -> None:
        self.w = {name: unit_gain(self.stored, n, k) for name, (n, k) in SIZES.items()}
        self.weight_bytes = sum(w.values.nbytes for w in self.w.values())
        self.gammas = 1 + normal(2, WIDTH) / 4
        self.freq = THETA ** -(torch.arange(HEAD // 2) / (HEAD // 2))

    def inputs(self, tokens: int) -> Tensors:
        position = torch.randint(POSITIONS, (tokens,))
        activations = {"attention": normal(tokens, WIDTH), "residual": normal(tokens, WIDTH)}
        return activations | {"position": position.int(), "long_position": position}

    def exact(self, inputs: Tensors) -> Tensors:
        def norm(x: Tensor, gamma: Tensor) -> Tensor:
            return x * (x.square().mean(1, keepdim=True) + EPSILON).rsqrt() * gamma

        w = {name: it.exact.t() for name, it in self.w.items()}
        h = inputs["residual"] + inputs["attention"].double() @ w["output"]
        gate, up = (norm(h, self.gammas[0]) @ w["gate_up"]).chunk(2, 1)
        h = h + (gate * gate.sigmoid() * up) @ w["down"]
        qk, v = (norm(h, self.gammas[1]) @ w["qkv"]).split(WIDTH + KV_WIDTH, 1)
        angle = inputs["position"][:, None, None] * self.freq.double()
        x, y = qk.unflatten(1, (-1, HEAD)).chunk(2, 2)
        turned = torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], 2)
        return {"residual": h, "qkv": torch.cat([turned.flatten(1), v], 1)}

    def ours(self) -> OurForward:
        w = {name: self.our_weights(paired(it) if name == "gate_up" else it.copy()) for name, it in self.w.items()}
        freq = torch.cat([self.freq.repeat((WIDTH + KV_WIDTH) // HEAD), torch.zeros(KV_WIDTH // 2)])

        def forward(inputs: Tensors, launch: Launcher) -> Tensors:
            def feed(name: str, epilogue: str, x: Tensors, columns: int, **others: Tensor) -> Tensors:
                """Launches a product, and gives its output as the arguments of the next."""
                y = self.new_input(tokens, columns)
                others |= {{"a": "out", "scale_a": "scale_out"}[key]: it for key, it in y.items()}
                launch(Product(name, f"{self.normed_types}, {epilogue}", self.types, x | w[name], others))
                return y

            tokens, gamma = len(inputs["attention"]), self.gammas
            middle, h, qkv = empty(tokens, WIDTH), empty(tokens, WIDTH), empty(tokens, QKV_WIDTH)
            squares = empty(tokens, dtype=torch.float32)
            x = self.our_input(inputs["attention"])
            x = feed(
                "output", ADD_NORM, x, WIDTH, residual=inputs["residual"], gamma=gamma[0], h=middle, squares=squares
            )
            x = feed("gate_up", SWIGLU, x, HIDDEN, squares=squares)
            x = feed("down", ADD_NORM, x, WIDTH, residual=middle, gamma=gamma[1], h=h, squares=squares)
            others = {"squares": squares, "position": inputs["position"], "freq": freq, "out": qkv}
            launch(Product("qkv", f"{self.types}, {ROPE}", self.types, x | w["qkv"], others))
            return {"residual": h, "qkv": qkv}

        return forward

    def our_weights(self, w: Operand) -> dict[str, Any]:
        return {"b": w.values.t()}

    def our_input(self, x: Tensor) -> Tensors:
        return {"a": x}

    def new_input(self, tokens: int, columns: int) -> Tensors:
        return {"a": empty(tokens, columns)}

    def rivals(self) -> dict[str, Callable[[], Forward]]:
        return {name: partial(self.vllm, linear) for name, linear in self.linears.items()}

    def vllm(self, prepare: Contender) -> Forward:
        ops, linear = vllm_ops(), {name: prepare(w.copy()) for name, w in self.w.items()}
        angles = torch.arange(POSITIONS)[:, None] * self.freq
        rotations = torch.cat([angles.cos(), angles.sin()], 1).bfloat16()

        def forward(inputs: Tensors) -> Tensors:
            residual = inputs["residual"]
            x = linear["output"](self.vllm_input(inputs["attention"]))
            x = linear["gate_up"](self.vllm_add_norm(x, residual, self.gammas[0]))
            ops.silu_and_mul(hidden := empty(len(x), HIDDEN), x)
            x = linear["down"](self.vllm_input(hidden))
            qkv = linear["qkv"](self.vllm_add_norm(x, residual, self.gammas[1]))
            q, k, _ = qkv.split([WIDTH, KV_WIDTH, KV_WIDTH], 1)
            ops.rotary_embedding(inputs["long_position"], q, k, HEAD, rotations, True)
            return {"residual": residual, "qkv": qkv}

        return forward

    def vllm_input(self, x: Tensor) -> Activations:
        return activations(x, empty(0))

    def vllm_add_norm(self, x: Tensor, residual: Tensor, gamma: Tensor) -> Activations:
        vllm_ops().fused_add_rms_norm(x, residual, gamma, EPSILON)
        return self.vllm_input(x)


class Fp8(Llama):
    """The weights have a scale for each row. vLLM's activations have too, and ours have one for each 128 of K."""

    stored = staticmethod(operands.fp8_rows)
    types = "precision: e4m3, scaling: block_1x128 * row"
    normed_types = "precision: e4m3 -> e4m3, scaling: block_1x128 * row -> block_1x128"
    linears = {"vLLM": contenders.vllm_rows}
    tolerance = 0.5

    def our_weights(self, w: Operand) -> dict[str, Any]:
        return {"b": w.values.t(), "scale_b": w.scales}

    def our_input(self, x: Tensor) -> Tensors:
        elements, scales, _ = importlib.import_module("gemm_kernel").quantise(x, "block_1x128")
        return {"a": elements, "scale_a": scales}

    def new_input(self, tokens: int, columns: int) -> Tensors:
        scales = empty(columns // 128, tokens, dtype=torch.float32).t()
        return {"a": empty(tokens, columns, dtype=torch.float8_e4m3fn), "scale_a": scales}

    def vllm_input(self, x: Tensor) -> Activations:
        y = new_rowwise(x)
        vllm_ops().dynamic_per_token_scaled_fp8_quant(y.values, x, y.scales, None)
        return y

    def vllm_add_norm(self, x: Tensor, residual: Tensor, gamma: Tensor) -> Activations:
        y = new_rowwise(x)
        vllm_ops().rms_norm_dynamic_per_token_quant(y.values, x, gamma, y.scales, EPSILON, None, residual)
        return y


class FourBits(Llama):
    stored = staticmethod(operands.u4_groups)
    types = normed_types = "precision: bf16 * u4, scaling: none * group_128<bf16>"
    linears = {"vLLM Marlin": contenders.marlin_u4, "vLLM Machete": contenders.machete_u4}

    def our_weights(self, w: Operand) -> dict[str, Any]:
        return {"b": our_kernel(self.types).pack(w.values, scale_b=w.scales, zero_b=w.zeros)}


def paired(w: Operand) -> Operand:
    """A copy in which the rows of the two halves alternate."""

    def alternate(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1) if rows.numel() else rows

    return replace(w, values=alternate(w.values), scales=alternate(w.scales), zeros=alternate(w.zeros))


def new_rowwise(x: Tensor) -> Activations:
    return activations(empty(*x.shape, dtype=torch.float8_e4m3fn), empty(len(x), 1, dtype=torch.float32))


def activations(values: Tensor, scales: Tensor) -> Activations:
    """The products of these rivals read nothing else."""
    return Activations(values, scales, empty(0), empty(0), Operand(values, scales, empty(0), empty(0)))
