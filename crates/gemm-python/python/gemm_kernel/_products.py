"""The products that take the arguments of PyTorch's."""

from __future__ import annotations

import math

from ._dispatch import dtype_name, framework_of
from ._framework import DType, Framework, Tensor, refusal

_FP8 = ("float8_e4m3fn", "float8_e5m2")
_OUTPUTS = ("bfloat16", "float16", "float32", "float64", *_FP8)


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As `torch.matmul`, for float16, bfloat16, float32 and float64, with broadcasting and gradients."""
    framework = framework_of(input)
    a, b = framework.adopt("input", input), framework.adopt("other", other)
    target = None if out is None else framework.adopt("out", out)
    a_shape, b_shape = a.shape, b.shape
    if not a_shape or not b_shape:
        raise ValueError(refusal("other" if a_shape else "input", "a scalar", "a vector, a matrix or a batch of them"))
    if a_shape[-1] != b_shape[-2 if len(b_shape) > 1 else 0]:
        k = a_shape[-1]
        raise ValueError(refusal("other", list(b_shape), f"[{k}] or [..., {k}, N], since `input` is {list(a_shape)}"))
    if len(b_shape) == 2 or (len(a_shape) == len(b_shape) == 3 and a_shape[0] == b_shape[0]):
        result = framework.matmul("other", a, b, None, target)
    else:
        result = framework.deliver(_broadcast_product(framework, a, b), target)
    return result if out is None else out


def _broadcast_product(framework: Framework, a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return framework.matmul("other", a, b[:, None], None, None)[..., 0]
    if a.ndim == 1:
        return _broadcast_product(framework, a[None], b)[..., 0, :]
    rank = max(a.ndim, b.ndim)
    batch = []
    for ours, theirs in zip(*[([1] * (rank - it.ndim) + list(it.shape))[:-2] for it in (a, b)]):
        if ours != theirs and ours != 1 and theirs != 1:
            raise ValueError(refusal("other", list(b.shape), f"broadcastable with `input`, which is {list(a.shape)}"))
        batch.append(theirs if ours == 1 else ours)

    def batches(x: Tensor) -> Tensor:
        *own, rows, cols = x.shape
        # The kernel repeats a lone matrix by itself.
        if math.prod(own) == 1:
            return x.reshape(1, rows, cols)
        return framework.broadcast(x, [*batch, rows, cols]).reshape(math.prod(batch), rows, cols)

    return framework.matmul("other", batches(a), batches(b), None, None).reshape(*batch, a.shape[-2], b.shape[-1])


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`, with gradients. The bias is added before the one rounding."""
    framework = framework_of(input)
    x, w = framework.adopt("input", input), framework.adopt("weight", weight)
    x_shape, w_shape = x.shape, w.shape
    if len(w_shape) not in (1, 2):
        raise ValueError(refusal("weight", list(w_shape), "[N, K] or [K]"))
    if not x_shape or x_shape[-1] != w_shape[-1]:
        raise ValueError(refusal("input", list(x_shape), f"[..., {w_shape[-1]}], since `weight` is {list(w_shape)}"))
    if len(w_shape) == 1:
        return linear(x, w[None], bias)[..., 0]
    return framework.matmul("weight", x, w.T, None if bias is None else _bias(framework, bias, w_shape[0]), None)


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: DType | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch._scaled_mm`: the product of FP8, FP4 or int8 matrices, whose recipe follows from their scales.

    The output has the type of `input`, or bfloat16 for FP4 and int8, unless `out_dtype` or `out` gives another. `scale_result`
    multiplies it only if that type is FP8.
    """
    framework = framework_of(input)
    a, b = _narrow(framework, "input", input), _narrow(framework, "mat2", mat2)
    if a.dtype != b.dtype and "int8" in (names := (framework.name_of(a.dtype), framework.name_of(b.dtype))):
        raise TypeError(refusal("mat2", names[1], f"{names[0]}, as `input` is: int8 multiplies only int8"))
    scale_a, scale_b = framework.adopt("scale_a", scale_a), framework.adopt("scale_b", scale_b)
    target = None if out is None else framework.adopt("out", out)
    if out_dtype is None and target is not None:
        out_dtype = target.dtype
    elif out_dtype is None:
        out_dtype = a.dtype if framework.name_of(a.dtype) in _FP8 else framework.dtype("bfloat16")
    name = dtype_name("out_dtype", out_dtype)
    if name not in _OUTPUTS:
        raise TypeError(refusal("out_dtype", name, "one of " + ", ".join(_OUTPUTS)))
    if bias is not None:
        bias = _bias(framework, bias, b.shape[1])
    if scale_result is not None:
        scale_result = framework.adopt("scale_result", scale_result)
        if math.prod(scale_result.shape) != 1 or framework.name_of(scale_result.dtype) != "float32":
            got = f"{list(scale_result.shape)} {framework.name_of(scale_result.dtype)}"
            raise ValueError(refusal("scale_result", got, "one float32"))
    scales = (scale_a, scale_b, scale_result if name in _FP8 else None)
    result = framework.scaled_mm(a, b, scales, bias, framework.dtype(name), bool(use_fast_accum), target)
    return result if out is None else out


def _narrow(framework: Framework, name: str, value: Tensor) -> Tensor:
    matrix = framework.adopt(name, value)
    if matrix.ndim != 2:
        raise ValueError(refusal(name, list(matrix.shape), "a matrix"))
    if matrix.dtype not in framework.narrow:
        known = " or ".join([framework.name_of(it) for it in framework.narrow])
        raise TypeError(refusal(name, framework.name_of(matrix.dtype), known))
    return matrix


def _bias(framework: Framework, value: Tensor, n: int) -> Tensor:
    bias = framework.adopt("bias", value)
    if bias.dtype not in framework.floats:
        raise TypeError(refusal("bias", framework.name_of(bias.dtype), "float16, bfloat16, float32 or float64"))
    if bias.ndim == 0:
        return framework.broadcast(bias, [n])
    if math.prod(bias.shape) != n or (bias.ndim > 1 and bias.shape[-1] != n):
        raise ValueError(refusal("bias", list(bias.shape), [n]))
    return bias
