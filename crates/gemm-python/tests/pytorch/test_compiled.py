"""The operators under `torch.compile` and `torch.export`."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from gemm_kernel import Kernel, linear, matmul, quantise, scaled_mm
from gemm_kernel.nn import Linear
from reference import check_exact, doubles
from tensors import DEVICE, integers, normal, tensor

GATED = Kernel("precision: bf16 -> f32, epilogue: |[gate, up], alpha: scalar| alpha * gate * up")
ADDING = Kernel("precision: bf16 -> f32, epilogue: |acc, out| acc + out")
BLOCKS = Kernel("precision: e4m3, scaling: block_1x128_128x128")
GROUPED = Kernel("precision: bf16 * e2m1, scaling: none * mx, batch: grouped")
NORMING = Kernel("""
    precision: bf16 -> e4m3, scaling: none -> block_1x128,
    epilogue: |acc, h: &mut matrix<bf16>, squares: &mut row_sum| { *h = acc; *squares = acc * acc; acc },
""")
GREEDY = Kernel("""
    precision: e4m3, scaling: block_1x128 * none,
    epilogue: |acc, squares: per_row<f32>, token: &mut row_argmax| { *token = acc * rsqrt(squares); },
""")


def products(x: torch.Tensor, w: torch.Tensor) -> Any:
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return matmul(heads, heads.mT), matmul(x, w[0]), linear(x, w, w[:, 0]), matmul(w, x.mT)


def kernels(x: torch.Tensor, w: torch.Tensor) -> Any:
    total = torch.ones((*x.shape[:-1], len(w)), device=x.device)
    ADDING(x, w.T, total)
    return GATED(x, w.T, alpha=0.5), total, matmul(x, w.T, out=x.new_empty(total.shape))


def quantised(x: torch.Tensor, w: torch.Tensor) -> Any:
    a, b = quantise(x, "block_1x128"), quantise(w, "block_128x128", dtype=torch.float8_e4m3fn)
    rows, columns = quantise(x.flatten(0, 1), "row"), quantise(w, "row")
    return (
        BLOCKS(a.elements, b.elements.T, scale_a=a.scales, scale_b=b.scales),
        scaled_mm(rows.elements, columns.elements.T, rows.scales, columns.scales.T, out_dtype=torch.bfloat16),
    )


def experts(x: torch.Tensor, w: torch.Tensor) -> Any:
    b = quantise(w.unflatten(0, (2, -1)), "mxfp4")
    ends = torch.arange(1, 3, dtype=torch.int32, device=x.device) * 3
    return (GROUPED(x, b.elements.mT, scale_b=b.scales, group_ends=ends),)


def further_outputs(x: torch.Tensor, w: torch.Tensor) -> Any:
    elements, scales, h, squares = NORMING(x, w.repeat(9, 1).T)
    head = quantise(w[:, :144], "tensor").elements
    given = NORMING(x, w.T, squares=torch.empty_like(squares))
    return h, GREEDY(elements, head.T, scale_a=scales, squares=squares), given[1], given[3]


@pytest.mark.parametrize("function", [products, kernels, quantised, experts, further_outputs])
def test_one_graph_serves_every_length_and_gives_the_eager_bits(function: Any) -> None:
    compiled, w = torch.compile(function, fullgraph=True), normal(1, (16, 256))
    for tokens in (5, 9):
        x = normal(tokens, (2, tokens, 256))
        torch._dynamo.mark_dynamic(x, 1)
        with torch.compiler.set_stance("default" if tokens == 5 else "fail_on_recompile"):
            results = compiled(x, w)
        for got, expected in zip(results, function(x, w), strict=True):
            assert got.dtype == expected.dtype and torch.equal(got, expected)


def test_layers_that_differ_only_in_their_kernel() -> None:
    class Layer(torch.nn.Module):
        def __init__(self, epilogue: str) -> None:
            super().__init__()
            self.kernel = Kernel(f"precision: bf16 -> f32, epilogue: {epilogue}")

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.kernel(x, x.T)

    x = integers(1, (6, 16))
    product = doubles(x) @ doubles(x).T
    for epilogue, expected in [("|acc| -acc", -product), ("|[x, y]| x - y", product[:, ::2] - product[:, 1::2])]:
        check_exact(torch.compile(Layer(epilogue), fullgraph=True, dynamic=True, backend="aot_eager")(x), expected)


def test_a_scalar_may_change_between_calls() -> None:
    x, w = integers(1, (4, 16)), integers(2, (8, 16))
    product = doubles(x) @ doubles(w).T
    compiled = torch.compile(lambda alpha: GATED(x, w.T, alpha=alpha), fullgraph=True, backend="aot_eager")
    for alpha in (0.5, 2.0, 3.0):
        check_exact(compiled(alpha), alpha * product[:, ::2] * product[:, 1::2])


def test_gradients_under_autocast() -> None:
    x, w = (integers(seed, it, torch.float32).requires_grad_() for seed, it in enumerate([(2, 3, 16), (8, 16)]))
    with torch.autocast(DEVICE, torch.bfloat16):
        y = torch.compile(linear, fullgraph=True, backend="aot_eager")(x, w)
    assert y.dtype == torch.bfloat16
    grad = integers(3, y.shape)
    y.backward(grad)
    check_exact(x.grad, doubles(grad) @ doubles(w))
    check_exact(w.grad, doubles(grad).reshape(6, 8).T @ doubles(x).reshape(6, 16))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict: bool) -> None:
    layer, x = Linear(16, 8, device=DEVICE, dtype=torch.bfloat16), normal(1, (4, 16))
    program = torch.export.export(layer, (x,), strict=strict)
    assert "gemm_kernel.matmul" in str(program)
    assert torch.equal(program.module()(x), layer(x))


def test_the_operators_pass_pytorchs_own_checks() -> None:
    x, w, ops = integers(1, (4, 128)), integers(2, (8, 128)), torch.ops.gemm_kernel
    leaves = [it.clone().requires_grad_() for it in (x, w.T, w[:, 0])]
    torch.library.opcheck(ops.matmul, (*leaves, "other"))
    torch.library.opcheck(ops.launch, (GATED.spec, None, [x, w.T], [2.0]))
    torch.library.opcheck(ops.launch_into, (ADDING.spec, None, [x, w.T], [], [integers(3, (4, 8), torch.float32)]))
    # The other checks compare FP8 tensors with functions that PyTorch lacks for them.
    narrow, one = x.to(torch.float8_e4m3fn), tensor(1.0, torch.float32)
    for op, args in [
        (ops.scaled_mm, (narrow, narrow.T, one, one, None, None, torch.bfloat16, False)),
        (ops.quantise, (normal(4, (2, 3, 256)), "block_1x128", None, None, "strided", None)),
    ]:
        torch.library.opcheck(op, args, test_utils="test_faketensor")
