"""Captures launches as CUDA graphs, and times those against one another."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Launch = Callable[[], Any]
"""It gives its outputs."""

GRAPH_US = 2000
TRIAL_LAUNCHES = 4
WARM_UP_ROUNDS, TIMED_ROUNDS = 3, 12


class Graph:
    """`count` launches, which take turns from `launches`. Each is followed by `between`, if there is one."""

    def __init__(self, launches: Sequence[Launch], count: int, between: Launch | None = None) -> None:
        self.graph, self.count = torch.cuda.CUDAGraph(), count
        # `torch.cuda.graph` would also collect garbage and empty the allocator's cache, which takes longer than a race.
        self.graph.capture_begin()
        try:
            for turn in range(count):
                self.out = launches[turn % len(launches)]()
                if between:
                    between()
        finally:
            self.graph.capture_end()

    def result(self) -> Tensor:
        """The last launch's, over an output that was full of NaN."""
        self.out.fill_(math.nan)
        self.graph.replay()
        return self.out


def launch_count(launches: Sequence[Launch]) -> int:
    """Enough for a graph of `GRAPH_US`. Long launches take only the first few weights, and others each equally often."""
    [us] = race([Graph(launches, TRIAL_LAUNCHES)], 1, 1)
    count = max(TRIAL_LAUNCHES, math.ceil(GRAPH_US / us))
    return count if count < len(launches) else count + -count % len(launches)


def race(graphs: Sequence[Graph], warm_up: int = WARM_UP_ROUNDS, timed: int = TIMED_ROUNDS) -> list[float]:
    """The median microseconds of a launch of each. A graph inherits the clock that the one before it left, so
    every round has an order of its own."""
    order, spans = random.Random(0), []
    for round_ in range(-warm_up, timed):
        for graph in order.sample(graphs, len(graphs)):
            start = now()
            graph.graph.replay()
            if round_ >= 0:
                spans.append((graph, start, now()))
    torch.cuda.synchronize()
    return [
        1000 * statistics.median(start.elapsed_time(end) for timed, start, end in spans if timed is graph) / graph.count
        for graph in graphs
    ]


def now() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
