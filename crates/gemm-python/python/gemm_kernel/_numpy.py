"""NumPy's arrays, with the types of ml_dtypes. FP4 is held in `uint8`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ._framework import DType, Framework, Tensor, refusal


class NumPy(Framework):
    floats = tuple(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
    narrow = tuple(map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.int8)))

    def adopt(self, name: str, value: Any) -> Tensor:
        if isinstance(value, np.ndarray):
            return np.asarray(value)
        if isinstance(value, np.generic):
            # Read-only, since a result that was written to this copy would be lost.
            return np.broadcast_to(value, ())
        try:
            return np.from_dlpack(value)
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            got = f"a {type(value).__name__} ({error})"
            raise TypeError(refusal(name, got, "an array, or a DLPack tensor on the CPU")) from error

    def name_of(self, dtype: DType) -> str:
        return str(np.dtype(dtype))

    def dtype(self, name: str) -> DType:
        return np.dtype("uint8" if name == "float4_e2m1fn_x2" else name)

    def strides(self, tensor: Tensor) -> Sequence[int]:
        return list(tensor.strides)

    def empty(self, like: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
        return np.empty(shape, self.dtype(dtype) if isinstance(dtype, str) else dtype)

    def empty_on_host(self, shape: Sequence[int], dtype: str) -> Tensor:
        return np.empty(shape, self.dtype(dtype))

    def copy(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        return tensor.transpose(axes).copy().transpose(np.argsort(axes))

    def assign(self, target: Tensor, source: Tensor) -> None:
        if not target.flags.writeable:
            raise ValueError(refusal("out", "read-only", "writable"))
        target[...] = source

    def clear(self, tensor: Tensor) -> None:
        tensor.fill(0)

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return np.broadcast_to(tensor, shape)


NUMPY = NumPy()
