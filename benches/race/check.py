"""Compares every element of a result with its value in f64."""

import torch
from torch import Tensor

from .operands import Operand

# `gemm check`'s bound for the FP8 tensor cores. It also covers weights that are decoded to bf16.
SUM_ERROR = 2.0**-9
BF16_ROUNDING = 2.0**-8


class WrongResult(Exception):
    pass


class Reference:
    def __init__(self, x: Operand, w: Operand) -> None:
        self.exact = x.exact @ w.exact.t()
        self.bound = SUM_ERROR * (x.exact.abs() @ w.exact.abs().t()) + BF16_ROUNDING * self.exact.abs()

    def norm_error(self, out: Tensor) -> float:
        """Raises unless each element is within its bound."""
        return norm_error("its result", out, self.exact, self.bound)


def row_error(name: str, out: Tensor, exact: Tensor, tolerance: float) -> float:
    """As `norm_error`, for a bound of one rounding, and of `tolerance` times the root mean square of the row."""
    size = exact.square().mean(1, keepdim=True).sqrt() if exact.ndim > 1 else exact.abs()
    return norm_error(f"`{name}`", out, exact, tolerance * size + torch.finfo(out.dtype).eps * exact.abs())


def norm_error(name: str, out: Tensor, exact: Tensor, bound: Tensor) -> float:
    """The norm of the error over that of `exact`. Raises unless each element is within its bound."""
    if out.shape != exact.shape:
        raise WrongResult(f"{name} is {list(out.shape)}, and not {list(exact.shape)}")
    errors = (out - exact).abs()
    # A NaN is not within any bound.
    if wrong := int((~(errors <= bound)).sum()):
        raise WrongResult(f"{wrong} of the {out.numel()} elements of {name} are wrong")
    return float(errors.norm() / exact.norm())
