"""PyTorch's tensors on the device under test: a GPU, or with `GEMM_DEVICE=sim` the CPU."""

from __future__ import annotations

import os
from typing import Any

import reference
import torch

DEVICE = "cpu" if os.environ.get("GEMM_DEVICE") == "sim" else "cuda"


def tensor(values: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.as_tensor(values).to(dtype).to(DEVICE)


def stored(arrays: dict[str, Any]) -> dict[str, torch.Tensor]:
    """NumPy's arrays, with the same types."""
    return {name: tensor(reference.doubles(it), getattr(torch, it.dtype.name)) for name, it in arrays.items()}


def integers(seed: int, shape: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return tensor(reference.integers(seed, shape), dtype)


def normal(seed: int, shape: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return tensor(reference.normal(seed, shape, float), dtype)


def late(x: torch.Tensor) -> torch.Tensor:
    """A copy that the current stream makes only after a while, so that a launch on any other reads NaN."""
    copy = torch.full_like(x, torch.nan)
    torch.cuda._sleep(20_000_000)
    return copy.copy_(x)
