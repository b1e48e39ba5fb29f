"""PyTorch's tensors on the device under test: a GPU, or with `GEMM_DEVICE=sim` the CPU."""

from __future__ import annotations

import os
from typing import Any

import reference
import torch

DEVICE = "cpu" if os.environ.get("GEMM_DEVICE") == "sim" else "cuda"


def tensor(values: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.as_tensor(values).to(dtype).to(DEVICE)


def integers(seed: int, shape: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return tensor(reference.integers(seed, shape), dtype)


def normal(seed: int, shape: Any, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return tensor(reference.normal(seed, shape, float), dtype)
