"""Packed weights from NumPy's arrays. The Rust tests cover every format and kernel."""

from __future__ import annotations

import copy
import pickle
from typing import Any

import numpy as np
import pytest
from gemm_kernel import Kernel, quantise
from reference import BF16, E4M3, TRUNCATION, Exact, check_exact, doubles, integers, normal, powers_of_two, unpack_fp4
from weights import U4, nibbles, q8_0, u4

# N is no whole strip, and the last group is partial.
N, K = 21, 320
X = integers(1, (5, K), BF16)
STORED, W = u4(2, (N, K))


@pytest.mark.parametrize("act_order", [False, True])
def test_one_copy_serves_every_m_and_epilogue(act_order: bool) -> None:
    stored, w = u4(2, (N, K), act_order)
    packed = Kernel(U4).pack(**stored)
    assert (packed.n, packed.k, packed.experts, packed.device) == (N, K, None, "cpu")
    assert packed.nbytes > stored["b"].nbytes
    for array in stored.values():
        array.fill(0)
    for shape in [(K,), (0, K), (2, 3, K), (70, K)]:
        x = integers(3, shape, BF16)
        check_exact(Kernel(U4)(x, packed), doubles(x) @ w.T)
    biased, bias = Kernel(f"{U4}, epilogue: |acc, bias: per_col<f32>| acc + bias"), integers(4, N)
    poisoned = np.full((5, N + 3), np.nan, BF16)
    biased(X, packed, poisoned[:, :N], bias=bias)
    check_exact(poisoned[:, :N], doubles(X) @ w.T + bias)
    assert np.isnan(doubles(poisoned[:, N:])).all()


STRIDES = {
    "by columns": np.asfortranarray,
    "backwards": lambda it: np.flip(np.flip(it).copy()),
    "with gaps": lambda it: it.repeat(2, -1)[..., ::2],
    "padded and offset": lambda it: np.concatenate([it[..., :1], it], -1)[..., 1:],
}


@pytest.mark.parametrize("strides", STRIDES)
def test_any_strides(strides: str) -> None:
    kernel, (stored, w) = Kernel(U4), u4(2, (N, K), act_order=True)
    packed = kernel.pack(**{name: STRIDES[strides](it) for name, it in stored.items()})
    check_exact(kernel(X, packed), doubles(X) @ w.T)


def test_broadcast_rows() -> None:
    kernel = Kernel(U4)
    packed = kernel.pack(**{name: np.broadcast_to(it[:1], it.shape) for name, it in STORED.items()})
    check_exact(kernel(X, packed), doubles(X) @ W[[0] * N].T)


@pytest.mark.parametrize("act_order", [False, True])
def test_batches_and_experts(act_order: bool) -> None:
    strided, grouped = Kernel(f"{U4}, batch: strided"), Kernel(f"{U4}, batch: grouped")
    stored, w = u4(2, (3, N, K), act_order)
    packed, x = grouped.pack(**stored), integers(3, (3, 2, K), BF16)
    assert (packed.n, packed.k, packed.experts) == (N, K, 3)
    check_exact(strided(x, packed), doubles(x) @ w.swapaxes(1, 2))
    check_exact(strided(X, packed), doubles(X) @ w.swapaxes(1, 2))
    check_exact(strided(x, strided.pack(**STORED)), doubles(x) @ W.T)
    expected = (doubles(X) @ w.swapaxes(1, 2))[[0, 2, 2, 2, 0], range(5)]
    expected[4] = 0
    check_exact(grouped(X, packed, group_ends=np.int32([1, 1, 4])), expected)


def test_a_gated_epilogue_halves_n() -> None:
    kernel, (stored, w) = Kernel(f"{U4}, epilogue: |[gate, up]| gate - up"), u4(2, (18, K))
    check_exact(kernel(X, kernel.pack(**stored)), doubles(X) @ (w[::2] - w[1::2]).T)


def test_int8_and_gguf() -> None:
    codes, scales = integers(2, (N, K), np.int8), powers_of_two(3, N)
    kernel = Kernel("precision: bf16 * i8, scaling: none * row")
    check_exact(kernel(X, kernel.pack(codes, scale_b=scales)), doubles(X) @ doubles(codes).T * scales)
    kernel, (blocks, w) = Kernel("precision: bf16 * q8_0"), q8_0(2, (N, K))
    check_exact(kernel(X, kernel.pack(blocks)), doubles(X) @ w.T)


