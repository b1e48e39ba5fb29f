"""`matmul`, `linear` and `scaled_mm`."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from cases import LAYOUTS, RECIPES, SHAPES, grid
from gemm_kernel import linear, matmul, quantise, scaled_mm
from numpy.lib.stride_tricks import as_strided
from reference import BF16, E4M3, E5M2, Exact, check_exact, doubles, integers, normal, powers_of_two, spread, unswizzle

F16 = np.float16


@pytest.mark.parametrize(("a_shape", "b_shape"), SHAPES)
def test_shapes_broadcast_as_in_numpy(a_shape: Any, b_shape: Any) -> None:
    a, b = integers(1, a_shape, F16), integers(2, b_shape, F16)
    expected = doubles(a) @ doubles(b)
    check_exact(matmul(a, b), expected)
    out = np.full(expected.shape, np.nan, F16)
    assert matmul(a, b, out=out) is out
    check_exact(out, expected)


@pytest.mark.parametrize("dtype", [F16, BF16, np.float32, np.float64])
def test_each_type_keeps_its_bound(dtype: Any) -> None:
    a, w, bias = normal(1, (2, 9, 70), dtype), normal(2, (24, 70), dtype), normal(3, 24, dtype)
    y = linear(a, w, bias)
    assert y.dtype == dtype
    Exact.product(a, w.T, unit=2.0**-52 if dtype == np.float64 else 2.0**-24).plus(bias).check(y)


@pytest.mark.parametrize(("m", "n", "k"), [(5, 7, 9), (1, 7, 9), (5, 1, 9), (5, 7, 1)])
def test_any_strides_work_and_only_the_output_is_written(m: int, n: int, k: int) -> None:
    for a_layout, b_layout, out_layout in itertools.product(LAYOUTS.values(), repeat=3):
        a = a_layout(lambda *shape: integers(1, shape, F16), m, k)
        b = b_layout(lambda *shape: integers(2, shape, F16), k, n)
        out = out_layout(lambda *shape: np.full(shape, np.nan, F16), m, n)
        check_exact(matmul(a, b, out=out), doubles(a) @ doubles(b))
        assert np.isfinite(out if out.base is None else out.base).sum() == m * n


def test_reversed_repeated_overlapping_and_unaligned_views() -> None:
    x = integers(1, (8, 8), F16)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), F16, offset=1).reshape(8, 8)
    records = np.zeros((8, 8), [("pad", "u1"), ("value", F16)])
    records["value"] = x
    repeated = [np.broadcast_to(it, (8, 8)) for it in (x[0], x[:, :1], x[0, 1])]
    for view in [x[::-1], x[:, ::-1], as_strided(x, (8, 8), (2, 2)), unaligned, records["value"], *repeated]:
        check_exact(matmul(view, x), doubles(view) @ doubles(x))
        check_exact(matmul(x, view), doubles(x) @ doubles(view))
    for out in [np.empty_like(x)[::-1, ::-1], records["value"]]:
        check_exact(matmul(x, x, out=out), doubles(x) @ doubles(x))


def test_batches_at_any_strides() -> None:
    heads = integers(1, (5, 3, 8), F16).transpose(1, 0, 2)
    expected = doubles(heads) @ doubles(heads).swapaxes(1, 2)
    for axes in itertools.permutations(range(3)):
        out = np.full(np.take((3, 5, 5), axes), np.nan, F16).transpose(np.argsort(axes))
        check_exact(matmul(heads, heads.swapaxes(1, 2), out=out), expected)
    check_exact(matmul(heads, heads[0].T), doubles(heads) @ doubles(heads[0]).T)


def test_the_output_may_be_an_input() -> None:
    x = integers(1, (150, 150), F16)
    expected = doubles(x) @ doubles(x)
    check_exact(matmul(x, x, out=x), expected)


def test_threads_share_the_kernels() -> None:
    def work(seed: int) -> None:
        a, b = integers(seed, (9, 20)), integers(seed + 1, (20, 3 + seed))
        check_exact(matmul(a, b), doubles(a) @ doubles(b))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_recipe_follows_from_the_scales(recipe: str) -> None:
    (m, n, k), blocks = (130, 136, 260), RECIPES[recipe]
    x, w = integers(1, (m, k), E4M3), integers(2, (n, k), E5M2)
    scales = [powers_of_two(rows, grid(block, rows, k)) for block, rows in zip(blocks, (m, n))]
    a, b = (doubles(it) * spread(scale, block, *it.shape) for it, scale, block in zip((x, w), scales, blocks))
    check_exact(scaled_mm(x, w.T, scales[0], scales[1].T, out_dtype=np.float32), a @ b.T)


def test_a_scale_for_each_column_is_not_taken_for_blocks() -> None:
    # With as many columns as blocks of K, the two recipes differ only by a transposition.
    x, w, scales = integers(1, (4, 256), E4M3), integers(2, (2, 256), E4M3), np.float32([[1, 0.25]])
    by_column, by_block = doubles(w) * scales.T, doubles(w) * scales.repeat(128, 1)
    for scale_b, b in [(scales, by_column), (scales[0], by_column), (scales.T, by_block)]:
        check_exact(scaled_mm(x, w.T, np.float32(1), scale_b, out_dtype=np.float32), doubles(x) @ b.T)


def test_mx_scales_are_swizzled() -> None:
    a, b = (quantise(normal(rows, (rows, 96)), "mx", scale_layout="swizzled") for rows in (5, 40))
    x, w = (doubles(it.elements) * unswizzle(it.scales, len(it.elements), 3).repeat(32, 1) for it in (a, b))
    Exact.product(x, w.T).check(scaled_mm(a.elements, b.elements.T, a.scales, b.scales, out_dtype=np.float32))


def test_the_output_has_the_inputs_type_and_only_fp8_takes_scale_result() -> None:
    x, w, bias = integers(1, (5, 32), E4M3), integers(2, (32, 16), E4M3), integers(3, 16, BF16)
    one, quarter = np.float32(1), np.float32(0.25)
    expected = doubles(x) @ doubles(w) + doubles(bias)
    narrow = scaled_mm(x, w, one, one, bias, quarter)
    assert narrow.dtype == E4M3
    check_exact(narrow, expected / 4)
    check_exact(scaled_mm(x, w, one, one, bias, quarter, BF16, True), expected)
    check_exact(scaled_mm(x, w, one, one, bias, quarter, out=np.empty((16, 5), BF16).T), expected)


X, NARROW, ONE = np.ones((4, 4), F16), np.ones((4, 4), E4M3), np.float32(1)
READ_ONLY = np.frombuffer(bytes(32), F16).reshape(4, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: matmul([[1.0]], X), TypeError, "`input` is a list"),
        (lambda: matmul(X, None), TypeError, "`other` is a NoneType"),
        (lambda: matmul(X, X[0, 0]), ValueError, "`other` is a scalar"),
        (lambda: matmul(X, X[:3]), ValueError, r"`other` is \[3, 4\], and needs to be \[4\] or"),
        (lambda: matmul(X.reshape(2, 2, 4), np.ones((3, 4, 4), F16)), ValueError, "`other` .* broadcastable"),
        (lambda: matmul(X, X.astype(BF16)), TypeError, "`other` is bfloat16, and needs to be float16"),
        (lambda: matmul(X.astype(int), X), TypeError, "`input` is int64"),
        (lambda: matmul(X.astype(">f2"), X), TypeError, "`input` is >f2"),
        (lambda: matmul(X, X, out=X[:3].copy()), ValueError, r"`out` is \[3, 4\], and needs to be \[4, 4\]"),
        (lambda: matmul(X, X, out=X.astype(BF16)), TypeError, "`out` is bfloat16"),
        (lambda: matmul(X, X, out=READ_ONLY), ValueError, "`out` is read-only"),
        (lambda: matmul(X, X[0], out=READ_ONLY[0]), ValueError, "`out` is read-only"),
        (lambda: matmul(X, X, out=as_strided(X.copy(), (4, 4), (0, 2))), ValueError, "`out` is expanded"),
        (lambda: matmul(X, X[0], out=as_strided(X.copy(), (4,), (0,))), ValueError, "`out` is expanded"),
        (lambda: matmul(X[0], X[0], out=F16(0)), ValueError, "`out` is read-only"),
        (lambda: linear(X, X[None]), ValueError, r"`weight` is \[1, 4, 4\]"),
        (lambda: linear(X[:, :3], X), ValueError, r"`input` is \[4, 3\], and needs to be \[..., 4\]"),
        (lambda: linear(X, X, X[:2, :2]), ValueError, r"`bias` is \[2, 2\], and needs to be \[4\]"),
        (lambda: scaled_mm(X, NARROW, ONE, ONE), TypeError, "`input` is float16"),
        (lambda: scaled_mm(NARROW, NARROW[:3], ONE, ONE), ValueError, "`mat2` is 3x4, .* `input` is 4x4"),
        (lambda: scaled_mm(NARROW, NARROW, 1.0, ONE), TypeError, "`scale_a` is a float"),
        (lambda: scaled_mm(NARROW, NARROW, ONE, np.ones(3, "f")), ValueError, "`scale_b` is 3x1 f32, .* for `row`"),
        (lambda: scaled_mm(NARROW, NARROW, ONE, np.ones((4, 1), "f")), ValueError, r"`scale_b\.T` is 1x4 .* 4x1"),
        (lambda: scaled_mm(NARROW, NARROW, np.ones(3, "f"), ONE), ValueError, "swizzled e8m0 for `mx`"),
        (lambda: scaled_mm(NARROW, X.astype(np.int8), ONE, ONE), TypeError, "`mat2` is int8, .* float8_e4m3fn"),
        (lambda: scaled_mm(NARROW, NARROW, ONE, np.ones(1, int)), TypeError, "`scale_b` is int64"),
        (lambda: scaled_mm(NARROW, NARROW, ONE, ONE, scale_result=X), ValueError, "`scale_result`"),
        (lambda: scaled_mm(NARROW, NARROW, ONE, ONE, out_dtype=np.int8), TypeError, "`out_dtype` is int8"),
    ],
)
def test_a_wrong_argument_is_named(call: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        call()
