"""The command line."""

import argparse
import itertools
import sys

from . import command, track
from .jobs import JOBS
from .results import Shape

# N and K of Llama-3 8B's QKV, gate and up, and down, and of Llama-3 70B's QKV.
LAYERS = ((6144, 4096), (28672, 4096), (4096, 14336), (10240, 8192))
ROWS = (1, 16, 64, 200, 777, 4096)


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m benches.race", description=sys.modules[__package__].__doc__)
    parser.add_argument("jobs", metavar="JOB", nargs="*", help=f"some of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--shape", metavar="MxNxK", action="append", help="repeat it for several (default: 24 shapes)")
    options = command.parse(parser)
    for name in set(options.jobs) - set(JOBS):
        parser.error(f"there is no job `{name}`: use some of {', '.join(JOBS)}")
    try:
        shapes = [Shape.parse(text) for text in options.shape or ()]
    except ValueError as error:
        parser.error(str(error))

    jobs, shapes = options.jobs or list(JOBS), shapes or [Shape(m, n, k) for n, k in LAYERS for m in ROWS]
    if options.compile:
        return command.compile_all(options.compile, track.compile_kernels, itertools.product(jobs, shapes))
    return command.print_all(line for name in jobs for line in track.run(name, shapes))


if __name__ == "__main__":
    sys.exit(main())
