"""Streams, threads, graphs and PyTorch's allocator."""

from __future__ import annotations

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from gemm_kernel import Kernel, matmul
from reference import check_exact, doubles
from tensors import integers, late

SPLIT = "precision: bf16 -> f32, reduction: two_phase(4)"


def test_each_thread_launches_on_its_current_stream() -> None:
    def work(seed: int) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            a, b = integers(seed, (33, 512)), integers(seed + 1, (512, 72))
            for product in [matmul, Kernel(SPLIT)] * 3:
                check_exact(product(late(a), b), doubles(a) @ doubles(b))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_call_waits_for_nothing() -> None:
    a, kernel = integers(1, (64, 64)), Kernel(SPLIT)
    for is_warm in (False, True):
        torch.cuda._sleep(500_000_000)
        results = matmul(a, a), kernel(a, a)
        assert not (is_warm and torch.cuda.current_stream().query())
        for y in results:
            check_exact(y, doubles(a) @ doubles(a))


def test_the_workspace_is_pytorchs_and_lasts_as_long_as_a_graph() -> None:
    kernel, a, b = Kernel(SPLIT), integers(1, (64, 1024)), integers(2, (256, 1024)).T
    out = kernel(a, b)
    torch.cuda.reset_peak_memory_stats()
    kernel(a, b, out)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() >= out.nbytes

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(a, b, out)
        del kernel
        gc.collect()
    torch.cuda.empty_cache()
    others = [torch.zeros(1 << 16, device="cuda") for _ in range(64)]
    a.copy_(integers(3, a.shape))
    graph.replay()
    check_exact(out, doubles(a) @ doubles(b))
    assert not any(it.any() for it in others)


FIRST_CALLS = """
import torch
from gemm_kernel import Kernel, matmul, quantise

a = torch.ones(64, 256, device="cuda", dtype=torch.bfloat16)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = matmul(a, a.T)
    z = Kernel("precision: bf16, reduction: two_phase(2)")(a, a.T)
    q = quantise(a, "row")
a.fill_(2)
graph.replay()
assert (y == 1024).all() and (z == 1024).all() and (q.elements.float() == 448).all()
"""


def test_a_processs_first_calls_may_be_captured() -> None:
    subprocess.run([sys.executable, "-c", FIRST_CALLS], check=True)


class Foreign:
    """A tensor of which nothing but DLPack is known."""

    def __init__(self, tensor: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_any_dlpack_tensor_is_taken() -> None:
    a, out = integers(1, (8, 8)), integers(2, (8, 8))
    target = Foreign(out)
    assert Kernel("precision: bf16")(Foreign(a), Foreign(a), target) is target
    check_exact(out, doubles(a) @ doubles(a))


def test_a_tensor_on_another_device_is_named() -> None:
    a = integers(1, (8, 8))
    with pytest.raises(ValueError, match="`other` is on the CPU, and needs to be with `input`, on cuda:0"):
        matmul(a, a.cpu().pin_memory())
    with pytest.raises(TypeError, match="`alpha` is a Tensor"):
        Kernel("precision: bf16, epilogue: |acc, alpha: scalar| alpha * acc")(a, a, alpha=a[0, 0])
