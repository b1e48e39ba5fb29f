"""Figures and tables in Markdown."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Optional

FAILED, MISSED, UNMEASURED = "**failed**", "**missed**", "not measured"
# The values of M that figures are given for. Small ones are bound by memory, and large ones by arithmetic.
ROWS = {"small": range(1, 201), "large": range(201, 1 << 32), "all": range(1 << 32)}


def number(value: Optional[float], digits: int, absent: str = "") -> str:
    return absent if value is None else f"{value:,.{digits}f}"


def code(declaration: str) -> str:
    """An epilogue with a block is too long for a cell."""
    rest, _, epilogue = declaration.partition("epilogue: ")
    return f"`{rest}epilogue: …`" if "{" in epilogue else f"`{declaration}`"


def table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(headings, ["---"] * len(headings), *lines) if any(column[2:])]
    text = "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in zip(*columns))
    return text or UNMEASURED


def geomean(ratios: Iterable[Optional[float]], digits: int = 3) -> str:
    measured = [ratio for ratio in ratios if ratio]
    return f"{statistics.geometric_mean(measured):.{digits}f}" if measured else UNMEASURED
