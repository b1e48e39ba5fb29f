"""Runs a job at some shapes, with every contender that is installed."""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from .check import Reference
from .contenders import Layer
from .graphs import Graph, launch_count, race
from .jobs import JOBS, Job
from .operands import Activations, activations
from .results import PEER, Lap, Shape, summary

# No contender may find its weights in L2, even one that marks them for early eviction.
ROTATING_BYTES = 1e9
MOST_COPIES = 256


def run(name: str, shapes: Sequence[Shape]) -> Iterator[dict[str, Any]]:
    """A line for each shape. Those with one N and K share their weights."""
    for n, k in dict.fromkeys(shape[1:] for shape in shapes):
        torch.manual_seed(0)
        track = Track(JOBS[name], n, k)
        for shape in (shape for shape in shapes if shape[1:] == (n, k)):
            yield {"spec": JOBS[name].spec, "job": name, "shape": str(shape), **track.race(shape.m)}
        del track
        torch.cuda.empty_cache()


def compile_kernels(name: str, shape: Shape) -> None:
    """Has each contender put the kernels for a shape into its cache on disk."""
    job = JOBS[name]
    x, w = activations(job.activations, shape.m, shape.k), job.weights(shape.n, shape.k)
    for prepare in job.contenders.values():
        # The race will report it.
        with contextlib.suppress(Exception):
            prepare(w)(x)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


class Track:
    """Each contender's copies of one layer's weights."""

    def __init__(self, job: Job, n: int, k: int) -> None:
        self.job, self.weights = job, job.weights(n, k)
        self.layers: dict[str, list[Layer]] = {}
        self.failures: dict[str, str] = {}
        self.foreign = partial(torch.zeros(256).add_, 1)
        for name, prepare in job.contenders.items():
            size = 2 * n * k if name == PEER else self.weights.values.nbytes
            copies = min(math.ceil(ROTATING_BYTES / size), MOST_COPIES)
            with noting(self.failures, name):
                self.layers[name] = [prepare(self.weights.copy()) for _ in range(copies)]

    def race(self, m: int) -> dict[str, Any]:
        x = activations(self.job.activations, m, self.weights.exact.shape[1])
        reference, failures = Reference(x, self.weights), dict(self.failures)
        graphs, errors = {}, {}
        for name in self.layers:
            with noting(failures, name):
                pair = self.capture(name, x)
                errors[name] = max(reference.norm_error(graph.result()) for graph in pair)
                graphs[name] = pair
        times = [race(each) for each in zip(*graphs.values())]
        laps = {name: Lap(us, foreign_us, errors[name]) for name, us, foreign_us in zip(graphs, *times)}
        return summary(laps, failures)

    def capture(self, name: str, x: Activations) -> tuple[Graph, Graph]:
        """A contender's launches back to back, and with the foreign kernel."""
        launches = [partial(layer, x) for layer in self.layers[name]]
        # A first launch may compile or load code, which is no part of a graph.
        launches[0]()
        self.foreign()
        count = launch_count(launches)
        return Graph(launches, count), Graph(launches, count, self.foreign)


@contextlib.contextmanager
def noting(failures: dict[str, str], name: str) -> Iterator[None]:
    """A contender that raises drops out alone. That is a failure, unless its library is not installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        print(f"{name} is left out: {error}", file=sys.stderr)
    except Exception as error:
        failures[name] = f"{type(error).__name__}: {error}"
