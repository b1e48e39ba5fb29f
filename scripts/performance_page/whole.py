"""The tables of the races of whole layers."""

from collections.abc import Sequence
from typing import Any, Optional

from .measure import Suite
from .rivals import OURS, Row
from .text import FAILED, MISSED, UNMEASURED, number, table

# The layers of each of the README's tables, and their titles.
LLAMA = {"llama/bf16": "bf16", "llama/fp8": "FP8", "llama/4-bit": "4-bit weights"}
EXPERTS = {"gpt-oss/mxfp4": "gpt-oss-20b, MXFP4", "qwen3-moe/bf16": "Qwen3-30B-A3B, bf16"}


def lead(suite: Suite, name: str) -> str:
    """Our speed over the fastest rival's in one row, with a foreign kernel between layers."""
    return number(
        next((row.get("foreign_over_best") for row in suite["rows"] if row["row"] == name), None), 2, UNMEASURED
    )


def llama(suite: Suite) -> str:
    return by_tokens(suite, LLAMA)


def experts(suite: Suite) -> str:
    return by_tokens(suite, EXPERTS)


def by_tokens(suite: Suite, titles: dict[str, str]) -> str:
    """A line for each number of tokens, and a column for each of these layers."""
    cells: dict[int, dict[str, str]] = {}
    for row in suite["rows"]:
        layer, tokens = row["row"].rsplit("/", 1)
        if layer in titles:
            ours, theirs = (number(time(row, name), 1) for name in (OURS, row.get("foreign_best_rival", "")))
            cells.setdefault(int(tokens), {})[layer] = f"{ours} / {theirs}" if "foreign_over_best" in row else FAILED
    lines = [[number(m, 0), *(line.get(layer, "") for layer in titles)] for m, line in sorted(cells.items())]
    return table(["Tokens", *titles.values()], lines)


def details(suite: Suite) -> str:
    def line(row: Row) -> Sequence[str]:
        (layer, weights, tokens), rival = row["row"].split("/"), row.get("foreign_best_rival", "")
        ours = [number(time(row, OURS), 1, FAILED), rival, number(time(row, rival), 1)]
        ratio, alone = number(row.get("foreign_over_best"), 3), number(time(row, OURS, "us"), 1)
        return [
            f"`{layer}`",
            weights,
            f"{int(tokens):,}",
            *ours,
            ratio,
            alone,
            number(row.get("over_best"), 3),
            floor(row),
        ]

    timings = ["Ours, µs", "Rival", "Rival, µs", "Over it", "Ours back to back, µs", "Over it back to back", "Floor"]
    return table(["Layer", "Weights", "Tokens", *timings], list(map(line, suite["rows"])))


def floor(row: Row) -> str:
    """What is accepted back to back, and whether this row misses it."""
    if "floor" in row:
        text, is_met = f"{row['floor']:.2f}", row.get("over_best", 0) >= row["floor"]
    elif "floor_us" in row:
        text, is_met = f"{row['floor_us']:,.0f} µs", (time(row, OURS, "us") or float("inf")) <= row["floor_us"]
    else:
        return ""
    return text if is_met else f"{text} {MISSED}"


def time(row: Row, contender: str, key: str = "foreign_us") -> Optional[float]:
    lap: dict[str, Any] = row["contenders"].get(contender, {})
    return lap.get(key)
