"""A measured row, and the figures that follow from it. One that was not measured is None."""

import math
import statistics

from .measure import ALONE, SUITES

PEERS = {"peer": "peer_us", "tuned": "tuned_peer_us"}
# The templates name these as they would a suite.
GROUPS = {
    "races": [name for name in SUITES if name != ALONE],
    "plain": ["large", "mid", "decode", "deep", "ragged", "fp8", "block"],
}


class Row:
    def __init__(self, suite, fields):
        self.suite = suite
        self.get = fields.get
        self.declaration = fields["spec"].removeprefix("precision: ")
        self.m, self.n, self.k = map(int, fields["shape"].split("x"))
        self.shape = f"{self.m}×{self.n}×{self.k}"
        self.us = fields.get("ours_us")
        self.has_failed = "error" in fields

    @property
    def tflops(self):
        # M already counts the rows of all groups.
        batches = 1 if "batch: grouped" in self.declaration else self.get("batches", 1)
        return self.us and 2 * batches * self.m * self.n * self.k / self.us / 1e6

    def over(self, peer, ours="ours_us"):
        theirs, ours = self.get(PEERS[peer]), self.get(ours)
        return theirs and ours and theirs / ours

    @property
    def floor(self):
        """The least that is accepted, its unit, and what was measured in that unit."""
        for key, unit, figure in (
            ("floor", "", self.over("peer")),
            ("floor_vs_dense", " of dense", self.get("vs_dense")),
            ("floor_tb_per_s", " TB/s", self.get("tb_per_s")),
        ):
            if self.get(key):
                return self.get(key), unit, figure
        return None

    @property
    def meets_floor(self):
        return bool(self.floor) and (self.floor[2] or 0) >= self.floor[0]

    @property
    def reaches_goal(self):
        return (self.over("peer") or 0) >= self.get("goal", math.inf)


def select(suites, names):
    """The rows of some suites or groups of suites."""
    names = [suite for name in names for suite in GROUPS.get(name, [name])]
    for name in names:
        if name not in SUITES:
            raise KeyError(name)
    return [Row(name, fields) for name in names if name in suites for fields in suites[name]["rows"]]


def geomean(values):
    values = [value for value in values if value]
    return statistics.geometric_mean(values) if values else None


def grouped(rows, key):
    groups = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups
