"""A checkpoint with a layer in each of a few conventions, and the values that they stand for."""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from cases import SQUARE
from reference import BF16, E4M3, Doubles, doubles, integers, powers_of_two, spread, unpack_fp4
from weights import nibbles, q8_0, u4

N, K, EXPERTS = 24, 256, 3
_STORED = {"bfloat16": "BF16", "float32": "F32", "float8_e4m3fn": "F8_E4M3", "uint8": "U8", "int32": "I32"}

_fp4 = np.random.default_rng(1).integers(0, 256, (EXPERTS, N, K // 2), np.uint8)
TENSORS: dict[str, Any] = {
    "plain.weight": integers(2, (N, K), BF16),
    "plain.bias": integers(3, N, BF16),
    "blocks.weight": integers(4, (N, K), E4M3),
    "blocks.weight_scale_inv": powers_of_two(5, (1, 2)),
    "static.weight": integers(6, (N, K), E4M3),
    "static.weight_scale": np.float32(0.5),
    "static.input_scale": np.float32(0.25),
    "nvfp4.weight": _fp4[0],
    "nvfp4.weight_scale": powers_of_two(7, (N, K // 16)).astype(E4M3),
    "nvfp4.weight_scale_2": np.float32(2),
    "experts.down_proj_blocks": _fp4.reshape(EXPERTS, N, K // 32, 16),
    "experts.down_proj_scales": np.random.default_rng(8).integers(125, 128, (EXPERTS, N, K // 32), np.uint8),
    "experts.down_proj_bias": integers(9, (EXPERTS, N), BF16),
}

# The weights and the bias of each layer that has no experts.
LAYERS = {
    "plain": (doubles(TENSORS["plain.weight"]), doubles(TENSORS["plain.bias"])),
    "blocks": (doubles(TENSORS["blocks.weight"]) * spread(TENSORS["blocks.weight_scale_inv"], SQUARE, N, K), 0),
    "static": (doubles(TENSORS["static.weight"]) / 2, 0),
    "nvfp4": (unpack_fp4(_fp4[0]) * doubles(TENSORS["nvfp4.weight_scale"]).repeat(16, 1) * 2, 0),
}
EXPERT_WEIGHTS = unpack_fp4(_fp4) * np.exp2(doubles(TENSORS["experts.down_proj_scales"]) - 127).repeat(32, 2)
EXPERT_BIASES = doubles(TENSORS["experts.down_proj_bias"])


def gptq(seed: int, name: str, act_order: bool) -> tuple[dict[str, Any], Doubles]:
    """A layer of `gptq_v2`, which stores eight codes to a word along K, and eight zero points along N."""
    arguments, weights = u4(seed, (N, K), act_order)
    zeros = np.ascontiguousarray(nibbles(arguments["zero_b"].T))
    tensors = {
        "qweight": arguments["b"].view(np.int32).T,
        "qzeros": zeros.view(np.int32),
        "scales": arguments["scale_b"].T,
        "g_idx": arguments.get("g_idx", np.arange(K, dtype=np.int32) // 128),
        "bias": integers(seed, N, BF16),
    }
    return {f"{name}.{part}": it for part, it in tensors.items()}, weights


def write_gptq(folder: Path, tensors: dict[str, Any]) -> Path:
    config = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "bits": 4, "group_size": 128, "sym": False}
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return write(folder, tensors)


def write_gguf(path: Path, name: str, shape: tuple[int, ...]) -> Doubles:
    """A file of one tensor in Q8_0, which is type 8. It returns the weights."""
    blocks, weights = q8_0(1, shape)
    write_gguf_tensors(path, {name: (8, shape, blocks)})
    return weights


def write_gguf_tensors(path: Path, tensors: dict[str, tuple[int, tuple[int, ...], Any]]) -> None:
    """Each has a type, a shape, and an array of its bytes."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0), b""
    for name, (kind, shape, array) in tensors.items():
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += array.tobytes() + bytes(-array.nbytes % 32)
    path.write_bytes(header + bytes(-len(header) % 32) + data)


def write(folder: Path, tensors: dict[str, Any] = TENSORS) -> Path:
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": _STORED[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder
