"""Eager calls on PyTorch's tensors."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from cases import LAYOUTS, SHAPES
from gemm_kernel import Checkpoint, Kernel, linear, matmul, quantise, scaled_mm
from models import LAYERS, K, write
from reference import Exact, check_exact, doubles, unpack_fp4, unswizzle
from tensors import DEVICE, integers, normal, tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode


def test_matmul_and_its_gradients_are_pytorchs() -> None:
    for a_shape, b_shape in SHAPES:
        ours = [integers(seed, shape).requires_grad_() for seed, shape in enumerate([a_shape, b_shape])]
        theirs = [it.detach().double().requires_grad_() for it in ours]
        y, expected = matmul(*ours), torch.matmul(*theirs)
        check_exact(y, expected)
        check_exact(matmul(*[it.detach() for it in ours], out=y.new_empty(0)), expected)
        grad = integers(3, y.shape)
        for got, wanted in zip(
            torch.autograd.grad(y, ours, grad), torch.autograd.grad(expected, theirs, grad.double())
        ):
            check_exact(got, wanted)


def test_second_derivatives() -> None:
    args = [normal(seed, shape, torch.float64).requires_grad_() for seed, shape in enumerate([(2, 2, 3), (4, 3), 4])]
    assert torch.autograd.gradcheck(linear, args, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(linear, args, fast_mode=True)


@pytest.mark.parametrize("needed", [0, 1, 2])
@pytest.mark.parametrize("leading", [(), (5,), (2, 3)])
def test_linear_with_one_gradient(needed: int, leading: tuple[int, ...]) -> None:
    ours = [integers(seed, shape) for seed, shape in enumerate([(*leading, 16), (8, 16), 8])]
    theirs = [it.double() for it in ours]
    for function, args in [(linear, ours), (torch.nn.functional.linear, theirs)]:
        args[needed].requires_grad_()
        function(*args).sum().backward()
    check_exact(ours[needed].grad, theirs[needed].grad)


@pytest.mark.parametrize("weight_shape", [(8, 16), (16,)])
def test_linear_takes_a_vector_of_weights_and_one_bias(weight_shape: tuple[int, ...]) -> None:
    ours = [integers(seed, shape).requires_grad_() for seed, shape in enumerate([(2, 3, 16), weight_shape, ()], 1)]
    x, w, bias = theirs = [it.detach().double().requires_grad_() for it in ours]
    y, expected = linear(*ours), x @ w.t() + bias
    check_exact(y, expected)
    for got, wanted in zip(torch.autograd.grad(y.sum(), ours), torch.autograd.grad(expected.sum(), theirs)):
        check_exact(got, wanted)


def test_fp4_gives_bfloat16_and_scaled_mm_can_be_mapped() -> None:
    x = quantise(tensor(np.full((2, 32), 6)), "mxfp4", scale_layout="swizzled")
    y = scaled_mm(x.elements, x.elements.T, x.scales, x.scales)
    assert y.dtype == torch.bfloat16
    check_exact(y, np.full((2, 2), 32 * 36.0))
    a, one = integers(1, (3, 2, 16), torch.float8_e4m3fn), tensor(1, torch.float32)
    y = torch.vmap(lambda it: scaled_mm(it, a[0].T, one, one, out_dtype=torch.float32))(a)
    check_exact(y, doubles(a) @ doubles(a[0]).T)


def test_any_strides_work_and_only_the_output_is_written() -> None:
    inputs = {
        **LAYOUTS,
        "repeated rows": lambda new, rows, cols: new(1, cols).expand(rows, cols),
        "repeated columns": lambda new, rows, cols: new(rows, 1).expand(rows, cols),
        "overlapping": lambda new, rows, cols: new(rows + cols).as_strided((rows, cols), (1, 1)),
        "negated": lambda new, rows, cols: new(rows, cols)._neg_view(),
    }
    for (m, n, k), one, other in itertools.product([(24, 16, 32), (1, 7, 9)], inputs.values(), LAYOUTS.values()):
        for a_layout, b_layout in [(one, other), (other, one)]:
            a, b = a_layout(lambda *it: integers(1, it), m, k), b_layout(lambda *it: integers(2, it), k, n)
            out = other(lambda *it: tensor(np.full(it, np.nan)), m, n)
            assert matmul(a, b, out=out) is out
            check_exact(out, doubles(a) @ doubles(b))
            assert (out if out._base is None else out._base).isfinite().sum() == m * n


def test_the_output_may_be_an_input() -> None:
    x = integers(1, (300, 300))
    expected = doubles(x) @ doubles(x)
    check_exact(matmul(x, x, out=x), expected)


def test_autograd_sees_that_an_output_has_changed() -> None:
    kernel, x = Kernel("precision: bf16"), integers(1, (8, 8))
    for overwrite in [lambda out: matmul(x, x, out=out), lambda out: kernel(x, x, out)]:
        saved = x.clone()
        loss = (x.clone().requires_grad_() * saved).sum()
        overwrite(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        with torch.inference_mode():
            check_exact(overwrite(x.clone()), doubles(x) @ doubles(x))


def test_no_derivative_is_dropped_silently() -> None:
    kernel, x = Kernel("precision: bf16"), integers(1, (8, 8)).requires_grad_()
    y = kernel(x, x)
    check_exact(y, doubles(x) @ doubles(x))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()
    for call in [
        lambda out: matmul(x, x, out=out),
        lambda out: matmul(x, x[0], out=out[0]),
        lambda out: kernel(x, x, out),
    ]:
        with pytest.raises(RuntimeError, match="`out` is given"):
            call(torch.empty_like(x))
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda it: matmul(it, it).sum())(x.detach())
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        matmul(forward_ad.make_dual(x.detach(), x.detach()), x.detach())


def test_autocast() -> None:
    x, w, bias = (integers(seed, it, torch.float32).requires_grad_() for seed, it in enumerate([(5, 16), (8, 16), 8]))
    with torch.autocast(DEVICE, torch.float16):
        y = linear(x, w, bias)
        assert matmul(x.bfloat16(), w.T).dtype == y.dtype == torch.float16
        assert matmul(x.double(), w.double().T).dtype == torch.float64
    check_exact(y, doubles(x) @ doubles(w).T + doubles(bias))
    y.sum().backward()
    check_exact(w.grad, np.ones((8, 5)) @ doubles(x))


def test_modes_and_transforms_see_an_operator() -> None:
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    x = integers(1, (3, 8, 8))
    expected, first = doubles(x) @ doubles(x[0]), x[0]
    with Watch():
        y = matmul(x, first)
    assert seen == ["gemm_kernel.matmul.default"]
    check_exact(y, expected)
    check_exact(torch.vmap(matmul, (0, None))(x, first), expected)
    with torch.device("meta"):
        check_exact(matmul(x, first), expected)
        assert matmul(torch.empty(2, 5, 3), torch.empty(3, 7)).shape == (2, 5, 7)


@pytest.mark.parametrize(("scaling", "depth"), [("mxfp4", 32), ("nvfp4_single_scale", 16)])
def test_scaled_mm_takes_fp4(scaling: str, depth: int) -> None:
    a, b = (quantise(normal(rows, (rows, 128)), scaling, scale_layout="swizzled") for rows in (5, 40))
    assert a.elements.dtype == torch.float4_e2m1fn_x2

    def values(it: Any) -> Any:
        elements = unpack_fp4(it.elements.view(torch.uint8).cpu().numpy())
        return elements * unswizzle(it.scales, len(elements), 128 // depth).repeat(depth, 1)

    by_rows = b.elements.view(torch.uint8).T.contiguous().view(b.elements.dtype)
    for mat2 in [b.elements.T, by_rows]:
        y = scaled_mm(a.elements, mat2, a.scales, b.scales, out_dtype=torch.float32)
        Exact.product(values(a), values(b).T).check(y)


@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoints_layer(name: str, tmp_path: Path) -> None:
    layer, (weights, bias), x = Checkpoint(write(tmp_path)).layer(name), LAYERS[name], integers(1, (2, 3, K))
    kernel = Kernel(layer.spec(x.dtype))
    for arguments in (layer.load(kernel, DEVICE), layer.tensors(DEVICE)):
        check_exact(kernel(x, **arguments), doubles(x) @ weights.T + bias)


def test_tensors_that_no_kernel_can_read_are_named() -> None:
    x, freed = integers(1, (8, 8)), integers(2, (8, 8))
    freed.untyped_storage().resize_(0)
    for other, error in [(x.to_sparse(), TypeError), (freed, ValueError), (doubles(x), TypeError)]:
        with pytest.raises(error, match="`other` is"):
            matmul(x, other)
    with pytest.raises(ValueError, match="`other` is on meta"):
        matmul(x, x.to("meta"))
    with pytest.raises(ValueError, match="`out` is expanded"):
        matmul(x, x, out=x[0].clone().expand(8, 8))
    with pytest.raises(TypeError, match="`b` is complex64, and needs to be bfloat16"):
        Kernel("precision: bf16")(x, x.to(torch.complex64))
