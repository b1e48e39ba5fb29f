"""Random operands in each stored format, with the values that they stand for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
E4M3_MAX = 448.0
# Some kernels take block scales only for a multiple of this many rows.
ROW_MULTIPLE = 4


@dataclass(frozen=True)
class Operand:
    """A matrix whose rows run along K, as a checkpoint stores it. Its scales and zero points have rows alike."""

    values: Tensor
    scales: Tensor
    zeros: Tensor
    exact: Tensor
    """What it stands for, in f64."""

    def copy(self) -> "Operand":
        """The same operand in other memory."""
        return replace(self, values=self.values.clone(), scales=self.scales.clone(), zeros=self.zeros.clone())


@dataclass(frozen=True)
class Activations(Operand):
    padded: Operand
    """The same memory, with rows up to a multiple of `ROW_MULTIPLE`."""


Format = Callable[[int, int], Operand]
"""Makes an operand of so many rows and so much K."""


def activations(make: Format, rows: int, k: int) -> Activations:
    padded = make(rows + -rows % ROW_MULTIPLE, k)
    return Activations(padded.values[:rows], padded.scales[:rows], padded.zeros[:rows], padded.exact[:rows], padded)


def plain(dtype: torch.dtype, rows: int, k: int) -> Operand:
    values = torch.randn(rows, k, dtype=dtype)
    return Operand(values, torch.empty(0), torch.empty(0), values.double())


def bf16(rows: int, k: int) -> Operand:
    return plain(torch.bfloat16, rows, k)


def fp8_tensor(rows: int, k: int) -> Operand:
    return fp8(rows, k, random_scales(1, 1), (rows, k))


def fp8_rows(rows: int, k: int) -> Operand:
    return fp8(rows, k, random_scales(rows, 1), (1, k))


def fp8_1x128(rows: int, k: int) -> Operand:
    """The scales are contiguous along the rows, as every kernel for them wants."""
    return fp8(rows, k, random_scales(blocks(k, 128), rows).t(), (1, 128))


def fp8_128x128(rows: int, k: int) -> Operand:
    return fp8(rows, k, random_scales(blocks(rows, 128), blocks(k, 128)), (128, 128))


def mxfp4(rows: int, k: int) -> Operand:
    """The values are pairs of e2m1 codes, and the scales e8m0 codes, all as bytes."""
    normal, grid = 2 * torch.randn(rows, k), torch.tensor(E2M1_VALUES)
    magnitudes = torch.bucketize(normal.abs(), (grid[1:] + grid[:-1]) / 2, out_int32=True)
    exponents = torch.randint(-3, 1, (rows, blocks(k, 32)))
    exact = grid[magnitudes].copysign(normal) * spread(torch.exp2(exponents.double()), (1, 32), rows, k)
    codes = magnitudes.byte() | normal.signbit().byte() << 3
    return Operand(pack_nibbles(codes), (exponents + 127).to(torch.uint8), torch.empty(0), exact)


def u4_groups(rows: int, k: int) -> Operand:
    """A bf16 scale and a zero point for each 128 of K."""
    scales = (16 * random_scales(rows, blocks(k, 128))).bfloat16()
    zeros = torch.randint(6, 10, scales.shape, dtype=torch.uint8)
    zero_of_each = spread(zeros, (1, 128), rows, k)
    codes = (2.5 * torch.randn(rows, k) + zero_of_each).round().clamp(0, 15)
    exact = (codes - zero_of_each) * spread(scales.double(), (1, 128), rows, k)
    return Operand(pack_nibbles(codes), scales, zeros, exact)


def pack_nibbles(codes: Tensor) -> Tensor:
    """Two to a byte along the rows, the first in the low half."""
    codes = codes.to(torch.uint8)
    return (codes[:, 0::2] | codes[:, 1::2] << 4).contiguous()


def fp8(rows: int, k: int, scales: Tensor, block: tuple[int, int]) -> Operand:
    values = (100 * torch.randn(rows, k)).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
    return Operand(values, scales, torch.empty(0), values.double() * spread(scales.double(), block, rows, k))


def random_scales(rows: int, columns: int) -> Tensor:
    """They differ enough for the wrong one to fail the check."""
    return torch.exp2(2 * torch.rand(rows, columns) - 7.5)


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def spread(grid: Tensor, block: tuple[int, int], rows: int, k: int) -> Tensor:
    """Each element's value, from one for each block."""
    return grid.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:rows, :k]
