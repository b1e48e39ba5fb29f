"""Products in f64, and how far from them a kernel may be. It shares no code with the kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
# What the FP8 tensor cores add to the bound on N(0,1) data. `fast` promises none, so its figure is only an allowance.
TRUNCATION = {"precise": 2.0**-9, "fast": 2.0**-7}
TF32_ROUNDING = 2.0**-10
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def doubles(x: Any) -> Doubles:
    """The values of an array, or of a tensor of PyTorch."""
    if hasattr(x, "detach"):
        x = x.detach().cpu()
        x = (x if x.element_size() == 8 else x.float()).numpy()
    return np.asarray(x).astype(np.float64)


def integers(seed: int, shape: Any, dtype: Any = np.float32) -> Any:
    """Small enough that every sum of products is exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32).astype(dtype)


def powers_of_two(seed: int, shape: Any) -> Any:
    return np.exp2(np.random.default_rng(seed).integers(-3, 1, shape)).astype(np.float32)


def normal(seed: int, shape: Any, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def unpack_fp4(packed: Any) -> Doubles:
    """The low nibble comes first."""
    nibbles = np.stack([packed & 15, packed >> 4], -1)
    return _E2M1[nibbles].reshape(*packed.shape[:-1], -1)


def spread(scales: Any, block: tuple[int | None, int | None], rows: int, k: int) -> Doubles:
    """The scale of each element, from a grid of them. `None` is a block as long as the whole side."""
    return doubles(scales).repeat(block[0] or rows, 0)[:rows].repeat(block[1] or k, 1)[:, :k]


def unswizzle(scales: Any, rows: int, cols: int) -> Doubles:
    r, c = np.indices((rows, cols))
    return doubles(scales).ravel()[(r // 128 * -(-cols // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4]


def _type_of(result: Any) -> Any:
    return np.dtype(str(result.dtype).removeprefix("torch."))


@dataclass
class Exact:
    """A result in f64, and how far from it a kernel may be before it rounds."""

    value: Doubles
    slack: Doubles
    # The relative error of one addition.
    unit: float = 2.0**-24

    @classmethod
    def product(cls, a: Any, b: Any, truncation: float = 0.0, unit: float = 2.0**-24) -> Exact:
        a, b = doubles(a), doubles(b)
        return cls(a @ b, ((a.shape[-1] + 16) * unit + truncation) * (np.abs(a) @ np.abs(b)), unit)

    @classmethod
    def join(cls, parts: list[Exact]) -> Exact:
        return cls(np.concatenate([it.value for it in parts]), np.concatenate([it.slack for it in parts]))

    def plus(self, term: Any) -> Exact:
        term = doubles(term)
        return Exact(self.value + term, self.slack + 2 * self.unit * (np.abs(self.value) + np.abs(term)), self.unit)

    def times(self, factor: Any) -> Exact:
        value = self.value * doubles(factor)
        return Exact(value, self.slack * np.abs(doubles(factor)) + 2 * self.unit * np.abs(value), self.unit)

    def check(self, ours: Any, theirs: Any = None, is_exact: bool = False) -> None:
        """Holds each element to its bound, or to the rounded result. PyTorch's may be a bound away on the other side."""
        assert tuple(ours.shape) == self.value.shape
        info = ml_dtypes.finfo(_type_of(ours))
        value = self.value.clip(float(info.min), float(info.max))
        bound = self.slack + float(info.eps) / 2 * np.maximum(np.abs(value) + self.slack, float(info.tiny))
        if is_exact:
            value, bound = doubles(value.astype(_type_of(ours))), np.zeros_like(value)
        _check_within(doubles(ours), value, bound, "f64")
        if theirs is not None:
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            _check_within(doubles(ours), doubles(theirs), 2 * bound, "PyTorch")


def _check_within(ours: Doubles, other: Doubles, bound: Doubles, name: str) -> None:
    # NaN is wrong too.
    wrong = ~(np.abs(ours - other) <= bound)
    assert not wrong.any(), f"{wrong.sum()} elements disagree with {name}: {ours[wrong][:4]}, not {other[wrong][:4]}"


def check_exact(ours: Any, expected: Any) -> None:
    """`ours` is `expected`, rounded once to its type."""
    expected = doubles(expected)
    Exact(expected, np.zeros_like(expected)).check(ours, is_exact=True)
