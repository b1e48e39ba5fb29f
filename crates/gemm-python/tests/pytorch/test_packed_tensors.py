"""Packed weights from PyTorch's tensors: eager, compiled and exported."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from gemm_kernel import Checkpoint, Kernel, quantise
from models import K, N, gptq, write_gptq
from reference import Exact, check_exact, doubles, unpack_fp4
from tensors import DEVICE, integers, normal, stored, tensor
from weights import U4, u4

SINGLE, STRIDED, GROUPED = (Kernel(f"{U4}, {it}") for it in ("", "batch: strided", "batch: grouped"))


@pytest.mark.parametrize("act_order", [False, True])
def test_transposed_tensors_and_parameters(act_order: bool) -> None:
    arrays, w = u4(1, (N, K), act_order)
    tensors = {name: it.t().contiguous().t() for name, it in stored(arrays).items()}
    tensors["scale_b"] = torch.nn.Parameter(tensors["scale_b"])
    with torch.inference_mode():
        packed = SINGLE.pack(**tensors)
    assert packed.device == tensors["b"].device
    for rows in (1, 40):
        x = integers(2, (rows, K))
        check_exact(SINGLE(x, packed), doubles(x) @ w.T)
    with pytest.raises(TypeError, match="no stored format"):
        torch.save(packed, io.BytesIO())


def test_what_the_quantiser_made() -> None:
    kernel = Kernel("precision: bf16 * e2m1, scaling: none * mx, layout: row * packed")
    x, w = normal(1, (3, K)), quantise(normal(2, (N, K)), "mxfp4")
    b = unpack_fp4(w.elements.view(torch.uint8).cpu().numpy()) * doubles(w.scales).repeat(32, 1)
    Exact.product(x, b.T).check(kernel(x, kernel.pack(w.elements, scale_b=w.scales)))


def test_a_layer(tmp_path: Path) -> None:
    tensors, w = gptq(1, "up", act_order=True)
    layer, x = Checkpoint(write_gptq(tmp_path, tensors)).layer("up"), integers(2, (3, K))
    kernel = Kernel(layer.spec(x.dtype))
    check_exact(kernel(x, **layer.load(kernel, DEVICE)), doubles(x) @ w.T + doubles(tensors["up.bias"]))


@pytest.mark.parametrize("dynamic", [None, True])
def test_one_graph_serves_every_length_and_all_weights_of_a_form(dynamic: bool | None) -> None:
    @torch.compile(fullgraph=True, dynamic=dynamic)
    def layers(x: torch.Tensor, one: object, experts: object, ends: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = SINGLE(x, one, x.new_empty(len(x), N))
        return SINGLE(x, one), given, STRIDED(x, experts), GROUPED(x, experts, group_ends=ends)

    torch.compiler.reset()
    for rows in (5, 9):
        (one, w), (experts, ws) = u4(rows, (N, K), act_order=True), u4(rows + 1, (2, N, K))
        x, ends = integers(rows, (rows, K)), tensor([3, rows], torch.int32)
        packed = SINGLE.pack(**stored(one)), GROUPED.pack(**stored(experts))
        torch._dynamo.mark_dynamic(x, 0)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            results = layers(x, *packed, ends)
        single, each = doubles(x) @ w.T, doubles(x) @ ws.swapaxes(1, 2)
        for got, expected in zip(results, [single, single, each, np.vstack([each[0, :3], each[1, 3:]])], strict=True):
            check_exact(got, expected)


class Layer(torch.nn.Module):
    def __init__(self, n: int) -> None:
        super().__init__()
        arrays, self.exact = u4(n, (n, K))
        self.kernel, self.packed = SINGLE, SINGLE.pack(**stored(arrays))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.kernel(x, self.packed)


def test_layers_of_other_sizes_share_their_code() -> None:
    x = integers(1, (4, K))
    # The last two take as many bytes.
    for layer in map(Layer, (8, 24, 32)):
        check_exact(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), doubles(x) @ layer.exact.T)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict: bool) -> None:
    layer, x = Layer(N), integers(1, (4, K))
    check_exact(torch.export.export(layer, (x,), strict=strict).module()(x), doubles(x) @ layer.exact.T)


def test_the_operator_takes_only_a_known_form_and_memory_that_fits_it() -> None:
    packed, x, launch = Layer(N).packed, integers(1, (4, K)), torch.ops.gemm_kernel.launch
    key, memory = packed._form.key, packed._memory
    torch.library.opcheck(launch, (SINGLE.spec, key, [x, memory], []))
    with pytest.raises(ValueError, match="packed by another process"):
        launch(SINGLE.spec, "unknown", [x, memory], [])
    for wrong in (memory[:-16], torch.cat([memory[:1], memory])[1:]):
        with pytest.raises(ValueError, match=f"one row of {packed.nbytes} u8, at a multiple of 16"):
            launch(SINGLE.spec, key, [x, wrong], [])


def test_a_tensor_that_is_elsewhere_is_named() -> None:
    tensors = stored(u4(1, (N, K))[0])
    with pytest.raises(TypeError, match="`zero_b` is a ndarray"):
        SINGLE.pack(**tensors | {"zero_b": tensors["zero_b"].cpu().numpy()})
    with pytest.raises(TypeError, match="`scale_b` is unreadable"):
        SINGLE.pack(**tensors | {"scale_b": tensors["scale_b"].to("meta")})
