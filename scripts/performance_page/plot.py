"""The SVG plot. It has no background, and mid-tones that show on a light page and on a dark one."""

import math
from html import escape

from .measure import SUITES
from .rows import PEERS, geomean, grouped, select

WIDTH, HEIGHT, LEFT, RIGHT = 900, 690, 44, 892
GREY = "#7d8590"
STYLES = {
    "peer": 'r="2.4" fill="#2f81f7"',
    "tuned": 'r="3.3" fill="none" stroke="#db6d28" stroke-width="1.2"',
}
TICKS = (0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 5, 10)
# The scale is linear within about this much of 1, where most rows lie, and ever tighter outside.
LINEAR_RANGE = 0.15
SLOTS_BETWEEN_GROUPS = 2


def stretch(ratio):
    return math.asinh(math.log(ratio) / LINEAR_RANGE)


def text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def line(x1, y1, x2, y2, style):
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{GREY}" {style}/>'


def dot(x, y, peer):
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" {STYLES[peer]}/>'


def floor_mark(x, y):
    return line(x - 3, y, x + 3, y, 'stroke-width="1.5"')


def panel(title, groups, top, bottom, label):
    """Draws each group of rows side by side, over a band of its own."""
    rows = [row for group in groups.values() for row in group]
    ratios = [ratio for row in rows for ratio in (*map(row.over, PEERS), row.get("floor")) if ratio]
    low, high = stretch(min([0.9, *ratios])) - 0.15, stretch(max([1.1, *ratios])) + 0.15

    def y_of(ratio):
        return bottom - (stretch(ratio) - low) / (high - low) * (bottom - top)

    yield text(LEFT, top - 12, title, 'font-size="14" font-weight="bold"')
    for tick in (tick for tick in TICKS if low <= stretch(tick) <= high):
        yield line(LEFT, y_of(tick), RIGHT, y_of(tick), 'stroke-width="1.5"' if tick == 1 else 'opacity=".25"')
        yield text(LEFT - 6, y_of(tick) + 4, f"{tick:.2f}", 'text-anchor="end"')

    step = (RIGHT - LEFT) / max(1, len(rows) + SLOTS_BETWEEN_GROUPS * len(groups))
    left = LEFT
    for index, (name, group) in enumerate(groups.items()):
        width = step * (len(group) + SLOTS_BETWEEN_GROUPS)
        if index % 2 == 0:
            yield f'<path d="M{left:.1f} {top}h{width:.1f}V{bottom}H{left:.1f}z" opacity=".1"/>'
        yield from label(left + width / 2, bottom + 16, name, group)
        for place, row in enumerate(group):
            x = left + step * (place + (SLOTS_BETWEEN_GROUPS + 1) / 2)
            if row.get("floor"):
                yield floor_mark(x, y_of(row.get("floor")))
            if row.has_failed:
                yield text(x, bottom - 4, "×", 'text-anchor="middle" fill="#e5534b"')
            else:
                yield from (dot(x, y_of(row.over(peer)), peer) for peer in reversed(PEERS))
        left += width


def suite_label(x, y, name, _):
    yield text(x + 4, y - 4, name, f'text-anchor="end" transform="rotate(-40 {x + 4:.1f} {y - 4})"')


def layer_label(x, y, m, rows):
    yield text(x, y, f"M = {m}", 'text-anchor="middle"')
    means = [geomean(row.over(peer) for row in rows) for peer in PEERS]
    if all(means):
        yield text(x, y + 16, "{:.2f} / {:.2f}".format(*means), 'text-anchor="middle"')


def legend(y):
    yield dot(LEFT + 4, y - 4, "peer")
    yield text(LEFT + 14, y, "over cuBLASLt's first choice")
    yield dot(LEFT + 214, y - 4, "tuned")
    yield text(LEFT + 224, y, "over the best of its first eight")
    yield floor_mark(LEFT + 430, y - 4)
    yield text(LEFT + 440, y, "floor")
    yield text(RIGHT, y, "Above 1, ours is faster. The scale is stretched near 1.", 'text-anchor="end"')


def svg(suites):
    by_suite = grouped(select(suites, [name for name in SUITES if name != "layers"]), lambda row: row.suite)
    by_m = grouped(select(suites, ["layers"]), lambda row: row.m)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{GREY}">',
        *legend(16),
        *panel("cuBLASLt's time over ours, for each row of each suite", by_suite, 56, 356, suite_label),
        *panel("The same for real layers in bf16, with the geometric means", by_m, 448, 648, layer_label),
        "</svg>\n",
    ]
    return "\n".join(parts)
