"""The tables that a template can ask for. Each takes the data, and the words after its name."""

import re

from .markdown import FAILED, MISSED, UNMEASURED, code, number, table
from .measure import ALONE
from .rows import PEERS, geomean, grouped, select

BLOCKS = "e4m3, scaling: block_1x128_128x128"
HEADLINE = (
    ("bf16", "large", "bf16", "4096×4096×4096"),
    ("bf16", "large", "bf16", "8192×8192×8192"),
    ("f16 to f32", "large", "f16 -> f32, tile: 128x256x64, cluster: 2x1x1", "8192×8192×8192"),
    ("bf16", "decode", "bf16", "16×4096×4096"),
    ("bf16", "ragged", "bf16", "4097×4097×4097"),
    ("FP8, tensorwise, fast", "fp8", "e4m3, scaling: tensorwise, accumulate: fast", "4096×4096×4096"),
    ("FP8, 1x128 by 128x128 blocks", "block", BLOCKS, "4096×4096×4096"),
    ("FP8, the same", "block", BLOCKS, "16×2112×7168"),
    ("MXFP4 weights, against its bf16", "micro", "bf16 * e2m1 -> bf16, scaling: none * mx", "16×28672×4096"),
    ("tf32", "types", "tf32", "4096×4096×4096"),
    ("f32", "types", "f32", "4096×4096×4096"),
    ("f64", "types", "f64", "4096×4096×4096"),
    ("Block-scaled FP8 experts, against a launch for each", "batched", f"{BLOCKS}, batch: grouped", "16384×4096×7168"),
)
# Up to this M a launch is bound by memory, and its time says more than its rate.
MAX_DECODE_ROWS = 64


def pair(ratios):
    return " / ".join(number(ratio, 2, FAILED) for ratio in ratios)


def both_peers(row):
    return FAILED if row.has_failed else pair(row.over(peer) for peer in PEERS)


def floor(row):
    if not row.floor:
        return ""
    least, unit, figure = row.floor
    return f"{least:.2f}{unit}" + (f" {MISSED}" if figure and not row.meets_floor else "")


COLUMNS = {
    "`precision:`": lambda row: code(row.declaration),
    "M×N×K": lambda row: row.shape,
    "Batches or experts": lambda row: number(row.get("batches"), 0),
    "Ours, µs": lambda row: number(row.us, 2, FAILED),
    "Serial, µs": lambda row: number(row.get("serial_us"), 2),
    "TFLOP/s": lambda row: number(row.tflops, 1),
    "TB/s": lambda row: number(row.get("tb_per_s"), 2),
    "Of dense": lambda row: number(row.get("vs_dense"), 3),
    "Peer, µs": lambda row: number(row.get("peer_us"), 2, FAILED),
    "Over peer": lambda row: number(row.over("peer"), 3),
    "Over tuned": lambda row: number(row.over("tuned"), 3),
    "Floor": floor,
    "Goal": lambda row: number(row.get("goal"), 2) + " reached" * row.reaches_goal,
}
SPEEDS = ["Ours, µs", "TFLOP/s", "Peer, µs", "Over peer", "Over tuned"]


def cells(row, headings):
    return [COLUMNS[heading](row) for heading in headings]


def rows(suites, *names):
    lines = [[row.suite * (len(names) > 1), *cells(row, COLUMNS)] for row in select(suites, names)]
    return table(["Suite", *COLUMNS], lines)


def headline(suites):
    def find(suite, *key):
        return next((row for row in select(suites, [suite]) if (row.declaration, row.shape) == key), None)

    def speed(row):
        if row.us is None:
            return FAILED
        return f"{row.us:.1f} µs" if row.m <= MAX_DECODE_ROWS else f"{row.tflops:,.{int(row.tflops < 100)}f} TFLOP/s"

    lines = []
    for label, suite, declaration, shape in HEADLINE:
        raced, alone = (find(name, declaration, shape) for name in (suite, ALONE))
        line = [label, shape]
        line += [speed(raced), both_peers(raced)] if raced else [UNMEASURED, ""]
        line += [speed(alone), both_peers(alone)] if alone else ["", ""]
        lines.append(line)
    return table(["Inputs", "M×N×K", "Ours", "Over cuBLASLt", "Ours, alone", "Over cuBLASLt, alone"], lines)


def missed_floors(suites):
    missed = [row for row in select(suites, ["races"]) if row.floor and not row.meets_floor]
    lines = [[it.suite, code(it.declaration), it.shape, number(it.floor[2], 3, FAILED), floor(it)] for it in missed]
    return table(["Suite", "`precision:`", "M×N×K", "Has", "Floor"], lines) if lines else ""


def layers(suites):
    measured = select(suites, ["layers"])
    by_m = grouped(measured, lambda row: row.m)
    lines = []
    for (model, layer, n, k), sizes in grouped(measured, lambda r: (r.get("model"), r.get("layer"), r.n, r.k)).items():
        ratios = {row.m: both_peers(row) for row in sizes}
        lines.append([f"{model}, {layer}", f"{n}×{k}", *(ratios.get(m, "") for m in by_m)])

    def means(column, ours):
        ratios = [geomean(row.over(peer, ours) for row in column) for peer in PEERS]
        return pair(ratios) if all(ratios) else ""

    for label, ours in (("**Geometric mean**", "ours_us"), ("The same, serial", "serial_us")) if lines else ():
        lines.append([label, "", *(means(column, ours) for column in by_m.values())])
    return table(["Layer", "N×K", *(f"M = {m}" for m in by_m)], lines)


def tiles(suites):
    def setting(row, key):
        return re.search(rf"{key}: (\w+)", row.declaration)[1]

    lines = [[setting(row, "tile"), setting(row, "cluster"), *cells(row, SPEEDS)] for row in select(suites, ["tiles"])]
    return table(["Tile", "Cluster", *SPEEDS], lines)


def deepgemm(suites):
    known = [row for row in select(suites, ["block"]) if row.get("deepgemm") and not row.has_failed]
    lines = [(row.shape, row.over("peer"), row.get("deepgemm")) for row in known]
    if lines:
        _, ours, theirs = zip(*lines)
        lines.append(("**Geometric mean**", geomean(ours), geomean(theirs)))
    lines = [[label, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"] for label, ours, theirs in lines]
    return table(["M×N×K", "Ours over the peer", "DeepGEMM over the peer", "Ours over DeepGEMM"], lines)


def costs(suites, name):
    """What each declaration adds to the time of the first in its race."""
    headings = ["Ours, µs", "Over peer", "Over tuned"]
    lines = []
    for shape, (first, *others) in grouped(select(suites, [name]), lambda row: row.shape).items():
        lines.append([shape, code(first.declaration), "", *cells(first, headings)])
        for row in others:
            cost = f"{row.us / first.us - 1:+.1%}" if row.us and first.us else ""
            lines.append(["", code(row.declaration), cost, *cells(row, headings)])
    return table(["M×N×K", "`precision:`", "Time added", *headings], lines)


ALL = [rows, headline, missed_floors, layers, tiles, deepgemm, costs]
