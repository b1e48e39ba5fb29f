"""The kinds of shape. Each is a function of a generator, and an entry of `KINDS`."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

HIDDEN = (768, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 4096, 5120, 7168, 8192)
# An expert's hidden size and its intermediate one.
EXPERTS = ((2048, 768), (2048, 1024), (2560, 1536), (3072, 3072), (4096, 1536), (7168, 2048))


class Size(NamedTuple):
    m: int
    n: int
    k: int
    batches: int = 1
    """Or experts, who share M or K."""


def between(rng: Random, least: int, most: int, step: int = 1) -> int:
    """A multiple of `step`, whose logarithm is about uniform."""
    return max(1, round(least * math.pow(most / least, rng.random()) / step)) * step


def projection(rng: Random) -> tuple[int, int]:
    """N and K of a transformer's QKV, output, gate and up, or down, whole or split between GPUs."""
    hidden, ranks = rng.choice(HIDDEN), rng.choice((1, 1, 1, 2, 4))
    inner = between(rng, 5 * hidden // 2, 4 * hidden, 1024) // ranks
    heads = max(256, hidden // ranks // 256 * 256)
    return rng.choice(((3 * heads // 2, hidden), (hidden, heads), (2 * inner, hidden), (hidden, inner)))


def decode(rng: Random) -> Size:
    return Size(rng.choice((1, between(rng, 2, 64), between(rng, 2, 64))), *projection(rng))


def prefill(rng: Random) -> Size:
    return Size(between(rng, 65, 2048), *projection(rng))


def large(rng: Random) -> Size:
    return Size(*(between(rng, 2048, 12288, 256) for _ in range(3)))


def ragged(rng: Random) -> Size:
    """No side fills whole tiles, and lines are aligned."""
    return Size(between(rng, 200, 5000), between(rng, 200, 5000, 16), between(rng, 200, 5000, 16))


def unaligned(rng: Random) -> Size:
    """One or two sides are odd, and so are the pitches along them."""
    odd = rng.choice(((1,), (2,), (0, 1), (1, 2), (0, 2)))
    return Size(*(between(rng, 200, 5000, 8) + rng.choice((1, 3, 5, 7)) * (side in odd) for side in range(3)))


def tiny(rng: Random) -> Size:
    step = rng.choice((1, 8))
    return Size(*(between(rng, 4, 256, step) for _ in range(3)))


def thin(rng: Random) -> Size:
    """Many rows by a small matrix, a matrix by a few vectors, or an update of low rank."""
    long, step = between(rng, 20_000, 1_000_000, 8), rng.choice((1, 8))
    few, some = between(rng, 2, 64, step), between(rng, 4, 128, step)
    rows, columns = between(rng, 1024, 10_000, 8), between(rng, 1024, 10_000, 8)
    return rng.choice(
        (Size(long, few, some), Size(few, long, some), Size(rows, few, columns), Size(rows, columns, few))
    )


def deep(rng: Random) -> Size:
    return Size(between(rng, 16, 768, 16), between(rng, 16, 768, 16), between(rng, 8192, 262_144, 16))


def heads(rng: Random) -> Size:
    """Either product of attention."""
    tokens, depth, batches = between(rng, 48, 1536, 8), rng.choice((32, 64, 80, 128)), between(rng, 8, 512, 4)
    return rng.choice((Size(tokens, tokens, depth, batches), Size(tokens, depth, tokens, batches)))


def many_tiny(rng: Random) -> Size:
    side, batches = between(rng, 3, 48, rng.choice((1, 8))), between(rng, 500, 65_000)
    return Size(side, rng.choice((side, side, between(rng, 2, 48))), side, batches)


def experts(rng: Random, least: int, most: int) -> Size:
    """One GPU's share of a layer, with so many rows for an expert on average."""
    (hidden, inner), count = rng.choice(EXPERTS), rng.choice((4, 8, 16, 32))
    return Size(count * between(rng, least, most), *rng.choice(((2 * inner, hidden), (hidden, inner))), count)


def expert_gradients(rng: Random) -> Size:
    rows, n, k, count = experts(rng, 128, 2048)
    return Size(n, k, rows // 8 * 8, count)


KINDS: dict[str, Callable[[Random], Size]] = {
    "decode": decode,
    "prefill": prefill,
    "large": large,
    "ragged": ragged,
    "unaligned": unaligned,
    "tiny": tiny,
    "thin": thin,
    "deep": deep,
    "heads": heads,
    "many-tiny": many_tiny,
    "experts-decode": lambda rng: experts(rng, 1, 24),
    "experts-prefill": lambda rng: experts(rng, 48, 1024),
    "expert-gradients": expert_gradients,
}
