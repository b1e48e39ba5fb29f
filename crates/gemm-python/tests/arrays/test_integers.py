"""`i8 * i8`."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest
from gemm_kernel import Kernel, quantise, scaled_mm

X = np.random.default_rng(1).normal(size=(5, 300)).astype(np.float32)
W = np.random.default_rng(2).normal(size=(24, 300)).astype(np.float32)


def test_an_int32_output_is_exact() -> None:
    a = np.random.default_rng(3).integers(100, 128, (3, 2001), np.int8)
    b = np.random.default_rng(4).integers(-128, -100, (9, 2001), np.int8)
    y = Kernel("precision: i8 -> i32")(a, b.T)
    assert y.dtype == np.int32
    assert np.array_equal(y, a.astype(np.int64) @ b.T.astype(np.int64))


@pytest.mark.parametrize("scaling", ["row", "tensor"])
def test_scaled_mm_scales_the_exact_sums(scaling: str) -> None:
    x, w = (quantise(it, scaling, dtype=np.int8) for it in (X, W))
    sums = x.elements.astype(np.int64) @ w.elements.T.astype(np.int64)
    expected = sums.astype(np.float32) * x.scales * w.scales.T
    y = scaled_mm(x.elements, w.elements.T, x.scales, w.scales.T)
    assert y.dtype == ml_dtypes.bfloat16
    assert np.array_equal(y, expected.astype(ml_dtypes.bfloat16))
