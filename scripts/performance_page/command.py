"""The command line."""

import argparse
import signal
import sys
import time
from pathlib import Path

from . import Failure, measure, render, store


def main(arguments, root):
    """Returns the exit status."""
    options = parse(arguments)
    try:
        if options.check:
            check(root)
        elif options.render:
            publish(root)
        else:
            measure_and_publish(root, options.gemm or measure.build(root), options.only or measure.SUITES)
    except (Failure, OSError) as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    return 0


def parse(arguments):
    parser = argparse.ArgumentParser(
        prog="scripts/performance",
        description=f"Measures the suites of `gemm bench` into {store.DATA}, and from that file writes "
        f"{render.PAGE}, {render.PLOT} and the figures of {render.README}.",
    )
    parser.add_argument("--gemm", metavar="PATH", type=Path, help="run this `gemm`, and build none")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--only", metavar="SUITE,...", type=suite_names, help="measure these, and keep the rest")
    mode.add_argument("--render", action="store_true", help="write the files from the data, with no GPU")
    mode.add_argument("--check", action="store_true", help="fail if the files differ from the data")
    options = parser.parse_args(arguments)
    if options.gemm and (options.render or options.check):
        parser.error("--render and --check measure nothing, so they take no --gemm")
    if options.gemm and not options.gemm.is_file():
        parser.error(f"--gemm: there is no file {options.gemm}")
    return options


def suite_names(text):
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in measure.SUITES:
            raise argparse.ArgumentTypeError(f"there is no suite `{name}`: use some of {', '.join(measure.SUITES)}")
    return names


def check(root):
    files = render.files(root, store.load(root))
    stale = [name for name, text in files.items() if not store.holds(root / name, text)]
    if stale:
        raise Failure(
            f"{store.DATA} no longer gives {', '.join(stale)}: make any edits in "
            "scripts/performance_page/, and run `scripts/performance --render`"
        )


def publish(root):
    for name, text in render.files(root, store.load(root)).items():
        store.write(root / name, text)


def interrupt_once(number, _frame):
    """`timeout` sends its signal twice, and the second must not stop the saving."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def measure_and_publish(root, gemm, names):
    suites = store.load(root) if (root / store.DATA).exists() else {}
    # A broken template or README should show before minutes are spent.
    render.files(root, suites)
    cards = measure.cards()
    signal.signal(signal.SIGTERM, interrupt_once)
    faults, start = [], time.monotonic()
    try:
        for name in names:
            suite = measure.run(gemm, name, cards)
            faults += store.faults(name, suite)
            if store.replaces(suite, suites.get(name)):
                suites[name] = suite
                store.save(root, suites)
            print(f"{name}: {len(suite['rows'])} rows in {suite['seconds']} s", flush=True)
            if suite.get("error") == measure.INTERRUPTED:
                break
    except KeyboardInterrupt:
        faults.append(measure.INTERRUPTED)
    print(f"in all: {time.monotonic() - start:.0f} s", flush=True)
    if suites:
        publish(root)
    if faults:
        raise Failure("\n  ".join(["not everything was measured:", *faults]))
