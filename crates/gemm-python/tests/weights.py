"""Integer and GGUF weights as `pack` takes them, with the values that they stand for. All are exact in bf16."""

from __future__ import annotations

from typing import Any

import numpy as np
from reference import BF16, Doubles, doubles, powers_of_two

U4 = "precision: bf16 * u4, scaling: none * group_128<bf16>"


def nibbles(codes: Any) -> Any:
    codes = codes.astype(np.uint8) & 15
    return codes[..., ::2] | codes[..., 1::2] << 4


def u4(seed: int, shape: tuple[int, ...], act_order: bool = False) -> tuple[dict[str, Any], Doubles]:
    """For `U4`. In act-order, each expert has an order of its own."""
    rng, (*experts, n, k) = np.random.default_rng(seed), shape
    grid = (*experts, n, -(-k // 128))
    codes, zeros, scales = rng.integers(0, 16, shape), rng.integers(0, 16, grid, np.uint8), powers_of_two(seed, grid)
    arguments = {"b": nibbles(codes), "scale_b": scales.astype(BF16), "zero_b": zeros}
    groups = np.broadcast_to(np.arange(k, dtype=np.int32) // 128, (*experts, k))
    if act_order:
        groups = arguments["g_idx"] = rng.permuted(groups, axis=-1)
    zero, scale = (np.take_along_axis(doubles(it), groups[..., None, :], -1) for it in (zeros, scales))
    return arguments, (codes - zero) * scale


def q8_0(seed: int, shape: tuple[int, ...]) -> tuple[Any, Doubles]:
    """Each block is an f16 scale and 32 signed bytes."""
    *rows, k = shape
    codes = np.random.default_rng(seed).integers(-128, 128, (*rows, k // 32, 32), np.int8)
    scales = powers_of_two(seed, (*rows, k // 32, 1)).astype(np.float16)
    blocks = np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], -1)
    return blocks.reshape(*rows, -1), (codes * doubles(scales)).reshape(shape)
