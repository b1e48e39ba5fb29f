"""What is raced. A job is one entry of `JOBS`, and a rival one entry of its `contenders`."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from . import contenders, operands
from .contenders import Contender
from .operands import Format, Operand
from .results import OURS, PEER


@dataclass(frozen=True)
class Job:
    spec: str
    """The declaration that does it."""
    activations: Format
    weights: Format
    contenders: dict[str, Contender]
    """`OURS`, the rivals, and for quantised weights the `PEER`, which multiplies them expanded."""


def scales(x: Operand, w: Operand) -> dict[str, Tensor]:
    return {"scale_a": x.scales, "scale_b": w.scales}


def mx_scales(w: Operand) -> dict[str, Tensor]:
    return {"scale_b": w.scales.view(torch.float8_e8m0fnu)}


def scales_and_zeros(w: Operand) -> dict[str, Tensor]:
    return {"scale_b": w.scales, "zero_b": w.zeros}


JOBS = {
    "bf16": Job(
        spec := "precision: bf16",
        operands.bf16,
        operands.bf16,
        {OURS: contenders.ours(spec, lambda x, w: {}), "PyTorch": contenders.pytorch_bf16},
    ),
    "rowwise": Job(
        spec := "precision: e4m3, scaling: rowwise",
        operands.fp8_rows,
        operands.fp8_rows,
        {
            OURS: contenders.ours(spec, scales),
            "vLLM": contenders.vllm_rows,
            "PyTorch": contenders.pytorch_rows,
            "PyTorch fast": partial(contenders.pytorch_rows, fast=True),
        },
    ),
    "block": Job(
        spec := "precision: e4m3, scaling: block_1x128_128x128",
        operands.fp8_1x128,
        operands.fp8_128x128,
        {
            OURS: contenders.ours(spec, scales),
            "DeepGEMM": contenders.deepgemm,
            "vLLM": contenders.vllm_blocks,
            "PyTorch": contenders.pytorch_blocks,
        },
    ),
    "mxfp4": Job(
        spec := "precision: bf16 * e2m1, scaling: none * mx, layout: row * packed",
        operands.bf16,
        operands.mxfp4,
        {
            OURS: contenders.ours_packed(spec, mx_scales),
            "Humming": contenders.humming_mxfp4,
            "Marlin": contenders.marlin_mxfp4,
            PEER: contenders.pytorch_bf16,
        },
    ),
    "u4": Job(
        spec := "precision: bf16 * u4, scaling: none * group_128<bf16>",
        operands.bf16,
        operands.u4_groups,
        {
            OURS: contenders.ours_packed(spec, scales_and_zeros),
            "Humming": contenders.humming_u4,
            "Machete": contenders.machete_u4,
            "Marlin": contenders.marlin_u4,
            PEER: contenders.pytorch_bf16,
        },
    ),
}
