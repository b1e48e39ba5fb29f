"""The command line."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import time
from functools import partial
from pathlib import Path

from .draw import COUNT, Line, draw
from .report import explained_kernel, report
from .run import Limits, answers

INTERFACES = ("rust", "candle", "python")


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python3 -m benches.survey", description=sys.modules[__package__].__doc__)
    commands = parser.add_subparsers(required=True)

    drawing = commands.add_parser("draw", help="print a list of products")
    drawing.add_argument("seed", type=int)
    drawing.add_argument("--count", type=positive, default=COUNT, help="default: %(default)s")
    drawing.add_argument("--small", action="store_true", help="shrink the products for the simulator")
    drawing.set_defaults(command=print_draw)

    running = commands.add_parser("run", help="time a list, and print a result for each product and interface")
    running.add_argument("lines", metavar="LIST", type=read)
    running.add_argument("--only", choices=INTERFACES, action="append", help="repeat it for several (default: all)")
    candle = "crates/gemm-candle/target/release/examples/survey"
    running.add_argument("--candle", metavar="COMMAND", default=candle, help="default: %(default)s")
    running.add_argument("--seconds", type=positive, default=300, help="for each interface (default: %(default)s)")
    running.set_defaults(command=print_results)

    reporting = commands.add_parser("report", help="sum up results, with no GPU")
    reporting.add_argument("lines", metavar="RESULTS", type=read)
    reporting.add_argument("--worst", type=positive, default=12, help="for each interface (default: %(default)s)")
    reporting.set_defaults(command=print_report)

    for command in (running, reporting):
        command.add_argument("--gemm", metavar="FILE", default="gemm", help="the `gemm` command, if it is not on PATH")
    options = parser.parse_args()
    return int(options.command(options))


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def read(path: str) -> list[Line]:
    try:
        return [json.loads(line) for line in Path(path).read_text().splitlines() if line.strip()]
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from error


def print_draw(options: argparse.Namespace) -> int:
    for product in draw(options.seed, options.count, options.small):
        print(json.dumps(product))
    return 0


def print_results(options: argparse.Namespace) -> int:
    # Rust goes first. It compiles on every core, and the others find its kernels in the driver's cache.
    commands = {
        "rust": [options.gemm, "bench", "--json", "--list"],
        "candle": shlex.split(options.candle),
        "python": [sys.executable, "-m", f"{__package__}.pytorch"],
    }
    has_failed = False
    for name in (it for it in INTERFACES if it in (options.only or INTERFACES)):
        start = time.monotonic()
        for index, answer in enumerate(answers(commands[name], options.lines, Limits(options.seconds))):
            at = {"interface": name, "at_s": round(time.monotonic() - start, 2)}
            print(json.dumps(at | answer | options.lines[index]), flush=True)
            has_failed |= "error" in answer
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return has_failed


def print_report(options: argparse.Namespace) -> int:
    if not all("interface" in it for it in options.lines):
        sys.exit("error: RESULTS has a line with no `interface`: give what `run` printed")
    print(*report(options.lines, options.worst, partial(explained_kernel, options.gemm)), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
