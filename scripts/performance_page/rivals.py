"""The tables of the races against other libraries."""

import statistics
from collections.abc import Sequence
from typing import Any

from .measure import JOBS, Suite
from .text import FAILED, ROWS, UNMEASURED, geomean, number, table

OURS = "ours"
Row = dict[str, Any]


def libraries(suite: Suite) -> str:
    versions: dict[str, str] = suite["machine"]["versions"]
    return ", ".join(f"{name} {version}" for name, version in versions.items() if name != "gemm_kernel")


def summary(suite: Suite) -> str:
    """A line for each job, with a foreign kernel between launches."""
    lines = []
    for job, title in JOBS.items():
        rows = [row for row in suite["rows"] if row["job"] == job and "foreign_over_best" in row]
        if rows:
            worst = min(rows, key=lambda row: row["foreign_over_best"])
            sizes = ([row for row in rows if rows_of(row) in ROWS[size]] for size in ("small", "large"))
            lines.append([title, *map(standing, sizes), f"{worst['foreign_over_best']:.2f}, at {shape(worst)}"])
    return table(["Job", "M ≤ 200", "M > 200", "Worst"], lines)


def standing(rows: Sequence[Row]) -> str:
    """Our speed over the fastest rival at each shape, and the rival that was fastest most often."""
    if not rows:
        return ""
    rival = statistics.mode(row["foreign_best_rival"] for row in rows)
    return f"{geomean((row['foreign_over_best'] for row in rows), 2)} ({rival})"


def four_bit_lead(suite: Suite) -> str:
    rows = (row for row in suite["rows"] if row["job"] == "u4" and rows_of(row) in ROWS["small"])
    return geomean((row.get("foreign_over_best") for row in rows), 2)


def four_bits(suite: Suite) -> str:
    """A line for each M of the job `u4`, and a column for each layer."""
    cells: dict[int, dict[str, str]] = {}
    for row in suite["rows"]:
        if row["job"] == "u4" and "foreign_best_rival" in row:
            rival = row["foreign_best_rival"]
            ours, theirs = (number(row["contenders"][name]["foreign_us"], 1) for name in (OURS, rival))
            cells.setdefault(rows_of(row), {})[shape(row).partition("×")[2]] = f"{ours} / {theirs} ({rival})"
    layers = list(dict.fromkeys(layer for line in cells.values() for layer in line))
    lines = [[number(m, 0), *(line.get(layer, FAILED) for layer in layers)] for m, line in sorted(cells.items())]
    return table(["M", *layers], lines) if lines else UNMEASURED


def details(suite: Suite) -> str:
    """A table for each job."""
    jobs = ((title, [row for row in suite["rows"] if row["job"] == job]) for job, title in JOBS.items())
    parts = (f"### {title}\n\nOurs is `{rows[0]['spec']}`.\n\n{job_table(rows)}" for title, rows in jobs if rows)
    return "\n\n".join(parts)


def job_table(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in (OURS, *row["contenders"])))

    def line(row: Row) -> list[str]:
        times = [number(row["contenders"].get(name, {}).get("foreign_us"), 2, FAILED) for name in names]
        return [shape(row), *times, *(number(row.get(key), 3) for key in ("foreign_over_best", "over_best"))]

    headings = ["M×N×K", "Ours, µs", *(f"{name}, µs" for name in names[1:]), "Over the best", "Back to back"]
    return table(headings, list(map(line, rows)))


def shape(row: Row) -> str:
    return str(row["shape"]).replace("x", "×")


def rows_of(row: Row) -> int:
    return int(row["shape"].split("x")[0])
