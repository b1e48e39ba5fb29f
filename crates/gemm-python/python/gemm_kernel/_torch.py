"""PyTorch's tensors. A call goes straight to the native module unless something needs to see it as an operator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import torch
from torch import _C
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._device import DeviceContext

from ._declaration import Declaration, declare
from ._framework import DLPACK_CUDA, DType, Framework, Recipe, Scales, Tensor, refusal
from ._packed import Form, Packed, form_of
from ._steps import Inputs, Step, load

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Eager(Framework):
    """Launches at once. The operators are made of this."""

    floats = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
    narrow = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2, torch.int8)

    def adopt(self, name: str, value: Any) -> Tensor:
        if isinstance(value, torch.Tensor):
            return value
        # PyTorch would write to an array that is read-only, and does not know the types of ml_dtypes.
        if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
            return torch.from_dlpack(value)
        raise TypeError(refusal(name, f"a {type(value).__name__}", "a tensor of PyTorch, or a DLPack tensor on a GPU"))

    def name_of(self, dtype: DType) -> str:
        return str(dtype).removeprefix("torch.")

    def dtype(self, name: str) -> DType:
        return getattr(torch, name)

    def strides(self, tensor: Tensor) -> Sequence[int]:
        return list(tensor.stride())

    def empty(self, like: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
        dtype = self.dtype(dtype) if isinstance(dtype, str) else dtype
        # PyTorch parses separate sizes sooner than a list of them.
        return like.new_empty(*shape, dtype=dtype) if shape else like.new_empty((), dtype=dtype)

    def empty_on_host(self, shape: Sequence[int], dtype: str) -> Tensor:
        return torch.empty(shape, dtype=self.dtype(dtype), device="cpu")

    def copy(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        copy = torch.empty_permuted(tensor.shape, axes, dtype=tensor.dtype, device=tensor.device)
        self.assign(copy, tensor)
        return copy

    def assign(self, target: Tensor, source: Tensor) -> None:
        if source.dtype == torch.float4_e2m1fn_x2:
            # PyTorch has no strided copy of this type.
            target, source = target.view(torch.uint8), source.view(torch.uint8)
        target.copy_(source)

    def clear(self, tensor: Tensor) -> None:
        tensor.zero_()

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor.expand(shape)

    def check_output(self, out: Tensor, shape: Sequence[int], dtype: DType) -> None:
        if out.numel() == 0 and out.dtype == dtype:
            out.resize_(shape)
        super().check_output(out, shape, dtype)

    def allows_tf32(self, a: Tensor) -> bool:
        return bool(a.dtype is torch.float32 and a.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32")

    def pack(self, declaration: Declaration, sources: list[Tensor], g_idx: list[int] | None) -> Packed:
        if sources[0].is_cuda:
            with torch.cuda.device(sources[0].device):
                if torch.cuda.is_current_stream_capturing():
                    raise RuntimeError("`pack` waits for the GPU, so call it before the capture of a CUDA graph")
        return super().pack(declaration, [it.detach().resolve_neg() for it in sources], g_idx)

    def as_weights(self, memory: Tensor) -> Tensor:
        """Otherwise the CUDA graphs of `torch.compile` would copy the memory at each replay."""
        torch._dynamo.mark_static_address(memory, guard=False)
        return memory

    def share(self, memory: Tensor, stream: int) -> None:
        """Has the allocator wait for the current stream before it reuses the memory. Once is enough for each."""
        # A deep copy of the tensor has its attributes too, and another address.
        uses, use = memory.__dict__.setdefault("_gemm_kernel_uses", set()), (memory.data_ptr(), stream)
        if use not in uses:
            memory.record_stream(torch.cuda.current_stream(memory.device))
            uses.add(use)


EAGER = Eager()


class _Route(Enum):
    # Straight to the native module.
    DIRECT = auto()
    # Only autograd needs to see the call.
    RECORDED = auto()
    # Something traces or transforms it.
    OPERATOR = auto()


_DIRECT, _RECORDED, _OPERATOR = _Route


def _route(tensors: Sequence[Tensor | None]) -> _Route:
    if is_dynamo_compiling():
        return _OPERATOR
    if forward_ad._current_level >= 0 and any(_has_tangent(it) for it in tensors):
        raise NotImplementedError("gemm_kernel has no forward-mode derivatives")
    if _C._len_torch_dispatch_stack() or _C._are_functorch_transforms_active() or _C._is_tracing():
        return _OPERATOR
    # `torch.set_default_device` is a mode too, but one that is only for factories.
    modes = _C._len_torch_function_stack()
    if modes and (modes > 1 or not isinstance(_C._get_function_stack_at(0), DeviceContext)):
        return _OPERATOR
    route = _DIRECT
    for it in tensors:
        if it is None:
            continue
        if type(it) not in _PLAIN or it.is_meta or it.is_neg():
            return _OPERATOR
        if it.requires_grad and _C.is_grad_enabled():
            route = _RECORDED
    return route


def _detached(tensor: Tensor | None) -> Tensor | None:
    return tensor.detach() if tensor is not None and tensor.requires_grad else tensor


def _has_tangent(tensor: Tensor | None) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


def _autocast(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = tensor.device.type
    is_on = device in ("cuda", "cpu") and torch.is_autocast_enabled(device)
    return tensor.to(torch.get_autocast_dtype(device)) if is_on else tensor


def _check_devices(names: Sequence[str], tensors: Sequence[Tensor | None]) -> None:
    """With one tensor on the meta device, the dispatcher would run only the fake implementation."""
    first, *others = [(name, it.device) for name, it in zip(names, tensors) if it is not None]
    for name, device in others:
        if device != first[1]:
            raise ValueError(refusal(name, f"on {device}", f"with `{first[0]}`, on {first[1]}"))


def _refuse_gradients(name: str, tensors: Sequence[Tensor | None]) -> None:
    if torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors):
        raise RuntimeError(refusal(name, "given", "left out, since an argument requires a gradient"))


class Torch(Eager):
    """Takes the operators where they are needed."""

    def matmul(self, b_name: str, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
        # As in PyTorch, a call with `out` is not cast.
        if out is None and (is_dynamo_compiling() or _C._is_any_autocast_enabled()):
            a, b, bias = _autocast(a), _autocast(b), _autocast(bias)
        return self.product(b_name, a, b, bias, out)

    def product(self, b_name: str, a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None) -> Tensor:
        """`matmul` without autocast."""
        route = _route((a, b, bias, out))
        if route is _DIRECT:
            return _written(EAGER.matmul(b_name, a, b, bias, out), out)
        if route is _RECORDED and out is None:
            return _record(a, b, bias, b_name)
        self.common_dtype(b_name, a, b)
        _check_devices(("input", b_name, "bias", "out"), (a, b, bias, out))
        return self.deliver(_matmul(a, b, bias, b_name), out)

    def scaled_mm(
        self, a: Tensor, b: Tensor, scales: Scales, bias: Tensor | None, dtype: DType, is_fast: bool, out: Tensor | None
    ) -> Tensor:
        tensors = (a, b, *scales, bias, out)
        if _route(tensors) is _DIRECT:
            return _written(EAGER.scaled_mm(a, b, scales, bias, dtype, is_fast, out), out)
        _check_devices(("input", "mat2", "scale_a", "scale_b", "scale_result", "bias", "out"), tensors)
        return self.deliver(_scaled_mm(a, b, *scales, bias, dtype, is_fast), out)

    def launch(
        self,
        declaration: Declaration,
        form: Form | None,
        inputs: list[Tensor],
        scalars: list[float],
        given: list[Tensor | None],
    ) -> list[Tensor]:
        written = [it for it in given if it is not None]
        if _route(inputs + written) is _DIRECT:
            outputs = EAGER.launch(declaration, form, inputs, scalars, given)
            if written:
                _C._increment_version(written)
            return outputs
        _check_devices(["a", "b", *[it.name for it in declaration.inputs + declaration.outputs]], inputs + given)
        key = None if form is None else form.key
        if not written:
            return list(_launch(declaration.spec, key, inputs, scalars))
        name = [output.name for output, it in zip(declaration.outputs, given) if it is not None][0]
        _refuse_gradients(name, inputs + written)
        outputs = self.complete(declaration, form, inputs, given)
        _launch_into(declaration.spec, key, inputs, scalars, outputs)
        return outputs

    def run(self, step: Step, inputs: Inputs, given: list[Tensor | None]) -> list[Tensor]:
        written = [it for it in given if it is not None]
        if _route(inputs.tensors + written) is _DIRECT:
            outputs = EAGER.run(step, inputs, given)
            if written:
                _C._increment_version(written)
            return outputs
        _check_devices(inputs.names + step.other_names(), inputs.tensors + given)
        # An operator's lists cannot hold text.
        names, forms = "\n".join(inputs.names), "\n".join(["" if it is None else it.key for it in inputs.forms])
        if not written:
            return list(_run(step.key, names, forms, inputs.tensors, inputs.scalars))
        _refuse_gradients("out", inputs.tensors + written)
        outputs = step.complete(self, inputs, given)
        _run_into(step.key, names, forms, inputs.tensors, inputs.scalars, outputs)
        return outputs

    def quantise(self, x: Tensor, recipe: Recipe, given_scale: Tensor | None) -> list[Tensor]:
        # Rounding has no useful gradient.
        x, given_scale = _detached(x), _detached(given_scale)
        if _route((x, given_scale)) is _DIRECT:
            return EAGER.quantise(x, recipe, given_scale)
        _check_devices(("input", "given_scale"), (x, given_scale))
        return list(_quantise(x, *recipe, given_scale))

    def assign(self, target: Tensor, source: Tensor) -> None:
        _refuse_gradients("out", (target, source))
        super().assign(target, source)


def _written(result: Tensor, out: Tensor | None) -> Tensor:
    """Tells autograd that `out` has changed, in case it had saved that for a backward pass."""
    if out is not None:
        _C._increment_version([out])
    return result


def _operator(name: str, schema: str, real: Any, fake: Any, mutates: Sequence[str] = ()) -> Any:
    operator = torch.library.custom_op(f"gemm_kernel::{name}", real, mutates_args=mutates, schema=schema)
    operator.register_fake(fake)
    return operator


_matmul = _operator(
    "matmul",
    "(Tensor a, Tensor b, Tensor? bias, str b_name) -> Tensor",
    lambda a, b, bias, b_name: EAGER.matmul(b_name, a, b, bias, None),
    lambda a, b, bias, b_name: EAGER.new_product(a, b, a.dtype, None),
)
_scaled_mm = _operator(
    "scaled_mm",
    "(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? scale_result, Tensor? bias, ScalarType out_dtype,"
    " bool use_fast_accum) -> Tensor",
    lambda a, b, scale_a, scale_b, scale_result, *rest: EAGER.scaled_mm(
        a, b, (scale_a, scale_b, scale_result), rest[0], rest[1], rest[2], None
    ),
    lambda a, b, scale_a, scale_b, scale_result, bias, dtype, is_fast: EAGER.new_product(a, b, dtype, None),
)


def _unallocated(spec: str) -> list[Tensor | None]:
    return [None] * len(declare(spec).outputs)


def _launch_in_place(
    spec: str, key: str | None, inputs: list[Tensor], scalars: list[float], outputs: list[Tensor]
) -> None:
    EAGER.launch(declare(spec), form_of(key), inputs, scalars, outputs)


_launch = _operator(
    "launch",
    "(str spec, str? form, Tensor[] inputs, float[] scalars) -> Tensor[]",
    lambda spec, key, inputs, scalars: EAGER.launch(declare(spec), form_of(key), inputs, scalars, _unallocated(spec)),
    lambda spec, key, inputs, scalars: EAGER.complete(declare(spec), form_of(key), inputs, _unallocated(spec)),
)
_launch_into = _operator(
    "launch_into",
    "(str spec, str? form, Tensor[] inputs, float[] scalars, Tensor(a!)[] outputs) -> ()",
    _launch_in_place,
    lambda spec, key, inputs, scalars, outputs: None,
    mutates=["outputs"],
)


def _inputs(names: str, forms: str, tensors: list[Tensor], scalars: list[float]) -> Inputs:
    return Inputs(names.split("\n"), [form_of(key or None) for key in forms.split("\n")], list(tensors), scalars)


def _run_in_place(step: str, *arguments: Any) -> None:
    EAGER.run(load(step)[0], _inputs(*arguments[:-1]), arguments[-1])


_run = _operator(
    "experts",
    "(str step, str names, str forms, Tensor[] inputs, float[] scalars) -> Tensor[]",
    lambda step, *arguments: EAGER.run(load(step)[0], _inputs(*arguments), []),
    lambda step, *arguments: load(step)[0].complete(EAGER, _inputs(*arguments), []),
)
_run_into = _operator(
    "experts_into",
    "(str step, str names, str forms, Tensor[] inputs, float[] scalars, Tensor(a!)[] outputs) -> ()",
    _run_in_place,
    lambda *arguments: None,
    mutates=["outputs"],
)
_quantise = _operator(
    "quantise",
    "(Tensor input, str scaling, str? dtype, str? rule, str scale_layout, Tensor? given_scale) -> Tensor[]",
    lambda x, *rest: EAGER.quantise(x, rest[:4], rest[4]),
    lambda x, *rest: [it for it in EAGER.new_quantised(x, rest[:4], rest[4] is not None) if it is not None],
)


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, _ = inputs
    needs_a, needs_b, needs_bias, *_ = ctx.needs_input_grad
    # Each operand is needed only for the other's gradient.
    ctx.save_for_backward(a if needs_b else None, b if needs_a else None)
    ctx.layouts = a.shape, b.shape, needs_b and not b.is_contiguous(), bias.shape if needs_bias else None


def _matmul_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (a_shape, b_shape, is_b_transposed, bias_shape) = ctx.saved_tensors, ctx.layouts
    grad_a = grad_b = grad_bias = None

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        # The gradients of a vectorised Jacobian look plain, and have no memory of their own.
        if _C._functorch.is_legacy_batchedtensor(grad):
            return _matmul(left, right, None, "other")
        return TORCH.product("other", left, right, None, None)

    if b is not None:
        grad_a = multiply(grad, b.transpose(-1, -2)).sum_to_size(a_shape)
    if len(b_shape) == 2:
        rows = math.prod(a_shape[:-1])
        grad = grad.reshape(rows, b_shape[1])
        a = None if a is None else a.reshape(rows, b_shape[0])
    if a is not None:
        # In the layout of `b`, so that a linear layer's gradient lies as its weight does.
        left, right = (grad.transpose(-1, -2), a) if is_b_transposed else (a.transpose(-1, -2), grad)
        grad_b = multiply(left, right)
        grad_b = (grad_b.transpose(-1, -2) if is_b_transposed else grad_b).sum_to_size(b_shape)
    if bias_shape is not None:
        grad_bias = grad.sum(0).reshape(bias_shape)
    return grad_a, grad_b, grad_bias, None


_matmul.register_autograd(_matmul_gradients, setup_context=_save_operands)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """The operator's gradients, at a fraction of the cost of dispatching it."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, b_name: str) -> Tensor:
        _save_operands(ctx, (a, b, bias, b_name), None)
        return EAGER.matmul(b_name, a, b, bias, None)

    backward = staticmethod(_matmul_gradients)

    @classmethod
    def recorder(cls) -> Any:
        """`apply`, without its search for the transforms that `_route` has ruled out."""
        return super(torch.autograd.Function, cls).apply


_record = _Product.recorder()


TORCH = Torch()
