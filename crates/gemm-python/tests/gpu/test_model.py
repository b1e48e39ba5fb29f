"""A transformer block whose linear layers are ours: eager, compiled, and from a CUDA graph."""

from __future__ import annotations

import copy

import pytest
import torch
import torch.nn.functional as F
from gemm_kernel.nn import Linear, replace_linear
from tensors import DEVICE, normal
from torch import nn

WIDTH, HEADS = 256, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 684), nn.GELU(), nn.Linear(684, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.projection(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Models:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.theirs = nn.Sequential(Block(), nn.Linear(WIDTH, 1001)).to(DEVICE, torch.bfloat16)
        self.exact = copy.deepcopy(self.theirs).double()
        self.ours = replace_linear(copy.deepcopy(self.theirs))
        assert [type(it) for it in self.ours.modules() if isinstance(it, nn.Linear)] == [Linear] * 5

    def check(self, x: torch.Tensor, y: torch.Tensor) -> None:
        check_as_close(y, self.theirs(x), self.exact(x.double()))


def check_as_close(ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor) -> None:
    """No element is further from the model in f64 than twice the worst of PyTorch's."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert (ours - exact).abs().max() <= 2 * (theirs - exact).abs().max()


def tokens(seed: int) -> torch.Tensor:
    return normal(seed, (2, 37, WIDTH))


@torch.no_grad()
def test_eagerly_and_from_a_cuda_graph() -> None:
    models, x = Models(), tokens(1)
    models.check(x, models.ours(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = models.ours(x)
    for seed in (2, 3):
        x.copy_(tokens(seed))
        graph.replay()
        models.check(x, y)
        assert torch.equal(y, models.ours(x))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@torch.no_grad()
def test_compiled(mode: str) -> None:
    models = Models()
    compiled = torch.compile(models.ours, fullgraph=True, mode=mode)
    # `reduce-overhead` warms up, captures, and then replays.
    for x in map(tokens, range(4)):
        models.check(x, compiled(x))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_training(is_compiled: bool) -> None:
    models, x, grad = Models(), tokens(1), normal(2, (2, 37, 1001))
    torch.compile(models.ours, fullgraph=True, disable=not is_compiled)(x).backward(grad)
    models.theirs(x).backward(grad)
    models.exact(x.double()).backward(grad.double())
    for parameters in zip(models.ours.parameters(), models.theirs.parameters(), models.exact.parameters()):
        check_as_close(*[it.grad for it in parameters])
