"""The tables of the races of whole layers."""

from collections.abc import Sequence
from typing import Any, Optional

from .measure import Suite
from .rivals import OURS, Row
from .text import FAILED, MISSED, UNMEASURED, number, table

# The weights of the layer `llama`, and their titles.
WEIGHTS = {"bf16": "bf16", "fp8": "FP8", "4-bit": "4-bit weights"}


def lead(suite: Suite, name: str) -> str:
    """Our speed over the fastest rival's in one row, with a foreign kernel between layers."""
    return number(
        next((row.get("foreign_over_best") for row in suite["rows"] if row["row"] == name), None), 2, UNMEASURED
    )


def llama(suite: Suite) -> str:
    """A line for each number of tokens, and a column for each type of weights."""
    cells: dict[int, dict[str, str]] = {}
    for row in suite["rows"]:
        layer, weights, tokens = row["row"].split("/")
        if layer == "llama" and "foreign_over_best" in row:
            ours, theirs = (number(time(row, name), 1) for name in (OURS, row["foreign_best_rival"]))
            cells.setdefault(int(tokens), {})[weights] = f"{ours} / {theirs}"
    lines = [[number(m, 0), *(line.get(weights, FAILED) for weights in WEIGHTS)] for m, line in sorted(cells.items())]
    return table(["Tokens", *WEIGHTS.values()], lines)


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
