"""Layers from files. The Rust tests cover every convention."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
from gemm_kernel import Checkpoint, Kernel
from models import EXPERT_BIASES, EXPERT_WEIGHTS, EXPERTS, LAYERS, K, N, write
from reference import BF16, E4M3, check_exact, doubles, integers

X = integers(1, (4, K), BF16)


@pytest.fixture
def checkpoint(tmp_path: Path) -> Checkpoint:
    return Checkpoint(write(tmp_path))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_whole_result(checkpoint: Checkpoint, name: str) -> None:
    layer, (weights, bias) = checkpoint.layer(name), LAYERS[name]
    assert (layer.n, layer.k, layer.experts) == (N, K, None)
    check_exact(Kernel(layer.spec(X.dtype))(X, **layer.load()), doubles(X) @ weights.T + bias)


def test_experts_load_together_or_alone(checkpoint: Checkpoint) -> None:
    expected = doubles(X) @ EXPERT_WEIGHTS.swapaxes(1, 2) + EXPERT_BIASES[:, None]
    layer = checkpoint.layer("experts.down_proj")
    assert layer.experts == EXPERTS
    y = Kernel(layer.spec("bf16"))(X, group_ends=np.int32([1, 1, 4]), **layer.load())
    check_exact(y, expected[[0, 2, 2, 2], range(4)])
    one = checkpoint.layer("experts.down_proj", expert=1)
    check_exact(Kernel(one.spec("bfloat16"))(X, **one.load()), expected[1])


def test_nothing_is_left_out_silently(checkpoint: Checkpoint) -> None:
    with pytest.raises(TypeError, match="`bias` is given"):
        Kernel("precision: bf16")(X, **checkpoint.layer("plain").load())
    unbiased = checkpoint.layer("plain", bias=False)
    check_exact(Kernel(unbiased.spec(BF16))(X, **unbiased.load()), doubles(X) @ LAYERS["plain"][0].T)

    static = checkpoint.layer("static")
    kernel, narrow = Kernel(static.spec(E4M3)), X.astype(np.float32).astype(E4M3)
    with pytest.raises(TypeError, match="`scale_a` is missing"):
        kernel(narrow, **static.load())
    y = kernel(narrow, scale_a=np.float32(static.input_scale), **static.load())
    check_exact(y, doubles(X) / 4 @ LAYERS["static"][0].T)


def test_faults_give_their_cause(checkpoint: Checkpoint, tmp_path: Path) -> None:
    with pytest.raises(OSError, match="absent"):
        Checkpoint(tmp_path / "absent")
    with pytest.raises(ValueError, match="no layer `plane`"):
        checkpoint.layer("plane")
    with pytest.raises(ValueError, match="no expert 3"):
        checkpoint.layer("experts.down_proj", expert=3)
    with pytest.raises(ValueError, match="does not fit"):
        checkpoint.layer("blocks", spec="precision: bf16")
    assert list(Checkpoint(tmp_path, ignore=["plain.bias"]).layer("plain").load()) == ["b"]
