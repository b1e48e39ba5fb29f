"""The quantisers, against their rules as the manual states them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from cases import ROW, SQUARE, STRIP, TENSOR, grid
from gemm_kernel import Kernel, quantise
from reference import BF16, E4M3, E5M2, check_exact, doubles, normal, spread, unpack_fp4, unswizzle

ROWS, K = 130, 288
X = normal(1, (ROWS, K), BF16)


def amax(block: Any) -> Any:
    (down, across), (height, depth) = grid(block, ROWS, K), (block[0] or ROWS, block[1] or K)
    padded = np.pad(np.abs(X.astype(np.float32)), [(0, down * height - ROWS), (0, across * depth - K)])
    return padded.reshape(down, height, across, depth).max((1, 3))


def check_fp8(elements: Any, scales: Any, block: Any) -> None:
    check_exact(elements, X.astype(np.float32) * (1 / spread(scales, block, ROWS, K).astype(np.float32)))


@pytest.mark.parametrize(
    ("scaling", "block"), [("tensor", TENSOR), ("row", ROW), ("block_1x128", STRIP), ("block_128x128", SQUARE)]
)
def test_fp8_with_f32_scales(scaling: str, block: Any) -> None:
    elements, scales, global_scale = quantise(X, scaling)
    assert (elements.dtype, global_scale) == (E4M3, None)
    check_exact(scales, amax(block) / np.float32(448))
    check_fp8(elements, scales, block)

    elements, scales, _ = quantise(X.T.copy().T, scaling, dtype=E5M2, rule="power_of_two")
    assert elements.dtype == E5M2
    check_exact(scales, np.exp2(np.ceil(np.log2(doubles(amax(block)) / 57344))))
    check_fp8(elements, scales, block)


def test_mx_by_either_rule_and_in_either_layout() -> None:
    largest = doubles(amax((1, 32)))
    elements, scales, _ = quantise(X, "mx")
    assert np.array_equal(doubles(scales), np.exp2(np.floor(np.log2(largest)) - 8))
    check_fp8(elements, scales, (1, 32))

    elements, swizzled, _ = quantise(X, "mx", rule="round_up", scale_layout="swizzled")
    assert swizzled.shape == (256, 12)
    assert np.array_equal(unswizzle(swizzled, ROWS, 9), np.exp2(np.ceil(np.log2(largest / 448))))
    check_fp8(elements, unswizzle(swizzled, ROWS, 9), (1, 32))


@pytest.mark.parametrize(("scaling", "depth"), [("mxfp4", 32), ("nvfp4", 16), ("nvfp4_single_scale", 16)])
def test_fp4_is_two_to_a_byte(scaling: str, depth: int) -> None:
    elements, scales, global_scale = quantise(X, scaling)
    assert (elements.shape, global_scale is not None) == ((ROWS, K // 2), scaling == "nvfp4")
    step = spread(scales, (1, depth), ROWS, K) * (1 if global_scale is None else global_scale)
    # Half of the widest gap, which is from 4 to 6, after saturating.
    assert (np.abs(unpack_fp4(elements) - (doubles(X) / step).clip(-6, 6)) <= 1.0001).all()


def test_a_given_scale_is_used_and_returned() -> None:
    given = np.float32([0.125])
    elements, scales, global_scale = quantise(X, "tensor", given_scale=given)
    assert scales is given and global_scale is None
    check_exact(elements, doubles(X) * 8)
    _, scales, global_scale = quantise(X, "nvfp4", given_scale=given)
    assert global_scale is given
    check_exact(scales, amax((1, 16)) / np.float32(0.75))


@pytest.mark.parametrize("scaling", ["row", "block_1x128", "mxfp4"])
def test_scales_of_rows_keep_the_leading_dimensions(scaling: str) -> None:
    flat, shaped = quantise(X[:6], scaling), quantise(X[:6].reshape(2, 3, K), scaling)
    for one, other in zip(flat[:2], shaped[:2]):
        assert other.shape == (2, 3, one.shape[1])
        assert one.tobytes() == other.tobytes()
    assert quantise(X[0], scaling).scales.tobytes() == flat.scales[0].tobytes()
    assert quantise(X[:0], scaling).scales.shape == (0, flat.scales.shape[1])


@pytest.mark.parametrize(
    ("x", "scaling", "options", "error", "message"),
    [
        (X.astype(np.float64), "row", {}, TypeError, "`input` is float64"),
        (X, 128, {}, TypeError, "`scaling` is of type int"),
        (X, "row", {"dtype": 8}, TypeError, "`dtype` is of type int"),
        (X.astype(np.int64), "row", {}, TypeError, "`input` is int64"),
        (X[:, :5], "mxfp4", {}, ValueError, "`input` is 130x5, and needs to be an even"),
        (X, "rows", {}, ValueError, '`scaling` is "rows"'),
        (X, "none", {}, ValueError, '`scaling` is "none"'),
        (X, "mxfp4", {"dtype": E4M3}, TypeError, "`dtype` is float8_e4m3fn"),
        (X, "row", {"rule": "ocp"}, ValueError, '`rule` is "ocp"'),
        (X, "row", {"scale_layout": "swizzled"}, ValueError, "`scale_layout`"),
        (X, "row", {"given_scale": np.float32(1)}, ValueError, "`given_scale` is given"),
        (X, "tensor", {"given_scale": np.ones(2, np.float32)}, ValueError, "`given_scale` is 1x2"),
    ],
)
def test_a_wrong_argument_is_named(x: Any, scaling: str, options: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        quantise(x, scaling, **options)


def test_int8_is_made_and_multiplied() -> None:
    elements, scales, _ = quantise(X, "row", dtype=np.int8)
    check_exact(scales, amax(ROW) / np.float32(127))
    assert np.array_equal(elements, np.rint(X.astype(np.float32) * (1 / scales)))
    y = Kernel("precision: i8 -> i32")(elements, elements[:8].T)
    assert y.dtype == np.int32 and np.array_equal(y, doubles(elements) @ doubles(elements[:8]).T)
