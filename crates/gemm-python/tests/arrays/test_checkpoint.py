"""Layers from files. The Rust tests cover every convention."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
from gemm_kernel import Checkpoint, Kernel, Layer, Packed
from models import EXPERT_BIASES, EXPERT_WEIGHTS, EXPERTS, LAYERS, K, N, gptq, write, write_gguf, write_gptq
from reference import BF16, E4M3, check_exact, doubles, integers

X = integers(1, (4, K), BF16)


@pytest.fixture
def checkpoint(tmp_path: Path) -> Checkpoint:
    return Checkpoint(write(tmp_path))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_whole_result(checkpoint: Checkpoint, name: str) -> None:
    layer, (weights, bias) = checkpoint.layer(name), LAYERS[name]
    assert (layer.n, layer.k, layer.experts) == (N, K, None)
    kernel = Kernel(layer.spec(X.dtype))
    for arguments in (layer.load(kernel), layer.tensors()):
        check_exact(kernel(X, **arguments), doubles(X) @ weights.T + bias)


def test_experts_load_together_or_alone(checkpoint: Checkpoint) -> None:
    expected = doubles(X) @ EXPERT_WEIGHTS.swapaxes(1, 2) + EXPERT_BIASES[:, None]
    layer = checkpoint.layer("experts.down_proj")
    assert layer.experts == EXPERTS
    y = Kernel(layer.spec("bf16"))(X, group_ends=np.int32([1, 1, 4]), **layer.tensors())
    check_exact(y, expected[[0, 2, 2, 2], range(4)])
    one = checkpoint.layer("experts.down_proj", expert=1)
    check_exact(Kernel(one.spec("bfloat16"))(X, **one.tensors()), expected[1])


@pytest.mark.parametrize("name", ["blocks", "static", "nvfp4"])
@pytest.mark.parametrize("packed", [False, True])
def test_narrow_floats_are_packed_if_the_kernel_says_so(checkpoint: Checkpoint, name: str, packed: bool) -> None:
    layer = checkpoint.layer(name)
    kernel = Kernel(layer.spec(BF16, packed=packed))
    weights = layer.load(kernel)
    assert isinstance(weights["b"], Packed) == packed
    check_exact(kernel(X, **weights), doubles(X) @ LAYERS[name][0].T)


def test_packed_experts(checkpoint: Checkpoint) -> None:
    layer, expected = checkpoint.layer("experts.down_proj"), doubles(X) @ EXPERT_WEIGHTS.swapaxes(1, 2)
    kernel = Kernel(layer.spec(BF16, packed=True))
    y = kernel(X, group_ends=np.int32([1, 1, 4]), **layer.load(kernel))
    check_exact(y, (expected + EXPERT_BIASES[:, None])[[0, 2, 2, 2], range(4)])


@pytest.mark.parametrize("act_order", [False, True])
def test_gptq_alone_and_as_experts(tmp_path: Path, act_order: bool) -> None:
    (first, w0), (second, w1) = (gptq(it, f"experts.{it}.up", act_order) for it in range(2))
    checkpoint = Checkpoint(write_gptq(tmp_path, first | second))
    y0 = doubles(X) @ w0.T + doubles(first["experts.0.up.bias"])
    y1 = doubles(X) @ w1.T + doubles(second["experts.1.up.bias"])
    for layer, named, expected in [
        (checkpoint.layer("experts.1.up"), {}, y1),
        (checkpoint.layer("experts.*.up"), {"group_ends": np.int32([3, 4])}, np.vstack([y0[:3], y1[3:]])),
    ]:
        kernel = Kernel(layer.spec(BF16))
        check_exact(kernel(X, **named, **layer.load(kernel)), expected)
        stored = layer.tensors()
        bias = stored.pop("bias")
        check_exact(kernel(X, kernel.pack(**stored), bias=bias, **named), expected)


def test_gguf_experts(tmp_path: Path) -> None:
    weights = write_gguf(tmp_path / "model.gguf", "blk.0.ffn_up_exps.weight", (2, N, K))
    layer = Checkpoint(tmp_path / "model.gguf").layer("blk.0.ffn_up_exps")
    kernel = Kernel(layer.spec(BF16))
    y = kernel(X, group_ends=np.int32([1, 4]), **layer.load(kernel))
    check_exact(y, (doubles(X) @ weights.swapaxes(1, 2))[[0, 1, 1, 1], range(4)])


def test_a_kernel_must_fit_the_layer(checkpoint: Checkpoint, tmp_path: Path) -> None:
    layer = checkpoint.layer("blocks")
    with pytest.raises(ValueError, match="block_128x128"):
        layer.load(Kernel("precision: bf16 * q4_k"))
    with pytest.raises(TypeError, match="`kernel` is of type str"):
        layer.load(layer.spec(BF16))
    with pytest.raises(ValueError, match="nothing to pack"):
        checkpoint.layer("plain").spec(BF16, packed=True)
    (tmp_path / "gptq").mkdir()
    layer = Checkpoint(write_gptq(tmp_path / "gptq", gptq(1, "gate_up_proj", False)[0])).layer(
        "gate_up_proj", bias=False
    )
    with pytest.raises(ValueError, match="does not interleave"):
        layer.load(Kernel(layer.spec(BF16) + ", epilogue: |[gate, up]| gate * up"))
    with pytest.raises(TypeError, match="`pack`, or with `Layer.load`"):
        Kernel(layer.spec(BF16))(X, **layer.tensors())


def test_a_gated_epilogue_needs_rows_that_alternate(tmp_path: Path) -> None:
    w, kernel = integers(2, (N, K), BF16), Kernel("precision: bf16 -> f32, epilogue: |[gate, up]| gate - up")
    checkpoint, y = Checkpoint(write(tmp_path, {"gate_up_proj.weight": w})), doubles(X) @ doubles(w).T
    halves = checkpoint.layer("gate_up_proj")
    with pytest.raises(ValueError, match=r"does not interleave .* `interleaved=True`"):
        halves.load(kernel)
    with pytest.raises(TypeError, match="kernel"):
        halves.load()
    b = halves.tensors()["b"].reshape(K, 2, N // 2).swapaxes(1, 2).reshape(K, N)
    check_exact(kernel(X, b), y[:, : N // 2] - y[:, N // 2 :])
    check_exact(kernel(X, **halves.pair_halves().load(kernel)), y[:, : N // 2] - y[:, N // 2 :])
    swapped = Layer.pair(halves.shard_n(1, 2), halves.slice_n(0, N // 2))
    check_exact(kernel(X, **swapped.load(kernel)), y[:, N // 2 :] - y[:, : N // 2])
    pairs = checkpoint.layer("gate_up_proj", interleaved=True)
    check_exact(kernel(X, **pairs.load(kernel)), y[:, ::2] - y[:, 1::2])


def test_pairs_follow_the_declared_distance(tmp_path: Path) -> None:
    w = integers(2, (128, K), BF16)
    kernel = Kernel("precision: bf16 -> f32, pair_distance: 32, epilogue: |[gate, up]| gate - up")
    halves, y = Checkpoint(write(tmp_path, {"w13.weight": w})).layer("w13"), doubles(X) @ doubles(w).T
    check_exact(kernel(X, **halves.pair_halves(32).load(kernel)), y[:, :64] - y[:, 64:])
    swapped = Layer.pair(halves.shard_n(1, 2), halves.shard_n(0, 2), distance=32)
    check_exact(kernel(X, **swapped.load(kernel)), y[:, 64:] - y[:, :64])
    with pytest.raises(ValueError, match="`pair_distance: 1`"):
        halves.pair_halves().load(kernel)


def test_layers_stack_and_shard(tmp_path: Path) -> None:
    (q, q_weights), (k, k_weights) = gptq(1, "q", False), gptq(2, "k", False)
    checkpoint = Checkpoint(write_gptq(tmp_path, q | k))
    layer = Layer.stack([checkpoint.layer("q", bias=False), checkpoint.layer("k")])
    weights, bias = np.concatenate([q_weights, k_weights]), np.concatenate([np.zeros(N), doubles(k["k.bias"])])
    for shard, start, stop in [(layer.slice_k(0, 192), 0, 192), (layer.shard_k(3, 4), 192, K)]:
        kernel, x = Kernel(shard.spec(BF16)), X[:, start:stop]
        check_exact(kernel(x, **shard.load(kernel)), doubles(x) @ weights[:, start:stop].T + bias * (start == 0))
    with pytest.raises(ValueError, match="multiple of 16"):
        layer.slice_k(8, K)
    with pytest.raises(ValueError, match="counted from 0"):
        layer.shard_n(-1, 2)
    with pytest.raises(TypeError, match="layers"):
        Layer.stack(["q", "k"])


def test_nothing_is_left_out_silently(checkpoint: Checkpoint) -> None:
    with pytest.raises(TypeError, match="`bias` is given"):
        Kernel("precision: bf16")(X, **checkpoint.layer("plain").tensors())
    unbiased = checkpoint.layer("plain", bias=False)
    check_exact(Kernel(unbiased.spec(BF16))(X, **unbiased.tensors()), doubles(X) @ LAYERS["plain"][0].T)

    static = checkpoint.layer("static")
    kernel, narrow = Kernel(static.spec(E4M3)), X.astype(np.float32).astype(E4M3)
    with pytest.raises(TypeError, match="`scale_a` is missing"):
        kernel(narrow, **static.load(kernel))
    with pytest.raises(ValueError, match=r"has an input scale .* `scaling: tensor \* tensor`"):
        static.load(Kernel("precision: e4m3 -> bf16, scaling: none * tensor"))
    y = kernel(narrow, scale_a=np.float32(static.input_scale), **static.load(kernel))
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
    assert list(Checkpoint(tmp_path, ignore=["plain.bias"]).layer("plain").tensors()) == ["b"]
