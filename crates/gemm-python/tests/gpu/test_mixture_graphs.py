"""A layer of experts on PyTorch's streams and in its CUDA graphs."""

import torch
from gemm_kernel import Experts, Routing
from mixtures import DOWN, GATE_UP, PLAIN, WIDTH, E, check_close, exact
from tensors import late, normal, stored

LAYER = Experts(Routing(E, 2, renormalised=True), gate_up=PLAIN, down=PLAIN)


def test_one_graph_replays_under_any_routing() -> None:
    weights = {name: it.mT for name, it in stored({"gate_up": GATE_UP, "down": DOWN}).items()}
    x, logits = normal(1, (100, WIDTH)), normal(2, (100, E))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        check_close(LAYER(late(x), logits, weights), exact(x, logits))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = LAYER(x, logits, weights)
    for others in (normal(3, (100, E)), torch.zeros_like(logits)):
        logits.copy_(others)
        y.fill_(torch.nan)
        graph.replay()
        check_close(y, exact(x, logits))
