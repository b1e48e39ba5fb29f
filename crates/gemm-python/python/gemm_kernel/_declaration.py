"""A declaration's signature as plain data, which `torch.compile` can trace."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _native


@dataclass(frozen=True)
class Argument:
    """The fields of `_native.Argument`."""

    name: str
    dtype: str
    dims: tuple[tuple[str, int], ...]
    kind: str
    is_batched: bool
    is_strided: bool


@dataclass(frozen=True)
class Declaration:
    spec: str
    a: Argument
    b: Argument
    # The other tensors that a launch reads.
    inputs: tuple[Argument, ...]
    scalars: tuple[str, ...]
    outputs: tuple[Argument, ...]
    # The names that `pack` takes. There are none unless `b` is packed.
    sources: tuple[str, ...]

    def shape_of(self, output: Argument, inputs: Sequence[Any]) -> list[int]:
        """`inputs` start with `a` and `b`. Their sizes may be symbolic."""
        *rows, _ = inputs[0].shape
        shape: list[int] = []
        if self.a.is_batched:
            rows = rows[-1:]
        row_dim = self.a.dims[0]
        for argument, tensor in zip(self.inputs, inputs[2:]):
            if row_dim[0] == "R" and argument.name == "gather":
                rows, row_dim = list(tensor.shape), ("M", 1)
                if argument.is_batched:
                    shape, rows = rows[:-1], rows[-1:]
        if output.is_batched:
            for argument, tensor in zip((self.a, self.b, *self.inputs), inputs):
                if argument.dims[0][0] == "E":
                    shape = [math.prod(tensor.shape)]
                elif argument.is_batched and tensor.ndim > 2 and (not shape or shape == [1]):
                    shape = [tensor.shape[-3]]
        for dim in output.dims:
            axis, block = dim
            if dim == row_dim:
                shape += rows
            elif axis == "N":
                shape.append(-(-inputs[1].shape[-1] * self.b.dims[1][1] // block))
            elif axis == "M":
                shape.append(-(-math.prod(rows) * row_dim[1] // block))
            else:
                shape.append(1)
        return shape


@functools.cache
def kernel_of(spec: str) -> _native.Kernel:
    """Kernels stay loaded: unloading one waits for the GPU, which the garbage collector must not do in a capture."""
    return _native.Kernel(spec)


@functools.cache
def declare(spec: str) -> Declaration:
    kernel = kernel_of(spec)
    arguments = [
        Argument(it.name, it.dtype, tuple(it.dims), it.kind, it.is_batched, it.is_strided) for it in kernel.arguments()
    ]
    a, b, *inputs = [it for it in arguments if it.kind == "input"]
    scalars = [it.name for it in arguments if it.kind == "scalar"]
    outputs = [it for it in arguments if it.kind not in ("scalar", "input")]
    return Declaration(kernel.spec, a, b, tuple(inputs), tuple(scalars), tuple(outputs), tuple(kernel.pack_arguments()))
