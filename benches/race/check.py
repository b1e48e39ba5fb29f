"""Compares every element of a result with the product in f64."""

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
        if out.shape != self.exact.shape:
            raise WrongResult(f"its result is {list(out.shape)}, and not {list(self.exact.shape)}")
        errors = (out - self.exact).abs()
        # A NaN is not within any bound.
        if wrong := int((~(errors <= self.bound)).sum()):
            raise WrongResult(f"{wrong} of its {out.numel()} elements are wrong")
        return float(errors.norm() / self.exact.norm())
