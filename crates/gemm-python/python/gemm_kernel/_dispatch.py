"""Which framework serves a call."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np

from ._framework import DLPACK_CUDA, DType, Framework, check_type
from ._numpy import NUMPY

# The operators must be registered before `torch.compile` or `torch.export.load` meets them.
_HAS_TORCH = importlib.util.find_spec("torch") is not None
if _HAS_TORCH:
    import torch

    # An older PyTorch cannot lend its tensors, and should not stop NumPy's from working.
    _HAS_TORCH = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
if _HAS_TORCH:
    from ._torch import TORCH


def framework_of(first: Any) -> Framework:
    """PyTorch's for its own tensors and for any other library's on a GPU, and else NumPy's."""
    if _HAS_TORCH and isinstance(first, torch.Tensor):
        return TORCH
    is_cuda = hasattr(first, "__dlpack_device__") and first.__dlpack_device__()[0] == DLPACK_CUDA
    return pytorch() if is_cuda else NUMPY


def pytorch() -> Framework:
    if not _HAS_TORCH:
        raise ImportError("tensors on a device need PyTorch 2.11 or later, for its streams and its allocator")
    return TORCH


def dtype_name(argument: str, dtype: DType) -> str:
    if isinstance(dtype, str):
        return dtype
    if _HAS_TORCH and isinstance(dtype, torch.dtype):
        return TORCH.name_of(dtype)
    check_type(argument, dtype, np.dtype, type, str)
    return NUMPY.name_of(dtype)
