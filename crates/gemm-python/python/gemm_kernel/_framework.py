"""What the package needs of an array library, and the eager calls that are written in those terms."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._declaration import Declaration, kernel_of
from ._packed import Form, Packed, native_of, register
from ._steps import Inputs, Step, load

# PyTorch is optional, so no annotation can name its types.
Tensor = Any
# PyTorch's, NumPy's, or the name of one.
DType = Any
# `scale_a`, `scale_b` and `scale_result`.
Scales = tuple[Any, Any, Any]
# The `scaling`, `dtype`, `rule` and `scale_layout` of `quantise`.
Recipe = tuple[str, Any, Any, str]

# A device type of `__dlpack_device__`.
DLPACK_CUDA = 2

_quantiser = functools.cache(_native.Quantiser)


def refusal(name: str, got: object, needed: object) -> str:
    return f"`{name}` is {got}, and needs to be {needed}"


def check_type(name: str, value: object, *types: type) -> None:
    if not isinstance(value, types):
        raise TypeError(refusal(name, f"of type {type(value).__name__}", " or ".join([it.__name__ for it in types])))


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        check_type(name, count, int, np.integer)
        if count < 0:
            raise ValueError(refusal(name, count, "counted from 0"))


class Framework(ABC):
    """The native module calls `empty`, `empty_on_host`, `copy`, `assign` and `clear`, and on a GPU `share`."""

    # The types that `matmul` takes, and those that `scaled_mm` does.
    floats: tuple[DType, ...]
    narrow: tuple[DType, ...]

    @abstractmethod
    def adopt(self, name: str, value: object) -> Tensor:
        """The argument as one of this library's tensors, over the same memory."""

    @abstractmethod
    def name_of(self, dtype: DType) -> str: ...

    @abstractmethod
    def dtype(self, name: str) -> DType: ...

    @abstractmethod
    def strides(self, tensor: Tensor) -> Sequence[int]: ...

    @abstractmethod
    def empty(self, like: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
        """A new tensor on the device of `like`."""

    @abstractmethod
    def empty_on_host(self, shape: Sequence[int], dtype: str) -> Tensor: ...

    @abstractmethod
    def copy(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        """A dense copy, which stores its dimensions in the order of `axes`."""

    @abstractmethod
    def assign(self, target: Tensor, source: Tensor) -> None: ...

    @abstractmethod
    def clear(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor: ...

    def empty_scales(self, like: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
        """Kernels load the f32 scales of blocks fastest by columns, and `torch._scaled_mm` takes them only so."""
        return self.empty(like, [shape[-1], math.prod(shape[:-1])], dtype).T.reshape(*shape)

    def check_output(self, out: Tensor, shape: Sequence[int], dtype: DType) -> None:
        if out.dtype != dtype:
            raise TypeError(refusal("out", self.name_of(out.dtype), self.name_of(dtype)))
        if out.shape != tuple(shape):
            raise ValueError(refusal("out", list(out.shape), list(shape)))

    def deliver(self, result: Tensor, out: Tensor | None) -> Tensor:
        """Copies a result that could not be computed in `out`, if that is given."""
        if out is None:
            return result
        self.check_output(out, result.shape, result.dtype)
        if 0 not in out.shape and any(side > 1 and stride == 0 for side, stride in zip(out.shape, self.strides(out))):
            raise ValueError(refusal("out", "expanded", "a tensor whose elements each have an address"))
        self.assign(out, result)
        return out

    def common_dtype(self, b_name: str, a: Tensor, b: Tensor) -> DType:
        dtype = a.dtype
        if dtype not in self.floats:
            raise TypeError(refusal("input", self.name_of(dtype), "float16, bfloat16, float32 or float64"))
        if b.dtype != dtype:
            raise TypeError(refusal(b_name, self.name_of(b.dtype), f"{self.name_of(dtype)}, as `input` is"))
        return dtype

    def allows_tf32(self, a: Tensor) -> bool:
        return False

    def new_product(self, a: Tensor, b: Tensor, dtype: DType, out: Tensor | None) -> Tensor:
        """`out` if it suits the product, or a new tensor if it is `None`."""
        shape, b_shape = [*a.shape], b.shape
        shape[-1] = b_shape[-1]
        if len(b_shape) == 3 and shape[0] == 1:
            shape[0] = b_shape[0]
        if out is None:
            return self.empty(a, shape, dtype)
        self.check_output(out, shape, dtype)
        return out

    def matmul(self, b_name: str, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
        """Either `b` is a matrix, or both have one dimension of batches, which may be 1."""
        out = self.new_product(a, b, self.common_dtype(b_name, a, b), out)
        _native.multiply(self, b_name, (a, b, out), None, bias, self.allows_tf32(a))
        return out

    def scaled_mm(
        self, a: Tensor, b: Tensor, scales: Scales, bias: Tensor | None, dtype: DType, is_fast: bool, out: Tensor | None
    ) -> Tensor:
        out = self.new_product(a, b, dtype, out)
        _native.multiply(self, "mat2", (a, b, out), scales, bias, is_fast)
        return out

    def pack(self, declaration: Declaration, sources: list[Tensor], g_idx: list[int] | None) -> Packed:
        native, memory = kernel_of(declaration.spec).pack(self, sources, g_idx)
        return Packed(register(native, sources[0].ndim > 2), self.as_weights(memory))

    def as_weights(self, memory: Tensor) -> Tensor:
        return memory

    def launch(
        self,
        declaration: Declaration,
        form: Form | None,
        inputs: list[Tensor],
        scalars: list[float],
        given: list[Tensor | None],
    ) -> list[Tensor]:
        """Returns the outputs, and allocates those that are not given. With a `form`, `b` is packed weights' memory."""
        outputs = self.complete(declaration, form, inputs, given)
        kernel_of(declaration.spec).launch(self, inputs + outputs, scalars, None if form is None else native_of(form))
        return outputs

    def complete(
        self, declaration: Declaration, form: Form | None, inputs: list[Tensor], given: list[Tensor | None]
    ) -> list[Tensor]:
        if form is not None:
            inputs = [inputs[0], form, *inputs[2:]]
        outputs = []
        for output, tensor in zip(declaration.outputs, given):
            if tensor is None:
                allocate = self.empty_scales if output.is_strided else self.empty
                tensor = allocate(inputs[0], declaration.shape_of(output, inputs), output.dtype)
                if output.kind == "partial":
                    self.clear(tensor)
            outputs.append(tensor)
        return outputs

    def run(self, step: Step, inputs: Inputs, given: list[Tensor | None]) -> list[Tensor]:
        """As `launch`, for a part of a mixture of experts."""
        outputs = step.complete(self, inputs, given)
        forms = [None if it is None else native_of(it) for it in inputs.forms]
        load(step.key)[1].launch(self, inputs.names, inputs.tensors + outputs, inputs.scalars, forms)
        return outputs

    def new_quantised(self, x: Tensor, recipe: Recipe, is_given: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The elements, and those of the scales and the global scale that are to be computed."""
        quantiser = _quantiser(self.name_of(x.dtype), *recipe)
        dtype, scale_dtype, packing, block_rows, block_depth, padding, has_global = quantiser.format()
        *rows, k = x.shape
        down = -(-math.prod(rows) // block_rows) if block_rows else 1
        across = -(-k // block_depth) if block_depth else 1
        if is_given and not block_rows:
            scales = None
        elif block_rows != 1 or padding != (1, 1):
            scales = self.empty(
                x, [-(-side // unit) * unit for side, unit in zip((down, across), padding)], scale_dtype
            )
        elif block_depth and scale_dtype == "float32":
            scales = self.empty_scales(x, [*rows, across], scale_dtype)
        else:
            scales = self.empty(x, [*rows, across], scale_dtype)
        global_scale = self.empty(x, [1], "float32") if has_global and not is_given else None
        return self.empty(x, [*rows, k // packing], dtype), scales, global_scale

    def quantise(self, x: Tensor, recipe: Recipe, given_scale: Tensor | None) -> list[Tensor]:
        outputs = self.new_quantised(x, recipe, given_scale is not None)
        _quantiser(self.name_of(x.dtype), *recipe).launch(self, x, given_scale, outputs)
        return [it for it in outputs if it is not None]
