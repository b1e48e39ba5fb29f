"""The quantisers."""

from __future__ import annotations

from types import NoneType
from typing import Literal, NamedTuple

from ._dispatch import dtype_name, framework_of
from ._framework import DType, Tensor, check_type, refusal


class Quantised(NamedTuple):
    """Each element stands for its value times its scale, and times the global scale of `nvfp4`."""

    elements: Tensor
    scales: Tensor
    global_scale: Tensor | None


def quantise(
    input: Tensor,
    scaling: str,
    *,
    dtype: DType | None = None,
    rule: Literal["amax", "power_of_two", "ocp", "round_up"] | None = None,
    scale_layout: Literal["strided", "swizzled"] = "strided",
    given_scale: Tensor | None = None,
) -> Quantised:
    """Turns `[..., K]` of float16, bfloat16 or float32 into FP8, FP4 or int8 elements and their scales.

    `scaling` is one operand's, as a declaration names it. `dtype` is float8_e4m3fn unless the scaling is only for
    FP4. `given_scale` replaces the computed scale of `tensor`, or the global scale of `nvfp4`.
    """
    framework = framework_of(input)
    x = framework.adopt("input", input)
    if x.ndim == 0:
        raise ValueError(refusal("input", "a scalar", "[..., K]"))
    check_type("scaling", scaling, str)
    check_type("rule", rule, str, NoneType)
    check_type("scale_layout", scale_layout, str)
    given = None if given_scale is None else framework.adopt("given_scale", given_scale)
    recipe = (scaling, None if dtype is None else dtype_name("dtype", dtype), rule, scale_layout)
    elements, scales, global_scale, *_ = *framework.quantise(x, recipe, given), given, None
    return Quantised(elements, scales, global_scale)
