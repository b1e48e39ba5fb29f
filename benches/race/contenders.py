"""How each library is called. It is imported only when its function is, which raises ImportError without it."""

import functools
import importlib
import importlib.util
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .operands import Activations, Operand, pack_nibbles

Layer = Callable[[Activations], Tensor]
"""Multiplies by its weights on the current stream, and gives a new bf16 output."""
Contender = Callable[[Operand], Layer]
"""Prepares weights as an engine would when it loads them. This is not timed."""


def ours(spec: str, arguments: Callable[[Operand, Operand], dict[str, Tensor]]) -> Contender:
    def prepare(w: Operand) -> Layer:
        kernel = our_kernel(spec)
        return lambda x: kernel(x.values, w.values.t(), **arguments(x, w))

    return prepare


def ours_packed(spec: str, arguments: Callable[[Operand], dict[str, Tensor]]) -> Contender:
    def prepare(w: Operand) -> Layer:
        kernel = our_kernel(spec)
        packed = kernel.pack(w.values, **arguments(w))
        return lambda x: kernel(x.values, packed)

    return prepare


@functools.cache
def our_kernel(spec: str) -> Any:
    return importlib.import_module("gemm_kernel").Kernel(spec)


def pytorch_bf16(w: Operand) -> Layer:
    """Quantised weights are expanded beforehand."""
    weights = w.exact.bfloat16()
    return lambda x: torch.nn.functional.linear(x.values, weights)


def pytorch_rows(w: Operand, fast: bool = False) -> Layer:
    return lambda x: scaled_mm(x, w, fast)


def pytorch_blocks(w: Operand) -> Layer:
    return lambda x: scaled_mm(x.padded, w, False)[: len(x.values)]


def scaled_mm(x: Operand, w: Operand, fast: bool, bias: Tensor | None = None) -> Tensor:
    b, scale_b = w.values.t(), w.scales.t()
    return torch._scaled_mm(x.values, b, x.scales, scale_b, bias, out_dtype=torch.bfloat16, use_fast_accum=fast)


def deepgemm(w: Operand) -> Layer:
    library = deepgemm_with_pdl()

    def multiply(x: Activations) -> Tensor:
        out = new_output(x, w)
        library.fp8_gemm_nt((x.values, x.scales), (w.values, w.scales), out)
        return out

    return multiply


def vendored(module: str) -> Any:
    """From its own package, or else from the copy in vLLM's."""
    if not importlib.util.find_spec(module.partition(".")[0]):
        sys.path.append(str(vllm_folder() / "third_party"))
    return importlib.import_module(module)


@functools.cache
def deepgemm_with_pdl() -> Any:
    library = vendored("deep_gemm")
    library.set_pdl(True)
    return library


def humming(config: dict[str, Any], tensors: Callable[[Operand], dict[str, Tensor]]) -> Contender:
    """With the tuning that it picks for each M, and dependent launch."""

    def prepare(w: Operand) -> Layer:
        layer_type = importlib.import_module("humming.layer").HummingLayer
        pick = importlib.import_module("humming.tune").get_heuristics_config
        layer = layer_type(*w.exact.shape, weight_config=dict(config), torch_dtype=torch.bfloat16)
        layer.load_from_tensors(tensors(w))
        layer.transform()
        return lambda x: layer(x.values, tuning_config={**pick(layer.humming_config, len(x.values)), "use_pdl": True})

    return prepare


humming_mxfp4 = humming({"quant_method": "mxfp4"}, lambda w: {"weight": w.values, "weight_scale": w.scales})
humming_u4 = humming(
    {"dtype": "uint4", "group_size": 128, "has_zero_point": True},
    lambda w: {"weight": words(w.values), "weight_scale": w.scales, "zero_point": words(pack_nibbles(w.zeros.t())).t()},
)


def vllm_rows(w: Operand) -> Layer:
    ops = vllm_ops()

    def multiply(x: Operand) -> Tensor:
        out = new_output(x, w)
        ops.cutlass_scaled_mm(out, x.values, w.values.t(), x.scales, w.scales.t(), None)
        return out

    return multiply


def vllm_blocks(w: Operand) -> Layer:
    multiply: Callable[[Any], Tensor] = vllm_rows(w)
    return lambda x: multiply(x.padded)[: len(x.values)]


def machete_u4(w: Operand) -> Layer:
    ops, u4 = vllm_ops(), vllm_type("uint4")
    packed = ops.machete_prepack_B(words(w.values).t(), torch.bfloat16, u4, torch.bfloat16)
    scales, offsets = w.scales.t().contiguous(), (-w.scales * w.zeros).t().contiguous()
    return lambda x: ops.machete_mm(x.values, packed, u4, None, scales, offsets, 128, None, None, None)


def marlin_u4(w: Operand) -> Layer:
    zeros = transpose_runs(transpose_runs(w.zeros.t(), 8, 8), 4, 2)
    return marlin(w, "uint4", transpose_runs(w.scales.t(), 8, 8), words(pack_nibbles(zeros)))


def marlin_mxfp4(w: Operand) -> Layer:
    scales = transpose_runs(transpose_runs(w.scales.t(), 8, 8), 2, 2)
    return marlin(w, "float4_e2m1f", scales.view(torch.float8_e8m0fnu), None)


def marlin(w: Operand, type_name: str, scales: Tensor, zeros: Tensor | None) -> Layer:
    ops, weight_type, (n, k) = vllm_ops(), vllm_type(type_name), w.exact.shape
    packed = ops.gptq_marlin_repack(words(w.values).t().contiguous(), torch.empty(0, dtype=torch.int), k, n, 4, False)
    locks = torch.zeros(torch.cuda.get_device_properties().multi_processor_count, dtype=torch.int)
    tensors = (None, packed, None, scales, None, None, zeros, None, None, locks)
    options = {"is_k_full": True, "use_atomic_add": False, "use_fp32_reduce": True, "is_zp_float": False}
    return lambda x: ops.marlin_gemm(x.values, *tensors, weight_type, len(x.values), n, k, **options)


@functools.cache
def vllm_ops() -> Any:
    """vLLM's kernels without its Python, so that none of its dependencies are needed."""
    for library in ("_C.abi3.so", "_C_stable_libtorch.abi3.so"):
        torch.ops.load_library(str(vllm_folder() / library))
    return torch.ops._C


@functools.cache
def vllm_type(name: str) -> int:
    return int(getattr(runpy.run_path(str(vllm_folder() / "scalar_type.py"))["scalar_types"], name).id)


def vllm_folder() -> Path:
    spec = importlib.util.find_spec("vllm")
    if not spec or not spec.origin:
        raise ModuleNotFoundError("No module named 'vllm'")
    return Path(spec.origin).parent


def new_output(x: Operand, w: Operand) -> Tensor:
    return torch.empty(len(x.values), len(w.values), dtype=torch.bfloat16)


def words(packed: Tensor) -> Tensor:
    return packed.view(torch.int32)


def transpose_runs(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Transposes each run of a row, as a matrix of this size. Marlin wants its scales so."""
    return matrix.reshape(-1, rows, columns).transpose(1, 2).reshape(matrix.shape).contiguous()
