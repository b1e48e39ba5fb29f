"""Mixtures of experts on PyTorch's tensors: eagerly, compiled and exported."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import pytest
import reference
import torch
from gemm_kernel import Checkpoint, Combine, Experts, Kernel, Router, Routing, quantise
from gemm_kernel.nn import MixtureOfExperts
from mixtures import DOWN, GATE, GATE_UP, PLAIN, RECORDED, WIDTH, E, check_close, exact, read
from models import write_gguf_tensors
from tensors import DEVICE, normal, stored
from weights import q8_0

RULE = Routing(E, 2, renormalised=True)
LAYER = Experts(RULE, gate_up=PLAIN, down=PLAIN)
ADDING = "precision: bf16, epilogue: |acc, skip: matrix<bf16>, sums: &mut row_sum| { *sums = acc; acc + skip }"
FOUR_BITS = Experts(
    RULE, gate_up="precision: bf16 * e2m1, scaling: none * mx, layout: row * packed", down=PLAIN, combine=ADDING
)
ROUTER, GATHERING, COMBINE = Router(RULE), Kernel(f"{PLAIN}, batch: grouped, gather: a"), Combine(PLAIN, 2)


def weights() -> dict[str, Any]:
    return {name: it.mT for name, it in stored({"gate_up": GATE_UP, "down": DOWN}).items()}


def layers(x: torch.Tensor, plain: Any, packed: Any) -> Any:
    logits = x[..., :E]
    routes = ROUTER(logits)
    results = GATHERING(x.flatten(0, 1), plain["gate_up"], gather=routes.gather, group_ends=routes.group_ends)
    return (
        LAYER(x, logits, plain),
        LAYER(x, (routes.ids, routes.weights), plain, torch.empty_like(x)),
        *FOUR_BITS(x, logits, packed, skip=x),
        COMBINE(results, routes.places, routes.weights),
    )


def test_one_graph_serves_every_length_and_gives_the_eager_bits() -> None:
    compiled, plain = torch.compile(layers, fullgraph=True), weights()
    elements, scales, _ = quantise(plain["gate_up"].mT, "mxfp4")
    packed = plain | {"gate_up": FOUR_BITS.kernel("gate_up").pack(elements, scale_b=scales)}
    for tokens in (3, 5):
        x = normal(tokens, (2, tokens, WIDTH))
        torch._dynamo.mark_dynamic(x, 1)
        with torch.compiler.set_stance("default" if tokens == 3 else "fail_on_recompile"):
            results = compiled(x, plain, packed)
        check_close(results[0], exact(x, x[..., :E]))
        for got, expected in zip(results, layers(x, plain, packed), strict=True):
            assert got.dtype == expected.dtype and torch.equal(got, expected)


def test_a_checkpoints_module_matches_transformers_however_it_runs() -> None:
    layers = Checkpoint(RECORDED / "deepseek_v3/model.safetensors").experts("model.layers.0.mlp")
    block = MixtureOfExperts.from_layers(layers, torch.bfloat16, DEVICE)
    expected = stored(read(RECORDED / "deepseek_v3/expected.safetensors"))
    x = expected["x"]
    check_close(y := block(x), expected["out"])
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    for other in (compiled, copy.deepcopy(block), torch.export.export(block, (x,)).module()):
        assert torch.equal(other(x), y)
    assert not block.state_dict() and block.to("meta")(x.to("meta")).shape == x.shape


def test_a_gguf_module_routes_in_float32(tmp_path: Path) -> None:
    router = reference.normal(1, (E, WIDTH)) / 8
    tensors, expanded = {"blk.0.ffn_gate_inp.weight": (0, router.shape, router)}, []
    for seed, (name, shape) in enumerate({"gate": GATE.shape, "up": GATE.shape, "down": DOWN.shape}.items()):
        blocks, values = q8_0(seed, shape)
        tensors[f"blk.0.ffn_{name}_exps.weight"] = 8, shape, blocks
        expanded.append(values)
    write_gguf_tensors(tmp_path / "model.gguf", tensors)
    layers = Checkpoint(tmp_path / "model.gguf").experts("blk.0", routing=RULE, activation="silu")
    block, x = MixtureOfExperts.from_layers(layers, torch.bfloat16, DEVICE), normal(2, (3, WIDTH))
    assert block.router(x).dtype == torch.float32
    check_close(y := block(x), exact(x, reference.doubles(x) @ router.T, expanded))
    assert torch.equal(torch.compile(block, fullgraph=True, backend="aot_eager")(x), y)


def test_a_backward_pass_is_an_error_and_loses_no_gradient_silently() -> None:
    x = normal(1, (3, WIDTH)).requires_grad_()
    block = MixtureOfExperts(LAYER, weights(), lambda x: x[:, :E])
    with pytest.raises(RuntimeError, match="no autograd formula"):
        block(x).sum().backward()
    with pytest.raises(RuntimeError, match="requires a gradient"):
        block(x, out=torch.empty_like(x))
