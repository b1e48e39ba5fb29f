"""Shapes and strides that the tests of NumPy and of PyTorch share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Each of `torch.matmul`'s cases, and then each kind of empty product.
SHAPES = [
    ((9,), (9,)),
    ((5, 9), (9,)),
    ((9,), (9, 7)),
    ((5, 9), (9, 7)),
    ((1, 1), (1, 1)),
    ((5, 1), (1, 7)),
    ((2, 3, 5, 9), (9, 7)),
    ((2, 5, 9), (9,)),
    ((9,), (2, 3, 9, 7)),
    ((5, 9), (3, 9, 7)),
    ((3, 5, 9), (3, 9, 7)),
    ((1, 5, 9), (1, 9, 7)),
    ((1, 5, 9), (3, 9, 7)),
    ((3, 5, 9), (1, 9, 7)),
    ((2, 1, 5, 9), (3, 9, 7)),
    ((0, 9), (9, 7)),
    ((5, 9), (9, 0)),
    ((5, 0), (0, 7)),
    ((0,), (0,)),
    ((0, 5, 9), (0, 9, 7)),
    ((1, 5, 9), (0, 9, 7)),
    ((2, 0, 9), (9, 7)),
    ((2, 5, 0), (2, 0, 7)),
]

# Makes a matrix of some rows and columns from a function that gives a dense tensor of any shape.
Layout = Callable[[Callable[..., Any], int, int], Any]

LAYOUTS: dict[str, Layout] = {
    "rows": lambda new, rows, cols: new(rows, cols),
    "columns": lambda new, rows, cols: new(cols, rows).T,
    "padded rows": lambda new, rows, cols: new(rows + 1, cols + 3)[1:, 1 : cols + 1],
    "padded columns": lambda new, rows, cols: new(cols, rows + 5)[:, 3 : rows + 3].T,
    "gaps": lambda new, rows, cols: new(2 * rows, 3 * cols)[::2, ::3],
}

# The rows and the run of K that share a scale. None is all of them.
TENSOR, ROW, STRIP, SQUARE = (None, None), (1, None), (1, 128), (128, 128)
RECIPES = {
    "tensorwise": (TENSOR, TENSOR),
    "rowwise": (ROW, ROW),
    "block_1x128_128x128": (STRIP, SQUARE),
    "block_128x128_1x128": (SQUARE, STRIP),
    "block_1x128_1x128": (STRIP, STRIP),
}


def grid(block: tuple[int | None, int | None], rows: int, k: int) -> tuple[int, int]:
    return -(-rows // (block[0] or rows)), -(-k // (block[1] or k))
