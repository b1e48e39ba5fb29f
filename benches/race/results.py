"""What a race finds, and its line of JSON."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

OURS, PEER = "ours", "PyTorch bf16"


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        sides = text.lower().split("x")
        if len(sides) != 3 or not all(side.isdecimal() and int(side) for side in sides):
            raise ValueError(f"`{text}` is not MxNxK, with each above 0")
        return cls(*map(int, sides))

    def __str__(self) -> str:
        return "x".join(map(str, self))


@dataclass(frozen=True)
class Lap:
    us: float
    """One launch, among others back to back."""
    foreign_us: float
    """One launch, and the foreign kernel that follows it."""
    norm_error: float
    """The norm of the result's error, over that of the exact product."""


def summary(laps: dict[str, Lap], failures: dict[str, str]) -> dict[str, Any]:
    """Each contender's figures, and in each way of timing the fastest rival and its time over ours."""
    line: dict[str, Any] = {"contenders": {name: rounded(asdict(lap)) for name, lap in laps.items()}}
    rivals = [name for name in laps if name not in (OURS, PEER)]
    for prefix in ("", "foreign_") if rivals else ():
        us: dict[str, float] = {name: getattr(lap, f"{prefix}us") for name, lap in laps.items()}
        best = line[f"{prefix}best_rival"] = min(rivals, key=us.__getitem__)
        if OURS in us:
            line |= rounded({f"{prefix}over_best": us[best] / us[OURS]})
    return line | ({"error": "; ".join(f"{name}: {why}" for name, why in failures.items())} if failures else {})


def rounded(figures: dict[str, float]) -> dict[str, float]:
    return {key: float(f"{value:.5g}") for key, value in figures.items()}
