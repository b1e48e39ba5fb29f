"""What the command lines of both races share."""

import argparse
import importlib.metadata
import json
import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

PACKAGES = ("gemm_kernel", "torch", "triton", "vllm", "deep_gemm", "humming-kernels")


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--compile", metavar="PROCESSES", type=int, help="only fill the caches of compiled kernels")
    options = parser.parse_args()
    if options.compile is not None and options.compile < 1:
        parser.error("--compile needs at least one process")
    return options


def need_gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: the races need a GPU, and PyTorch finds none")


def open_gpu() -> None:
    """New tensors are then on the GPU, and work goes to a stream that graphs can be captured from."""
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())


def compile_all(processes: int, compile_kernels: Callable[..., None], tasks: Iterable[tuple[Any, ...]]) -> int:
    """Returns the exit status."""
    need_gpu()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), open_gpu) as pool:
        for task in [pool.submit(compile_kernels, *arguments) for arguments in tasks]:
            task.result()
    return 0


def print_all(lines: Iterator[dict[str, Any]]) -> int:
    """Opens the GPU before it asks for the first line. Returns the exit status."""
    need_gpu()
    open_gpu()
    versions = {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}
    machine, has_failed = {"device": torch.cuda.get_device_name(), "versions": versions}, False
    for line in lines:
        print(json.dumps(line | machine), flush=True)
        has_failed |= "error" in line
    return int(has_failed)
