"""A declaration's signature as plain data, which `torch.compile` can trace."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native


class Argument(NamedTuple):
    """The fields of `_native.Argument`."""

    name: str
    dtype: str
    dims: tuple[tuple[str, int], ...]
    kind: str
    is_batched: bool


class Declaration(NamedTuple):
    spec: str
    scalars: tuple[str, ...]
    # The first two are `a` and `b`.
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]

    def shape_of(self, output: Argument, inputs: Sequence[Any]) -> list[int]:
        """Its sizes may be symbolic."""
        a, b = inputs[0].shape, inputs[1].shape
        a_argument = self.inputs[0]
        rows = list(a[-2:-1] if a_argument.is_batched else a[:-1])
        shape: list[int] = []
        if output.is_batched:
            for argument, tensor in zip(self.inputs, inputs):
                if argument.is_batched and tensor.ndim > 2 and (not shape or shape == [1]):
                    shape = [tensor.shape[-3]]
        for axis, block in output.dims:
            if axis == "M" and block == a_argument.dims[0][1]:
                shape += rows
                continue
            if axis == "N":
                length = b[-1] * self.inputs[1].dims[1][1]
            elif axis == "M":
                length = math.prod(rows) * a_argument.dims[0][1]
            else:
                length = 1
            shape.append(length if block == 1 else (length + block - 1) // block)
        return shape


@functools.cache
def kernel_of(spec: str) -> _native.Kernel:
    """Kernels stay loaded: unloading one waits for the GPU, which the garbage collector must not do in a capture."""
    return _native.Kernel(spec)


@functools.cache
def declare(spec: str) -> Declaration:
    kernel = kernel_of(spec)
    arguments = [Argument(it.name, it.dtype, tuple(it.dims), it.kind, it.is_batched) for it in kernel.arguments()]
    return Declaration(
        kernel.spec,
        tuple(it.name for it in arguments if it.kind == "scalar"),
        tuple(it for it in arguments if it.kind == "input"),
        tuple(it for it in arguments if it.kind not in ("scalar", "input")),
    )
