"""Layers of experts in f64, and those that transformers has computed."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from reference import BF16, Doubles, doubles, normal

RECORDED = Path(__file__).resolve().parents[3] / "tests/experts/recorded"
E, WIDTH, HIDDEN = 4, 64, 32
PLAIN = "precision: bf16"
# Each is `[E, N, K]`.
GATE, UP = (normal(seed, (E, HIDDEN, WIDTH), BF16) / BF16(8) for seed in (1, 2))
DOWN = normal(3, (E, WIDTH, HIDDEN), BF16) / BF16(8)
GATE_UP = np.stack([GATE, UP], 2).reshape(E, 2 * HIDDEN, WIDTH)
X, LOGITS = normal(4, (2, 3, WIDTH), BF16), normal(5, (2, 3, E))


def read(path: Path) -> dict[str, Any]:
    """The arrays of a safetensors file."""
    data, types = path.read_bytes(), {"BF16": BF16, "F32": np.float32, "F64": np.float64, "I32": np.int32}
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*it["data_offsets"])], types[it["dtype"]]).reshape(it["shape"])
        for name, it in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def choose(logits: Any) -> tuple[Any, Doubles]:
    """Each token's best two experts, and their softmax."""
    ids = np.argsort(-doubles(logits), kind="stable")[..., :2]
    powers = np.exp(np.take_along_axis(doubles(logits), ids, -1))
    return ids.astype(np.int32), powers / powers.sum(-1, keepdims=True)


def swiglu(gate: Doubles, up: Doubles) -> Doubles:
    return gate * (1 + np.tanh(gate / 2)) / 2 * up


def exact(
    x: Any = X,
    logits: Any = LOGITS,
    weights: Any = (GATE, UP, DOWN),
    activate: Callable[[Doubles, Doubles], Doubles] = swiglu,
    local: range = range(E),
) -> Doubles:
    (gate, up, down), x, (ids, shares) = map(doubles, weights), doubles(x), choose(logits)
    results = (activate(x @ gate[it].T, x @ up[it].T) @ down[it].T for it in local)
    return sum((shares * (ids == it)).sum(-1, keepdims=True) * result for it, result in zip(local, results))


def check_close(ours: Any, expected: Any, tolerance: float = 2.0**-6) -> None:
    """Relative to each row's largest. By default it allows for rounding the hidden layer, the results and the sum."""
    ours, expected = doubles(ours), doubles(expected)
    assert ours.shape == expected.shape and expected.any()
    assert (np.abs(ours - expected) <= tolerance * np.abs(expected).max(-1, keepdims=True)).all()
