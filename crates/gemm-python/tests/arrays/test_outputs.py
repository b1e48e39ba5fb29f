"""`Kernel`, with further outputs."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from gemm_kernel import Kernel, quantise
from reference import BF16, check_exact, doubles, integers

EVERY_OUTPUT = """
    precision: bf16 -> f32,
    epilogue: |acc, shift: per_row<i32>, h: &mut matrix<f32>, token: &mut row_argmax, columns: &mut col_sum| {
        *h = acc + shift;
        *token = acc;
        *columns = acc;
        -acc
    },
"""
REDUCTIONS = """
    epilogue: |acc, rows: &mut row_sum, columns: &mut col_sum, top: &mut max_abs| {
        *rows = acc;
        *columns = acc;
        *top = acc;
    },
"""


def operands(*leading: int) -> dict[str, Any]:
    return {
        "a": integers(1, (*leading, 24), BF16),
        "b": integers(2, (10, 24), BF16).T,
        "shift": integers(3, leading, np.int32),
    }


def check_every_output(args: dict[str, Any], outputs: Any) -> None:
    acc, (out, h, token, columns) = doubles(args["a"]) @ doubles(args["b"]), outputs
    check_exact(out, -acc)
    check_exact(h, acc + args["shift"][..., None])
    check_exact(columns, acc.reshape(-1, 10).sum(0))
    assert token.dtype == np.int32 and np.array_equal(token, acc.argmax(-1))


@pytest.mark.parametrize("leading", [(), (6,), (2, 3), (0, 3)])
def test_outputs_are_allocated_and_returned_in_order(leading: tuple[int, ...]) -> None:
    kernel, args = Kernel(EVERY_OUTPUT), operands(*leading)
    assert kernel.outputs == ("out", "h", "token", "columns")
    check_every_output(args, kernel(**args))


def test_any_output_may_be_given_at_any_strides() -> None:
    args, both, tokens = operands(2, 3), np.full((2, 3, 21), np.nan, np.float32), np.full((2, 3, 2), -7, np.int32)
    given = {"out": both[..., :10], "h": both[..., 11:], "token": tokens[..., 1]}
    outputs = Kernel(EVERY_OUTPUT)(**args, **given)
    assert all(it is mine for it, mine in zip(outputs, given.values()))
    check_every_output(args, outputs)
    assert np.isnan(both[..., 10]).all() and (tokens[..., 0] == -7).all()


def test_an_output_may_replace_an_input() -> None:
    kernel = Kernel("precision: bf16, epilogue: |acc, skip: matrix<f32>, h: &mut matrix<f32>| { *h = acc + skip; }")
    a, b, _ = operands(6).values()
    skip = integers(4, (6, 10))
    expected = doubles(a) @ doubles(b) + skip
    assert kernel(a, b, skip=skip, h=skip) is skip
    check_exact(skip, expected)


def test_reductions_lead_with_the_batch_or_the_expert() -> None:
    a, b, _ = operands(2, 3).values()
    acc = doubles(a) @ doubles(b)
    expected = acc.sum(2), acc.sum(1), np.abs(acc).max((1, 2))[:, None]
    for ours, exact in zip(Kernel(f"precision: bf16, batch: strided, {REDUCTIONS}")(a, b), expected, strict=True):
        check_exact(ours, exact)

    ends = np.array([2, 2, 5], np.int32)
    rows, columns, top = Kernel(f"precision: bf16, batch: grouped, {REDUCTIONS}")(a, b, group_ends=ends)
    *groups, spare = np.split(acc.reshape(6, 10), ends)
    spare[:] = 0
    check_exact(rows, acc.sum(2))
    check_exact(columns, [it.sum(0) for it in groups])
    check_exact(top, [[np.abs(it).max(initial=0)] for it in groups])


@pytest.mark.parametrize("batch", ["single", "strided"])
def test_a_quantised_output_is_what_quantise_gives(batch: str) -> None:
    kernel = Kernel(f"precision: bf16 -> e4m3, scaling: none -> block_1x128, batch: {batch}")
    a, b = integers(1, (2, 3, 24), BF16), integers(2, (200, 24), BF16).T
    expected = quantise((doubles(a) @ doubles(b)).astype(np.float32), "block_1x128")
    elements, scales = kernel(a, b)
    assert np.array_equal(elements.view(np.uint8), expected.elements.view(np.uint8))
    assert np.array_equal(scales, expected.scales) and scales.strides == expected.scales.strides

    spaced = np.zeros((2, 3, 4), np.float32)
    kernel(a, b, scale_out=spaced[..., ::2])
    assert np.array_equal(spaced[..., ::2], scales) and not spaced[..., 1::2].any()


def test_a_wrong_output_is_named_and_nothing_is_written() -> None:
    kernel, args, wide = Kernel(EVERY_OUTPUT), operands(2, 3), np.zeros((2, 3, 20), np.float32)
    cases: list[tuple[dict[str, Any], type[Exception], str]] = [
        ({"token": np.zeros((2, 3), np.int64)}, TypeError, "`token` is int64, and needs to be int32"),
        ({"token": np.zeros((3, 2), np.int32)}, ValueError, "led by the same dimensions"),
        ({"columns": np.zeros(9, np.float32)}, ValueError, "`columns` is 9x1 f32, and needs to be a vector of 10"),
        ({"columns": np.broadcast_to(np.float32(0), 10)}, ValueError, "`columns` is read-only"),
        ({"h": wide[..., 9:19]}, ValueError, "`h` is in the memory of `out`"),
        ({"h": wide[..., :10]}, ValueError, "`h` is in the memory of `out`"),
        ({"scale_out": wide}, TypeError, "`scale_out` is given"),
    ]
    for given, error, message in cases:
        with pytest.raises(error, match=message):
            kernel(**args, out=wide[..., :10], **given)
    with pytest.raises(TypeError, match="`out` is given"):
        Kernel(f"precision: bf16, {REDUCTIONS}")(args["a"], args["b"], wide)
    assert not wide.any()
