"""Python's part of the survey: times each product of a list against PyTorch, and prints a line of JSON for it."""

import json
import math
import sys
from pathlib import Path

import torch

from ..race import command
from ..race.graphs import Graph, launch_count, race
from ..race.results import Shape
from ..race.track import ROTATING_BYTES
from .calls import Calls, exists
from .draw import Line

MOST_COPIES = 32
WARM_UP_ROUNDS, TIMED_ROUNDS = 2, 6


def main(path: str) -> None:
    products = [json.loads(line) for line in Path(path).read_text().splitlines()]
    command.need_gpu()
    command.open_gpu()
    for product in products:
        try:
            answer = measure(product) if exists(product) else {}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)
        if answer:
            # This raises after a fault or a broken capture, which only a new process gets over.
            torch.randn(1).item()
            torch.cuda.empty_cache()


def measure(product: Line) -> Line:
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = product["type"] == "tf32"
    calls = Calls(product, Shape.parse(product["shape"]))
    copies = min(math.ceil(ROTATING_BYTES / (calls.x.values.nbytes + calls.w.values.nbytes)), MOST_COPIES)
    # A graph does not keep its operands alive.
    sides = [[prepare() for _ in range(copies)] for prepare in (calls.ours, calls.peer)]
    graphs = []
    for launches in sides:
        # A first launch may compile or load code, which is no part of a graph.
        launches[0]()
        graphs.append(Graph(launches, launch_count(launches)))
    calls.check(graphs[0].result())
    ours_us, peer_us = race(graphs, WARM_UP_ROUNDS, TIMED_ROUNDS)
    return {"ours_us": ours_us, "peer_us": peer_us, "peer": calls.peer_name}


if __name__ == "__main__":
    main(*sys.argv[1:])
