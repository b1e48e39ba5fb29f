"""Packed weights on streams, in PyTorch's allocator, and in a small 4-bit model."""

from __future__ import annotations

import pytest
import torch
from gemm_kernel import Kernel
from reference import check_exact, doubles
from tensors import DEVICE, integers, late, normal, stored, tensor
from torch import nn
from weights import U4, u4

KERNEL = Kernel(U4)
WIDTH, HIDDEN = 256, 704


def test_packing_follows_the_current_stream_and_is_complete_on_return() -> None:
    arrays, w = u4(1, (HIDDEN, WIDTH))
    tensors, x = stored(arrays), integers(2, (3, WIDTH))
    # Loading a kernel may wait for the GPU.
    KERNEL(x, KERNEL.pack(**tensors))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        packed = KERNEL.pack(**tensors | {"scale_b": late(tensors["scale_b"])})
    check_exact(KERNEL(x, packed), doubles(x) @ w.T)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_they_are_pytorchs_memory_and_outlast_a_call_on_another_stream(is_compiled: bool) -> None:
    arrays, w = u4(1, (4096, 1024))
    tensors, x, stream = stored(arrays), integers(2, (3, 1024)), torch.cuda.Stream()
    call = torch.compile(lambda x, b: KERNEL(x, b), fullgraph=True, backend="aot_eager", disable=not is_compiled)
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        call(x, KERNEL.pack(**tensors))
    torch.cuda.synchronize()
    total = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
    packed = KERNEL.pack(**tensors)
    size = packed.nbytes
    assert torch.cuda.memory_stats()["allocated_bytes.all.allocated"] - total >= size
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        y = call(x, packed)
    del packed
    others = [torch.full((size,), 255, dtype=torch.uint8, device="cuda") for _ in range(4)]
    torch.cuda.synchronize()
    check_exact(y, doubles(x) @ w.T)
    assert all((it == 255).all() for it in others)


def test_packing_is_refused_in_a_capture_which_goes_on() -> None:
    arrays, w = u4(1, (HIDDEN, WIDTH))
    tensors, x, graph = stored(arrays), integers(2, (3, WIDTH)), torch.cuda.CUDAGraph()
    packed = KERNEL.pack(**tensors)
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="before the capture"):
            KERNEL.pack(**tensors)
        y = KERNEL(x, packed)
    graph.replay()
    check_exact(y, doubles(x) @ w.T)
    with pytest.raises(ValueError, match="`b` is on cuda:0"):
        KERNEL(x.cpu(), packed)


class Linear(nn.Module):
    def __init__(self, seed: int, n: int, k: int, act_order: bool) -> None:
        super().__init__()
        arrays, w = u4(seed, (n, k), act_order)
        arrays["scale_b"] /= 64
        self.packed, self.weight = KERNEL.pack(**stored(arrays)), tensor(w / 64, torch.float64)

    def forward(self, x: torch.Tensor, is_ours: bool) -> torch.Tensor:
        return KERNEL(x, self.packed) if is_ours else x @ self.weight.to(x.dtype).T


class Model(nn.Module):
    """Two residual MLPs. The second is in act-order, so that its calls take a workspace."""

    def __init__(self) -> None:
        super().__init__()
        self.up = nn.ModuleList(Linear(it, HIDDEN, WIDTH, it == 1) for it in range(2))
        self.down = nn.ModuleList(Linear(it, WIDTH, HIDDEN, it == 3) for it in range(2, 4))

    def forward(self, x: torch.Tensor, is_ours: bool = True) -> torch.Tensor:
        for up, down in zip(self.up, self.down):
            x = x + down(nn.functional.silu(up(x, is_ours)), is_ours)
        return x

    def check(self, x: torch.Tensor, y: torch.Tensor) -> None:
        """No element is further from the model in f64 than twice the worst of PyTorch's in bf16."""
        theirs, exact = self(x, False), self(x.double(), False)
        assert (y.dtype, y.shape, y.device.type) == (x.dtype, x.shape, DEVICE)
        assert (y - exact).abs().max() <= 2 * (theirs - exact).abs().max()


@pytest.mark.parametrize("tokens", [2, 150])
def test_a_model_eagerly_and_from_a_cuda_graph(tokens: int) -> None:
    model, x, graph = Model(), normal(1, (2, tokens, WIDTH)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    for seed in (2, 3):
        x.copy_(normal(seed, x.shape))
        graph.replay()
        model.check(x, y)
        assert torch.equal(y, model(x))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model(mode: str) -> None:
    model = Model()
    compiled = torch.compile(model, fullgraph=True, mode=mode)
    # `reduce-overhead` warms up, captures, and then replays.
    for seed in range(4):
        x = normal(seed, (2, 7, WIDTH))
        model.check(x, compiled(x))
