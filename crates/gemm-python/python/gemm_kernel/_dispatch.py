"""Which framework serves a call."""

from __future__ import annotations

import importlib.util
from typing import Any

from ._framework import DLPACK_CUDA, DType, Framework
from ._numpy import NUMPY

# The operators must be registered before `torch.compile` or `torch.export.load` meets them.
_HAS_TORCH = importlib.util.find_spec("torch") is not None
if _HAS_TORCH:
    import torch

    from ._torch import TORCH


def framework_of(first: Any) -> Framework:
    """PyTorch's for its own tensors and for any other library's on a GPU, and else NumPy's."""
    if _HAS_TORCH and isinstance(first, torch.Tensor):
        return TORCH
    is_cuda = hasattr(first, "__dlpack_device__") and first.__dlpack_device__()[0] == DLPACK_CUDA
    return pytorch() if is_cuda else NUMPY


def pytorch() -> Framework:
    if not _HAS_TORCH:
        raise ModuleNotFoundError("tensors on a device need PyTorch, for its streams and its allocator", name="torch")
    return TORCH


def dtype_name(dtype: DType) -> str:
    if isinstance(dtype, str):
        return dtype
    return (TORCH if _HAS_TORCH and isinstance(dtype, torch.dtype) else NUMPY).name_of(dtype)