def test_fp8_activations() -> None:
    kernel = Kernel("precision: e4m3 * i4, scaling: row * group_128<bf16>")
    codes, x, scale_a = integers(2, (N, K), np.int8), integers(3, (5, K), E4M3), powers_of_two(4, (5, 1))
    y = kernel(x, kernel.pack(nibbles(codes), scale_b=STORED["scale_b"]), scale_a=scale_a)
    w = codes * doubles(STORED["scale_b"]).repeat(128, 1)[:, :K]
    Exact.product(x, w.T, TRUNCATION["precise"]).times(scale_a).check(y)


@pytest.mark.parametrize("scale_layout", ["strided", "swizzled"])
def test_nvfp4(scale_layout: Any) -> None:
    w = normal(2, (N, K))
    plain, stored = quantise(w, "nvfp4"), quantise(w, "nvfp4", scale_layout=scale_layout)
    spec = f"precision: bf16 * e2m1, scaling: none * nvfp4, layout: row * packed, scale_layout: {scale_layout}"
    kernel = Kernel(spec)
    packed = kernel.pack(stored.elements, scale_b=stored.scales, global_scale_b=stored.global_scale)
    b = unpack_fp4(plain.elements) * doubles(plain.scales).repeat(16, 1)
    Exact.product(X, b.T).times(plain.global_scale).check(kernel(X, packed))


@pytest.mark.parametrize(("n", "k"), [(0, K), (N, 0)])
def test_empty_weights(n: int, k: int) -> None:
    kernel = Kernel(U4)
    check_exact(kernel(X[:, :k], kernel.pack(**u4(2, (n, k))[0])), np.zeros((5, n)))


def test_they_are_shared_by_copies_and_never_stored() -> None:
    packed = Kernel(U4).pack(**STORED)
    assert copy.copy(packed) is packed and copy.deepcopy([packed])[0] is packed
    assert repr(packed).startswith(f"Packed(n={N}, k={K}, experts=None")
    with pytest.raises(TypeError, match="no stored format"):
        pickle.dumps(packed)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("b", STORED["b"].view(np.int32), TypeError, "is int32"),
        ("b", STORED["b"][0], ValueError, r"is \[160\]"),
        ("b", np.stack([STORED["b"]] * 2), ValueError, "is 2 batches"),
        ("b", [[1]], TypeError, "is a list"),
        ("scale_b", None, TypeError, "is missing"),
        ("scale_b", STORED["scale_b"].T, ValueError, "is 3x21"),
        ("scale_b", STORED["scale_b"].astype(np.float32), TypeError, "is float32"),
        ("zero_b", None, TypeError, "is missing"),
        ("zero_b", np.full((N, 3), 16, np.uint8), ValueError, "is 16 somewhere"),
        ("global_scale_b", np.float32(1), TypeError, "is given"),
        ("g_idx", np.zeros(K), TypeError, "is float64"),
        ("g_idx", np.zeros((K, 1), np.int32), ValueError, r"is \[320, 1\]"),
        ("g_idx", np.zeros(K - 1, np.int32), ValueError, "is 319 values"),
        ("g_idx", np.zeros(K, np.int32), ValueError, "is a list with 320 values in group 0"),
        ("g_idx", np.full(K, 2**32), ValueError, "is from 4294967296"),
    ],
)
def test_a_wrong_source_is_named(name: str, value: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=f"`{name}` {message}"):
        Kernel(U4).pack(**STORED | {name: value})


def test_a_wrong_call_is_named_and_writes_nothing() -> None:
    kernel, plain, out = Kernel(U4), Kernel("precision: bf16"), np.full((5, N), np.nan, BF16)
    packed = kernel.pack(**STORED)
    for call, error, message in [
        (lambda: plain.pack(X), TypeError, "takes `b` as it is stored"),
        (lambda: kernel.pack(**STORED | {"b": packed}), TypeError, "`b` is a Packed"),
        (lambda: plain(X, packed, out), TypeError, "`b` is packed"),
        (lambda: kernel(X, STORED["b"].T, out), TypeError, "`b` is of type ndarray"),
        (lambda: kernel(X, packed, out, scale_b=STORED["scale_b"]), TypeError, "`scale_b` is given"),
        (lambda: kernel(X[:, :128], packed, out), ValueError, "`b` is 320x21"),
        (lambda: Kernel("precision: bf16 * q8_0")(X, packed, out), ValueError, "`b` is .*u4.*q8_0"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert np.isnan(doubles(out)).all()
