"""The command line."""

import argparse
import sys

from .. import command
from . import rows, track


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog=f"python3 -m {__package__}", description=sys.modules[__package__].__doc__)
    parser.add_argument(
        "rows", metavar="ROW", nargs="*", help="such as llama, llama/fp8 or llama/fp8/16 (default: all)"
    )
    parser.add_argument("--products", action="store_true", help="also time each product, with its epilogue and without")
    options = command.parse(parser)
    try:
        picked = rows.pick(options.rows)
    except ValueError as error:
        parser.error(str(error))
    if options.compile:
        return command.compile_all(options.compile, track.compile_kernels, [(row, options.products) for row in picked])
    return command.print_all(track.run(picked, options.products))


if __name__ == "__main__":
    sys.exit(main())
