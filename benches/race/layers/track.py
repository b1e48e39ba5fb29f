"""Runs the rows of a layer, with every contender that is installed."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from ..check import row_error
from ..graphs import Graph, Launch, launch_count, race
from ..results import OURS, Lap, rounded, summary
from ..track import MOST_COPIES, noting
from . import experts, llama, single, triton_experts
from .model import Forward, Model, OurForward, Product, Tensors
from .rows import Row

# A layer is a line here, and its lines of rows.tsv.
MODELS: dict[tuple[str, str], Callable[[], Model]] = {
    ("llama", "bf16"): llama.Llama,
    ("llama", "fp8"): llama.Fp8,
    ("llama", "4-bit"): llama.FourBits,
    ("head-argmax", "bf16"): single.Argmax,
    ("head-logsumexp", "bf16"): single.LogSumExp,
    ("vit-gelu", "bf16"): single.Gelu,
    ("vit-residual", "bf16"): single.Residual,
    ("gpt-oss", "mxfp4"): experts.GptOss,
    ("qwen3-moe", "bf16"): experts.Qwen3,
    ("qwen3-wgrad", "bf16"): experts.WeightGradient,
    ("skewed-gpt-oss", "mxfp4"): partial(experts.GptOss, is_skewed=True),
    ("skewed-qwen3-moe", "bf16"): partial(experts.Qwen3, is_skewed=True),
    ("deepseek-v3", "fp8"): experts.DeepSeek,
}
# Enough that even a layer's smallest product, timed alone, never finds its weights in L2.
ROTATING_BYTES = 2e9
# A product that is timed alone keeps its activations for each copy.
MOST_TIMED_ALONE = 32


def run(rows: Sequence[Row], times_products: bool) -> Iterator[dict[str, Any]]:
    for key, alike in itertools.groupby(rows, lambda row: (row.layer, row.weights)):
        torch.manual_seed(0)
        track = Track(MODELS[key]())
        for row in alike:
            yield {"row": str(row), **row.floors, **track.race(row.tokens, times_products)}
            # The memory of graphs is not reused, and none can be freed during a capture.
            torch.cuda.empty_cache()
        del track
        torch.cuda.empty_cache()


def compile_kernels(row: Row, times_products: bool) -> None:
    """Has the driver put our kernels for a row into its cache on disk, and Triton its own."""
    model = MODELS[row.layer, row.weights]()
    inputs = model.inputs(row.tokens)
    # The race will report what fails.
    with contextlib.suppress(Exception):
        for product in products(model.ours(), inputs):
            if times_products:
                product.launch_plain()
    if prepare := model.rivals().get(triton_experts.NAME):
        with contextlib.suppress(Exception):
            prepare()(inputs)
    del model, inputs, prepare
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def products(forward: OurForward, inputs: Tensors) -> list[Product]:
    """Runs the layer, so that each of its products has real inputs."""
    found = []

    def launch(product: Product) -> None:
        found.append(product)
        product.launch()

    forward(inputs, launch)
    return found


def launching(forward: OurForward) -> Forward:
    return lambda inputs: forward(inputs, Product.launch)


class Track:
    """Each contender's copies of one layer's weights."""

    def __init__(self, model: Model) -> None:
        self.model, self.foreign = model, partial(torch.zeros(256).add_, 1)
        self.ours: list[OurForward] = []
        self.layers: dict[str, list[Forward]] = {}
        self.failures: dict[str, str] = {}
        copies = range(min(math.ceil(ROTATING_BYTES / model.weight_bytes), MOST_COPIES))
        with noting(self.failures, OURS):
            self.ours = [model.ours() for _ in copies]
            self.layers[OURS] = list(map(launching, self.ours))
        for name, prepare in model.rivals().items():
            with noting(self.failures, name):
                self.layers[name] = [prepare() for _ in copies]

    def race(self, tokens: int, times_products: bool) -> dict[str, Any]:
        inputs, failures = self.model.inputs(tokens), dict(self.failures)
        exact, graphs, errors = self.model.exact(inputs), {}, {}
        # A graph holds no reference to its inputs.
        own = {name: {key: it.clone() for key, it in inputs.items()} for name in self.layers}
        varied = {name: self.model.variations(it) for name, it in own.items()}
        for name, layers in self.layers.items():
            with noting(failures, name):
                errors[name] = self.check(layers[-1], own[name], inputs, exact)
                launches = [partial(layer, it) for it in varied[name] for layer in layers]
                count = launch_count(launches)
                graphs[name] = Graph(launches, count), Graph(launches, count, self.foreign)
        times = [race(each) for each in zip(*graphs.values())]
        line = summary({name: Lap(us, after, errors[name]) for name, us, after in zip(graphs, *times)}, failures)
        alone = self.time_products(inputs) if times_products and OURS in graphs else {}
        return line | ({"products": alone} if alone else {})

    def check(self, layer: Forward, own: Tensors, inputs: Tensors, exact: Tensors) -> float:
        """Replays one layer from a graph, over poisoned outputs. Gives the largest norm of an output's error."""
        # A first launch may compile or load code, which is no part of a graph.
        layer(own)
        self.foreign()
        graph = Graph([partial(layer, own)], 1)
        for out in graph.out.values():
            out.fill_(math.nan if out.is_floating_point() else -1)
        for name, it in inputs.items():
            own[name].copy_(it)
        graph.graph.replay()
        outputs = self.model.comparable(inputs, graph.out)
        return max(row_error(name, outputs[name], it, self.model.tolerance) for name, it in exact.items())

    def time_products(self, inputs: Tensors) -> dict[str, dict[str, float]]:
        """Each product back to back with its own kind, with its epilogue and without."""
        times = {}
        for copies in zip(*(products(forward, inputs) for forward in self.ours[:MOST_TIMED_ALONE])):
            copies[0].launch_plain()
            ways: list[list[Launch]] = [[it.launch for it in copies], [it.launch_plain for it in copies]]
            us, plain_us = race([Graph(launches, launch_count(launches)) for launches in ways])
            times[copies[0].name] = rounded({"us": us, "plain_us": plain_us})
        return times
