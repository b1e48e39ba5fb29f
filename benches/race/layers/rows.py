"""The rows of rows.tsv, and how a command line picks them."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    layer: str
    weights: str
    tokens: int
    floors: dict[str, float]

    def __str__(self) -> str:
        return f"{self.layer}/{self.weights}/{self.tokens}"


def read() -> list[Row]:
    lines = Path(__file__).with_name("rows.tsv").read_text(encoding="utf-8").splitlines()
    table = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    return [
        Row(
            it["layer"],
            it["weights"],
            int(it["tokens"]),
            {k: float(it[k]) for k in it if "floor" in k and it[k] != "-"},
        )
        for it in table
    ]


def pick(names: Sequence[str]) -> list[Row]:
    """The rows whose names start with any of these, in whole words. No name picks them all."""
    rows = read()

    def matches(row: Row, name: str) -> bool:
        return f"{row}/".startswith((f"{name}/", f"{name}-"))

    for name in names:
        if not any(matches(row, name) for row in rows):
            raise ValueError(f"there is no row `{name}`: use the start of one of {', '.join(map(str, rows))}")
    return [row for row in rows if not names or any(matches(row, name) for name in names)]
