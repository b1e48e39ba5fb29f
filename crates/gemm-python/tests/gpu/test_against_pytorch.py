"""Our products beside PyTorch's on an H100, on the same bytes, element by element."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from cases import RECIPES, ROW, SQUARE, STRIP, grid
from gemm_kernel import Kernel, linear, matmul, quantise, scaled_mm
from reference import TF32_ROUNDING, TRUNCATION, Exact, doubles, spread
from tensors import integers, normal, tensor
from torch import bfloat16, float16, float32, float64

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
SMALL, LARGE, RAGGED = (16, 512, 1024), (2048, 1024, 1536), (272, 400, 640)
VARIANTS = [
    (E4M3, E4M3, bfloat16, "precise", LARGE),
    (E4M3, E4M3, float32, "precise", SMALL),
    (E4M3, E4M3, float16, "precise", RAGGED),
    (E5M2, E4M3, bfloat16, "precise", SMALL),
    (E4M3, E5M2, float32, "precise", LARGE),
    (E4M3, E4M3, float32, "fast", LARGE),
    (E4M3, E4M3, bfloat16, "fast", SMALL),
    (E4M3, E4M3, None, "precise", LARGE),
    (E5M2, E4M3, None, "precise", SMALL),
]
ADDMM = "epilogue: |acc, alpha: scalar, beta: scalar, out| scaled(alpha, acc) + scaled(beta, out)"

pytestmark = pytest.mark.parametrize("is_exact", [True, False], ids=["integers", "normal"])


@pytest.fixture(autouse=True)
def precise_pytorch() -> Iterator[None]:
    """By default PyTorch may add split sums in 16 bits, which the bound does not allow."""
    flags = torch.backends.cuda.matmul
    flags.allow_bf16_reduced_precision_reduction = flags.allow_fp16_reduced_precision_reduction = False
    yield
    flags.allow_bf16_reduced_precision_reduction = flags.allow_fp16_reduced_precision_reduction = True
    flags.allow_tf32 = False


def draw(is_exact: bool, dtype: torch.dtype, *shapes: Any) -> list[torch.Tensor]:
    return [(integers if is_exact else normal)(seed, shape, dtype) for seed, shape in enumerate(shapes)]


class Operand:
    def __init__(self, block: Any, rows: int, k: int, dtype: torch.dtype, is_exact: bool) -> None:
        self.block = block
        if is_exact:
            self.elements = integers(rows, (rows, k), dtype)
            self.scales = tensor(reference.powers_of_two(rows, grid(block, rows, k)) / 2, float32)
        else:
            scaling = f"block_{block[0]}x128" if block[1] else "row" if block == ROW else "tensor"
            self.elements, self.scales, _ = quantise(normal(rows, (rows, k)), scaling, dtype=dtype)
        if block == STRIP:
            self.scales = self.scales.T.contiguous().T
        self.values = doubles(self.elements) * spread(self.scales, block, rows, k)


def scaled_case(recipe: str, types: Any, shape: Any, is_exact: bool) -> tuple[Operand, Operand, tuple[Any, ...]]:
    m, n, k = shape
    a, b = (Operand(block, rows, k, dtype, is_exact) for block, rows, dtype in zip(RECIPES[recipe], (m, n), types))
    return a, b, (a.elements, b.elements.T, a.scales, b.scales.reshape(1, -1) if b.block == ROW else b.scales.T)


def pytorchs(a: Operand, b: Operand, args: Any, out_dtype: Any, use_fast_accum: bool) -> torch.Tensor:
    blocks = a.scales.shape[1]
    # cuBLASLt reads 128x128 scales at a pitch that is a multiple of 4, which only the newer call can state.
    if SQUARE in (a.block, b.block) and blocks % 4:
        square, strip = F.ScalingType.BlockWise128x128, F.ScalingType.BlockWise1x128
        scale_a, scale_b = (
            (F.pad(it.scales, (0, -blocks % 4)).T, square) if it.block == SQUARE else (it.scales, strip)
            for it in (a, b)
        )
        return F.scaled_mm(*args[:2], *scale_a, *scale_b, output_dtype=out_dtype, use_fast_accum=use_fast_accum)
    return torch._scaled_mm(*args, out_dtype=out_dtype, use_fast_accum=use_fast_accum)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("recipe", RECIPES)
def test_scaled_mm(recipe: str, variant: Any, is_exact: bool) -> None:
    *types, out_dtype, accumulate, shape = variant
    a, b, args = scaled_case(recipe, types, shape, is_exact)
    ours = scaled_mm(*args, out_dtype=out_dtype, use_fast_accum=accumulate == "fast")
    # PyTorch has an FP8 output only for `tensorwise`, and no fast accumulation with block scales.
    is_refused = (out_dtype is None and recipe != "tensorwise") or (accumulate == "fast" and "block" in recipe)
    theirs = None if is_refused else pytorchs(a, b, args, out_dtype, accumulate == "fast")
    Exact.product(a.values, b.values.T, TRUNCATION[accumulate]).check(ours, theirs, is_exact)


@pytest.mark.parametrize("dtype", [bfloat16, float16])
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_a_wide_output_takes_the_bias_and_not_scale_result(recipe: str, dtype: torch.dtype, is_exact: bool) -> None:
    a, b, args = scaled_case(recipe, (E4M3, E4M3), RAGGED, is_exact)
    [bias] = draw(is_exact, dtype, RAGGED[1])
    ours, theirs = (it(*args, bias, tensor(0.5, float32), dtype) for it in (scaled_mm, torch._scaled_mm))
    Exact.product(a.values, b.values.T, TRUNCATION["precise"]).plus(bias).check(ours, theirs, is_exact)


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_an_fp8_output_takes_scale_result(recipe: str, is_exact: bool) -> None:
    a, b, args = scaled_case(recipe, (E4M3, E4M3), RAGGED, is_exact)
    # PyTorch 2.11 documents this scale, and ignores it on an H100. So its f32 result is scaled here.
    theirs = (torch._scaled_mm(*args, out_dtype=float32) / 2).clamp(-448, 448).to(E4M3)
    ours = scaled_mm(*args, scale_result=tensor(0.5, float32))
    Exact.product(a.values, b.values.T, TRUNCATION["precise"]).times(0.5).check(ours, theirs, is_exact)


@pytest.mark.parametrize("name", ["bf16", "f16", "tf32", "f32", "f64"])
def test_wide_types(name: str, is_exact: bool) -> None:
    dtype = {"bf16": bfloat16, "f16": float16, "f64": float64}.get(name, float32)
    torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
    # A reference in f64 may be as far from the exact sum as an f64 kernel is.
    error = {"tf32": {"truncation": TF32_ROUNDING}, "f64": {"unit": 2.0**-52}}.get(name, {})
    # An odd K gives rows that are not aligned.
    (m, n, k), odd = RAGGED, 333
    x, w, bias, old, xs, ws = draw(is_exact, dtype, (m, k), (n, k), n, (m, n), (3, m, odd), (3, odd, n))
    product = Exact.product(x, w.T, **error)
    product.check(linear(x, w), F.linear(x, w), is_exact)
    product.plus(bias).check(linear(x, w, bias), F.linear(x, w, bias), is_exact)
    for a in (xs, xs[0]):
        Exact.product(a, ws, **error).check(matmul(a, ws), torch.matmul(a, ws), is_exact)
    ours = Kernel(f"precision: {name}, {ADDMM}")(x, w.T, old.clone(), alpha=0.5, beta=2)
    product.times(0.5).plus(2 * old).check(ours, torch.addmm(old, x, w.T, alpha=0.5, beta=2), is_exact)
    if dtype.itemsize > 2:
        to_bf16 = Kernel(f"precision: {name} -> bf16, epilogue: |acc, bias: per_col<{dtype}>| acc + bias")
        product.plus(bias).check(to_bf16(x, w.T, bias=bias), F.linear(x, w, bias).bfloat16(), is_exact)
    if dtype == float32 and not is_exact:
        assert torch.equal(matmul(x, w.T), Kernel(f"precision: {name}")(x, w.T))


def test_experts(is_exact: bool) -> None:
    (m, n, k), sizes = RAGGED, [37, 0, 130, 1, 104]
    x, w, bias = draw(is_exact, bfloat16, (m, k), (len(sizes), n, k), (len(sizes), n))
    ends = tensor(np.cumsum(sizes), torch.int32)
    products = [Exact.product(rows, weight.T) for rows, weight in zip(x.split(sizes), w)]
    ours = Kernel("precision: bf16, batch: grouped")(x, w.mT, group_ends=ends)
    Exact.join(products).check(ours, torch._grouped_mm(x, w.mT, offs=ends), is_exact)

    biased = Kernel("precision: bf16, batch: grouped, epilogue: |acc, bias: per_col<bf16>| acc + bias")
    theirs = torch.cat([F.linear(*expert) for expert in zip(x.split(sizes), w, bias)])
    expected = Exact.join([product.plus(term) for product, term in zip(products, bias)])
    expected.check(biased(x, w.mT, bias=bias, group_ends=ends), theirs, is_exact)
