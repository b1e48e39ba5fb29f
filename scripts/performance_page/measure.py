"""Runs `gemm bench` and the races against other libraries, and notes what they ran on."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Optional

from . import Failure

Suite = dict[str, Any]
"""Its `machine`, its `seconds` and its `rows`, each as `gemm bench --json` or benches/race prints it."""

ALONE = "sustained"
# The one that heats the card most comes last.
SUITES = (
    *("large", "mid", "decode", "deep", "ragged", "fp8", "block", "micro", "fused", "batched", "types", "small"),
    *("tiles", "layers", "weights", "wide", "portable", "epilogues", "invariance", ALONE),
)
RIVALS, WHOLE = "rivals", "whole"
# The jobs of benches/race, and their titles.
JOBS = {
    "bf16": "bf16",
    "rowwise": "FP8, rowwise",
    "block": "FP8, 1x128 by 128x128 blocks",
    "mxfp4": "MXFP4 weights",
    "u4": "4-bit integer weights",
}
# The suites that race in PyTorch, and what `python3 -m` takes for each.
RACES = {RIVALS: ["benches.race", *JOBS], WHOLE: ["benches.race.layers"]}
UNUSED_KEYS = ("device", "versions", "groups", "arch", "dense_us", "deepgemm")
# Huge pages spare the host most of the page faults in gigabytes of inputs and outputs.
ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def build(root: Path) -> Path:
    """Returns the path of a release build of `gemm`."""
    command = "cargo build --release --locked -p gemm-cli --message-format=json-render-diagnostics"
    messages = map(json.loads, subprocess.check_output(command.split(), cwd=root).splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def machine(log: str) -> dict[str, str]:
    """The GPU and the cuBLASLt that `gemm bench` names in its log, with the card's driver and power limit."""
    banner = re.search(r"^device: (.*?)(?: \(cuda:\d+\))?\npeer: cuBLASLt (.*)$", log, re.MULTILINE)
    query = "nvidia-smi --query-gpu=name,driver_version,power.limit --format=csv,noheader"
    for line in subprocess.check_output(query.split(), text=True).splitlines():
        gpu, driver, limit = line.rsplit(", ", 2)
        if banner and banner[1] == gpu:
            return {"gpu": gpu, "driver": driver, "power_limit": limit.replace(".00", ""), "cublaslt": banner[2]}
    raise Failure(f"`gemm bench` names no GPU that nvidia-smi lists:\n{log}")


def run(gemm: Path, name: str) -> Suite:
    """Measures a suite. A row that failed has an `error`."""
    command = [str(gemm.absolute()), "bench", "--suite", name, "--json", *(["--alone"] if name == ALONE else [])]
    return measure(f"suite {name}: `gemm bench`", command, None, lambda log, _: machine(log))


def race(root: Path, name: str) -> Suite:
    """The same for the races, with the `python3` on the path and the libraries that it has."""
    command = ["python3", "-m", *RACES[name]]
    return measure("benches/race", command, root, lambda _, row: {"gpu": row["device"], "versions": row["versions"]})


def measure(title: str, command: list[str], folder: Optional[Path], describe: Callable[[str, Any], Any]) -> Suite:
    """`describe` gives the machine, from the command's log and its first row."""
    start, environment = time.monotonic(), {**ENVIRONMENT, **os.environ}
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment, check=False)
    sys.stderr.write(result.stderr)
    # NVIDIA's libraries log to standard output too.
    rows = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    has_failed_rows = result.returncode == 1 and any("error" in row for row in rows)
    if not rows or (result.returncode and not has_failed_rows):
        raise Failure(f"{title} ended with status {result.returncode} after {len(rows)} rows")
    seconds = round(time.monotonic() - start, 1)
    return {"machine": describe(result.stderr, rows[0]), "seconds": seconds, "rows": list(map(compact, rows))}


def compact(row: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in row.items() if key not in UNUSED_KEYS}
    return {key: float(f"{value:.6g}") if isinstance(value, float) else value for key, value in kept.items()}
