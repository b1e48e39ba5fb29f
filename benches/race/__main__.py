"""The command line."""

import argparse
import importlib.metadata
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

from . import track
from .jobs import JOBS
from .results import Shape

# N and K of Llama-3 8B's QKV, gate and up, and down, and of Llama-3 70B's QKV.
LAYERS = ((6144, 4096), (28672, 4096), (4096, 14336), (10240, 8192))
ROWS = (1, 16, 64, 200, 777, 4096)
PACKAGES = ("gemm_kernel", "torch", "vllm", "deep_gemm", "humming-kernels")


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m benches.race", description=sys.modules[__package__].__doc__)
    parser.add_argument("jobs", metavar="JOB", nargs="*", help=f"some of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--shape", metavar="MxNxK", action="append", help="repeat it for several (default: 24 shapes)")
    parser.add_argument("--compile", metavar="PROCESSES", type=int, help="only fill the rivals' caches of kernels")
    options = parser.parse_args()
    for name in set(options.jobs) - set(JOBS):
        parser.error(f"there is no job `{name}`: use some of {', '.join(JOBS)}")
    try:
        shapes = [Shape.parse(text) for text in options.shape or ()]
    except ValueError as error:
        parser.error(str(error))
    if options.compile is not None and options.compile < 1:
        parser.error("--compile needs at least one process")
    if not torch.cuda.is_available():
        sys.exit("error: the races need a GPU, and PyTorch finds none")

    jobs, shapes = options.jobs or list(JOBS), shapes or [Shape(m, n, k) for n, k in LAYERS for m in ROWS]
    if options.compile:
        with ProcessPoolExecutor(options.compile, multiprocessing.get_context("spawn"), track.open_gpu) as pool:
            for task in [pool.submit(track.compile_kernels, name, shape) for name in jobs for shape in shapes]:
                task.result()
        return 0

    track.open_gpu()
    machine, has_failed = {"device": torch.cuda.get_device_name(), "versions": versions()}, False
    for name in jobs:
        for line in track.run(name, shapes):
            print(json.dumps(line | machine), flush=True)
            has_failed |= "error" in line
    return int(has_failed)


def versions() -> dict[str, str]:
    return {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}


if __name__ == "__main__":
    sys.exit(main())
