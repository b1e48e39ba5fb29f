"""Mixtures of experts. The Rust tests cover every rule and every convention."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from gemm_kernel import Checkpoint, ClampedSwiglu, Combine, Experts, Kernel, RmsNorm, Router, Routing, quantise
from mixtures import (
    DOWN,
    GATE,
    GATE_UP,
    HIDDEN,
    LOGITS,
    PLAIN,
    RECORDED,
    UP,
    WIDTH,
    E,
    X,
    check_close,
    choose,
    exact,
    read,
)
from models import write
from reference import BF16, E4M3, check_exact, doubles, integers, normal, powers_of_two, unpack_fp4

RULE = Routing(E, 2, renormalised=True)
LAYER = Experts(RULE, gate_up=PLAIN, down=PLAIN)
WEIGHTS = {"gate_up": GATE_UP.swapaxes(1, 2), "down": DOWN.swapaxes(1, 2)}
DEEPSEEK = {"scoring": "sigmoid", "corrected": True, "group_score": "best_two", "renormalised": True, "scale": 2.5}
ADDING = """precision: bf16, epilogue: |acc, residual: matrix<bf16>, alpha: scalar, squares: &mut row_sum| {
    let x = acc + alpha * residual;
    *squares = x * x;
    x
}"""


def layers_of(model: str, **settings: Any) -> Any:
    module = "block_sparse_moe" if model == "mixtral" else "mlp"
    return Checkpoint(RECORDED / model / "model.safetensors").experts(f"model.layers.0.{module}", **settings)


@pytest.mark.parametrize("model", ["mixtral", "qwen2_moe", "gpt_oss", "deepseek_v2", "deepseek_v3"])
def test_a_checkpoints_layer_matches_transformers(model: str) -> None:
    layers, expected = layers_of(model), read(RECORDED / model / "expected.safetensors")
    assert (layers.num_experts, layers.width) == (8, 16)
    experts, router = layers.experts(BF16), Kernel(layers.router().spec(BF16))
    check_close(router(expected["x"], **layers.router().load(router)), expected["logits"])
    check_close(experts(expected["x"], expected["logits"], layers.load(experts)), expected["out"])


def test_the_parts_of_all_ranks_add_up_to_the_layer() -> None:
    expected, parts = read(RECORDED / "deepseek_v3/expected.safetensors"), []
    for local in (range(3), range(3, 8)):
        layers = layers_of("deepseek_v3", local=local)
        experts = layers.experts(BF16, combine="precision: bf16 -> f32")
        assert experts.routing == Routing(8, 3, groups=(4, 2), local=local, **DEEPSEEK)
        assert ("shared_down" in experts.projections) == (local.start == 0)
        parts.append(experts(expected["x"], expected["logits"], layers.load(experts)))
    check_close(sum(parts), expected["out"])
    with pytest.raises(ValueError, match="loaded from its own `spec`"):
        layers_of("deepseek_v3").load(experts)


@pytest.mark.parametrize(("quantising", "tolerance"), [("never", 2.0**-6), ("with_block_scales", 2.0**-3)])
def test_fp8_blocks_load_from_a_layer_for_each_expert(tmp_path: Path, quantising: str, tolerance: float) -> None:
    tensors, expanded, x = {}, [], normal(1, (2, 3, 128), BF16)
    for seed, name in enumerate(["gate", "up", "down"]):
        elements, scales = integers(seed, (E, 128, 128), E4M3), powers_of_two(seed, (E, 1, 1)) / 8
        expanded.append(doubles(elements) * scales)
        for expert in range(E):
            tensors[f"mlp.experts.{expert}.{name}_proj.weight"] = elements[expert]
            tensors[f"mlp.experts.{expert}.{name}_proj.weight_scale_inv"] = scales[expert]
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    layers = Checkpoint(write(tmp_path, tensors)).experts("mlp", routing=RULE, activation="silu", quantising=quantising)
    experts = layers.experts(BF16)
    assert ("pair_distance: 128" in experts.kernel("gate_up").spec) == (quantising != "never")
    check_close(experts(x, LOGITS, layers.load(experts)), exact(x, weights=expanded), tolerance)


def test_a_stated_rule_and_activation_replace_the_models() -> None:
    experts = layers_of("mixtral", routing=Routing(8, 1), activation="gelu").experts(BF16)
    assert experts.routing == Routing(8, 1) and "'gelu'" in repr(experts)


def test_logits_or_ids_with_pairs_or_halves() -> None:
    y = LAYER(X, LOGITS, WEIGHTS)
    assert y.dtype == BF16
    check_close(y, exact())
    ids, shares = choose(LOGITS)
    out = np.full((2, 3, WIDTH + 8), np.nan, BF16)
    given = out[..., :WIDTH]
    assert pickle.loads(pickle.dumps(LAYER))(X, (ids, shares.astype(np.float32)), WEIGHTS, given) is given
    check_close(given, exact())
    assert np.isnan(doubles(out[..., WIDTH:])).all()
    assert LAYER(X[:, :0], LOGITS[:, :0], WEIGHTS).shape == (2, 0, WIDTH)

    halves = np.concatenate([GATE, UP], 1).swapaxes(1, 2)
    weights = {"gate": halves[..., :HIDDEN], "up": {"b": halves[..., HIDDEN:]}, "down": WEIGHTS["down"]}
    check_close(Experts(RULE, gate=PLAIN, up=PLAIN, down=PLAIN)(X, LOGITS, weights), exact())


def test_the_output_may_replace_the_input() -> None:
    x = X.copy()
    check_close(LAYER(x, LOGITS, WEIGHTS, out=x), exact())


def test_packed_weights_with_a_bias_and_gpt_oss_activation() -> None:
    types = "precision: bf16 * e2m1, scaling: none * mx, layout: row * packed"
    biased = f"{types}, epilogue: |acc, bias: per_col<bf16>| acc + bias"
    experts = Experts(RULE, activation=ClampedSwiglu(1.5, 1.0), gate_up=types, down=biased)
    weights, expanded = {}, {}
    for name, w in {"gate_up": GATE_UP, "down": DOWN}.items():
        elements, scales, _ = quantise(w, "mxfp4")
        weights[name] = {"b": experts.kernel(name).pack(elements, scale_b=scales)}
        expanded[name] = unpack_fp4(elements) * doubles(scales).repeat(32, -1)
    weights["down"]["bias"] = bias = normal(6, (E, WIDTH), BF16)

    def activate(gate: Any, up: Any) -> Any:
        gate = gate.clip(max=1)
        return gate / (1 + np.exp(-1.5 * gate)) * (up.clip(-1, 1) + 1)

    ids, shares = choose(LOGITS)
    apart = expanded["gate_up"][:, 0::2], expanded["gate_up"][:, 1::2], expanded["down"]
    expected = exact(weights=apart, activate=activate) + (shares[..., None] * doubles(bias)[ids]).sum(-2)
    check_close(experts(X, LOGITS, weights), expected)
    with pytest.raises(TypeError, match=r"`down\.bias` is missing"):
        experts(X, LOGITS, weights | {"down": weights["down"]["b"]})
    with pytest.raises(TypeError, match=r"`gate_up\.b` is of type ndarray, and needs to be a `Packed`"):
        experts(X, LOGITS, weights | {"gate_up": WEIGHTS["gate_up"]})


def test_an_input_that_is_quantised_already_gives_the_same_bits() -> None:
    experts = Experts(RULE, gate_up="precision: e4m3 -> bf16, scaling: rowwise", down=PLAIN)
    w, x = quantise(GATE_UP, "row"), quantise(X, "row")
    weights = WEIGHTS | {"gate_up": {"b": w.elements.swapaxes(1, 2), "scale_b": w.scales}}
    y, pairs = experts(X, LOGITS, weights), doubles(w.elements) * w.scales
    check_close(y, exact(doubles(x.elements) * x.scales, weights=(pairs[:, 0::2], pairs[:, 1::2], DOWN)))
    check_exact(experts(x.elements, LOGITS, weights, scale_x=x.scales), y)


def test_a_layer_finishes_one_norm_and_prepares_the_next() -> None:
    experts = Experts(RULE, token_scale=RmsNorm(0.25), combine=ADDING, batch_invariant=True, gate_up=PLAIN, down=PLAIN)
    assert experts.outputs == ("out", "squares")
    residual, squares = normal(6, X.shape, BF16), (doubles(X) ** 2).sum(-1)
    y, next_squares = experts(X, LOGITS, WEIGHTS, token_scales=squares.astype(np.float32), residual=residual, alpha=2)
    expected = exact(doubles(X) / np.sqrt(squares / WIDTH + 0.25)[..., None]) + 2 * doubles(residual)
    check_close(y, expected)
    check_close(next_squares, (expected**2).sum(-1))


@pytest.mark.parametrize(
    ("model", "routing"),
    [("qwen2_moe", Routing(60, 4)), ("deepseek_v3", Routing(256, 8, groups=(8, 4), **DEEPSEEK))],
)
def test_a_router_matches_transformers(model: str, routing: Routing) -> None:
    recorded = read(RECORDED / "routers.safetensors")
    routes = Router(routing)(recorded[f"{model}.logits"], correction_bias=recorded.get(f"{model}.bias"))
    ours, theirs = np.zeros((2, len(routes.ids), routing.experts))
    np.put_along_axis(ours, routes.ids, routes.weights, 1)
    np.put_along_axis(theirs, recorded[f"{model}.ids"], recorded[f"{model}.weights"], 1)
    check_close(ours, theirs, 1e-5)


def test_a_router_sorts_the_choices_of_its_local_experts() -> None:
    # More tokens than one CTA routes, so that it takes a workspace.
    logits, scales = normal(1, (5, 8, E)), normal(2, (5, 8))
    router, ids = Router(Routing(E, 2, local=range(1, 3))), choose(logits)[0]
    order = [it for expert in (1, 2) for it in np.flatnonzero(ids == expert)]
    places, gather = np.full((2, ids.size), -1)
    places[order], gather[: len(order)] = range(len(order)), np.array(order) // 2
    for routes in (router(logits, token_scales=scales), router(ids=ids, token_scales=scales)):
        assert routes.group_ends.tolist() == [(ids == 1).sum(), len(order)]
        assert routes.gather.tolist() == gather.tolist() and routes.ids.tolist() == ids.tolist()
        assert routes.places.tolist() == places.reshape(ids.shape).tolist()
        check_exact(routes.row_scales, np.where(gather < 0, 0, scales.ravel()[gather]))
    assert routes.weights is None


def test_a_combination_adds_a_shared_expert_and_runs_its_epilogue() -> None:
    results, (shared, residual) = integers(1, (7, 24), BF16), integers(2, (2, 2, 3, 24), BF16)
    places, weights = np.arange(-1, 11, dtype=np.int32).reshape(2, 3, 2), powers_of_two(3, (2, 3, 2))
    y, squares = Combine(ADDING, 2)(results, places, weights, shared_results=shared, residual=residual, alpha=2)
    terms = doubles(results)[places % 7] * (weights * (places % 7 == places))[..., None]
    expected = terms.sum(-2) + doubles(shared) + 2 * doubles(residual)
    check_exact(y, expected)
    check_exact(squares, (expected**2).sum(-1))


OUTPUTS = """epilogue: |acc, h: &mut matrix<f32>, rows: &mut row_sum, columns: &mut col_sum, top: &mut max_abs| {
    *h = 2.0 * acc; *rows = acc; *columns = acc; *top = acc; acc
}"""


def test_gathered_rows_with_further_outputs() -> None:
    a, b = integers(1, (3, 16), BF16), integers(2, (3, 8, 16), BF16).swapaxes(1, 2)
    gather, ends = np.array([2, 0, -1, 2, 1, 1, 0], np.int32), np.array([2, 2, 6], np.int32)
    rows = doubles(a)[gather] * (gather >= 0)[:, None]
    groups = [rows[start:end] @ doubles(it) for start, end, it in zip([0, *ends], ends, b)]
    product = np.concatenate([*groups, np.zeros((1, 8))])
    columns, top = [it.sum(0) for it in groups], [[np.abs(it).max(initial=0)] for it in groups]
    outputs = Kernel(f"precision: bf16 -> f32, batch: grouped, gather: a, {OUTPUTS}")(
        a, b, gather=gather, group_ends=ends
    )
    for got, expected in zip(outputs, (product, 2 * product, product.sum(1), columns, top), strict=True):
        check_exact(got, np.array(expected))


def test_groups_along_k_with_further_outputs() -> None:
    a, b, ends = integers(1, (20, 5), BF16).T, integers(2, (20, 8), BF16), np.array([3, 3, 19], np.int32)
    product = np.array([doubles(a)[:, start:end] @ doubles(b)[start:end] for start, end in zip([0, *ends], ends)])
    outputs = Kernel(f"precision: bf16 -> f32, layout: col * row, batch: grouped_k, {OUTPUTS}")(a, b, group_ends=ends)
    top = np.abs(product).max((1, 2))[:, None]
    for got, expected in zip(outputs, (product, 2 * product, product.sum(2), product.sum(1), top), strict=True):
        check_exact(got, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Router(Routing(4, 5)), ValueError, "`top_k` is 5"),
        (lambda: Router(Routing(-1, 1)), ValueError, "`experts` is -1"),
        (lambda: Router(Routing(4, 2, scoring="tanh")), ValueError, '`scoring` is "tanh".*"softmax"'),
        (lambda: Router(Routing(4, 2, local=range(0, 4, 2))), ValueError, "`local`.*steps of 1"),
        (lambda: Router(RULE)(), TypeError, "either `logits` or `ids`"),
        (lambda: Router(RULE)(LOGITS, correction_bias=LOGITS[0, 0]), ValueError, "`correction_bias` is given"),
        (lambda: Combine("precision: bf16, batch: strided", 2), ValueError, "without `batch`"),
        (lambda: Experts(RULE, gate_up=PLAIN), ValueError, "`down` is missing"),
        (lambda: Experts(RULE, gateup=PLAIN, down=PLAIN), ValueError, '`projection` is "gateup"'),
        (lambda: Experts(RULE, activation="relu", up=PLAIN, down=PLAIN), ValueError, '`activation` is "relu"'),
        (lambda: LAYER(X, LOGITS[:1], WEIGHTS), ValueError, "`logits`"),
        (lambda: LAYER(X, LOGITS.swapaxes(0, 1), WEIGHTS), ValueError, "led by the same dimensions as `x`"),
        (lambda: LAYER(X, (choose(LOGITS)[0].astype(int), LOGITS[..., :2]), WEIGHTS), TypeError, "`ids` is int64"),
        (lambda: LAYER(X.astype(np.float32), LOGITS, WEIGHTS), ValueError, "`x`"),
        (lambda: LAYER(X, LOGITS, {"gate_up": WEIGHTS["gate_up"]}), TypeError, r"`down\.b` is missing"),
        (lambda: LAYER(X, LOGITS, WEIGHTS | {"shared_down": DOWN}), TypeError, "`shared_down` is among"),
        (lambda: LAYER(X, LOGITS, WEIGHTS | {"down": {"b": DOWN, "bias": X}}), TypeError, r"`down\.bias` is given"),
        (lambda: LAYER(X, LOGITS, WEIGHTS | {"down": DOWN}), ValueError, "`down` has 64 rows"),
        (lambda: LAYER(X, LOGITS, WEIGHTS, residual=X), TypeError, "`residual` is given"),
        (lambda: layers_of("mixtral", quantising="all"), ValueError, '`quantising` is "all"'),
    ],
)
def test_a_mistake_is_refused_by_name(call: Callable[[], Any], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        call()
