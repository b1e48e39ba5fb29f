"""The list of products that a seed stands for."""

from __future__ import annotations

import itertools
from collections import Counter
from random import Random
from typing import Any

from .declarations import DECLARATIONS, GGUF, Declaration
from .shapes import KINDS, Size

Line = dict[str, Any]
"""A line of JSON: a product, or an interface's answer for one."""

COUNT = sum(it.share for it in DECLARATIONS)
# These keep a product's inputs quick to make, and its launch to a few milliseconds.
MOST_ELEMENTS, MOST_MULTIPLICATIONS = 1 << 27, 1 << 38
WIDE_MULTIPLICATIONS = 1 << 36


def draw(seed: int, count: int = COUNT, is_small: bool = False) -> list[Line]:
    """Each declaration gets its share, and the order is random, so that any start of the list is a fair sample."""
    rng = Random(seed)
    products = []
    for _ in range(-(-count // COUNT)):
        products += [product(rng, it, kind, is_small) for it in DECLARATIONS for kind in kinds(rng, it)]
    return rng.sample(products, count)


def kinds(rng: Random, declaration: Declaration) -> list[str]:
    """Without replacement, so that two draws differ more in their sizes than in their kinds."""
    return rng.sample(declaration.kinds * -(-declaration.share // len(declaration.kinds)), declaration.share)


def product(rng: Random, declaration: Declaration, kind: str, is_small: bool) -> Line:
    sizes = (KINDS[kind](rng) for _ in itertools.count())
    size = next(it for it in (storable(declaration, it) for it in sizes) if is_affordable(declaration, it))
    if is_small:
        sides = (min(side, 32 + side % 16) for side in size[:3])
        size = storable(declaration, Size._make([*sides, min(size.batches, 3)]))
    line: Line = {"type": declaration.type, "kind": kind, "shape": "x".join(map(str, size[:3]))}
    if declaration.batch != "single":
        line["batches"] = size.batches
    if declaration.batch == "grouped":
        line["groups"] = groups(rng, size.m, size.batches)
    if declaration.batch == "grouped_k":
        # PyTorch's kernel needs groups that start on 16 bytes.
        line["groups"] = [8 * (it + 1) for it in groups(rng, size.k // 8 - size.batches, size.batches)]
    if declaration.gathers:
        line["source_rows"] = -(-size.m // rng.choice((1, 2, 4)))
    keys = {key: getattr(declaration, key) for key in ("layout", "batch", "epilogue")}
    return line | keys | {"spec": declaration.spec()}


def storable(declaration: Declaration, size: Size) -> Size:
    """K is whole blocks of GGUF."""
    step = 256 if declaration.type in GGUF else 1
    return size._replace(k=size.k + -size.k % step)


def is_affordable(declaration: Declaration, size: Size) -> bool:
    m, n, k, count = size
    # The copies of `a`, `b` and the output.
    copies = {"grouped": (1, count, 1), "grouped_k": (1, 1, count)}.get(declaration.batch, (count,) * 3)
    elements = [times * each for times, each in zip(copies, (m * k, n * k, m * n))]
    most = WIDE_MULTIPLICATIONS if declaration.type in ("f32", "f16x3", "f64") else MOST_MULTIPLICATIONS
    return max(elements) <= MOST_ELEMENTS and min(copies) * m * n * k <= most


def groups(rng: Random, rows: int, experts: int) -> list[int]:
    """Some experts are three times as popular as others, and with few rows some get none."""
    counts = Counter(rng.choices(range(experts), [rng.uniform(1, 3) for _ in range(experts)], k=rows))
    return [counts[expert] for expert in range(experts)]
