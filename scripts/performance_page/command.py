"""The command line, and the data file from which everything else is written."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Optional

from . import Failure, measure, render
from .measure import RACES, SUITES, Suite

DATA = "docs/performance.json"
NAMES = (*SUITES, *RACES)


def main(arguments: list[str], root: Path) -> int:
    """Returns the exit status."""
    options = parse(arguments)
    try:
        suites = json.loads((root / DATA).read_text(encoding="utf-8"))
        if options.check:
            check(root, suites)
        elif options.render:
            publish(root, suites)
        else:
            measure_all(root, suites, options.gemm, options.only)
    except (Failure, OSError, subprocess.CalledProcessError) as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    return 0


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/performance",
        description=f"Measures the suites of `gemm bench` and benches/race into {DATA}, and from that file writes "
        f"{render.PAGE} and the figures of {render.README}.",
    )
    parser.add_argument("--gemm", metavar="PATH", type=Path, help="run this `gemm`, and build none")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--only", metavar="SUITE,...", type=suite_names, default=NAMES, help="keep the other suites")
    mode.add_argument("--render", action="store_true", help="write the files from the data, with no GPU")
    mode.add_argument("--check", action="store_true", help="fail if the files differ from the data")
    return parser.parse_args(arguments)


def suite_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in set(names) - set(NAMES):
        raise argparse.ArgumentTypeError(f"there is no suite `{name}`: use some of {', '.join(NAMES)}")
    return names


def check(root: Path, suites: dict[str, Suite]) -> None:
    for name, text in render.files(root, suites).items():
        if (root / name).read_text(encoding="utf-8") != text:
            raise Failure(
                f"{DATA} no longer gives {name}: make any edits in scripts/performance_page/, and run "
                "`scripts/performance --render`"
            )


def measure_all(root: Path, suites: dict[str, Suite], gemm: Optional[Path], names: list[str]) -> None:
    """Publishes after each suite, so that an interrupted run keeps those that it finished."""
    for name in names:
        if name in RACES:
            suites[name] = measure.race(root, name)
        else:
            gemm = gemm or measure.build(root)
            suites[name] = measure.run(gemm, name)
        publish(root, suites)
        print(f"{name}: {len(suites[name]['rows'])} rows in {suites[name]['seconds']} s", flush=True)
    rows = [row for name in names for row in suites[name]["rows"] if "error" in row]
    if rows:
        titles = (row.get("row") or f"`{row['spec']}` at {row['shape']}" for row in rows)
        faults = [f"{title}: {row['error']}" for title, row in zip(titles, rows)]
        raise Failure("\n  ".join(["not everything was measured:", *faults]))


def publish(root: Path, suites: dict[str, Suite]) -> None:
    # A line for each row, so that a diff shows what was measured again.
    data = re.sub(r'(?=\{"(spec|row)")', "\n", json.dumps(suites, separators=(",", ":"))) + "\n"
    for name, text in {DATA: data, **render.files(root, suites)}.items():
        staged = (root / name).with_suffix(".new")
        staged.write_text(text, encoding="utf-8")
        staged.replace(root / name)
