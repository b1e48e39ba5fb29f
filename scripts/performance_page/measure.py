"""Runs `gemm bench`, and notes what it ran on."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time

from . import Failure

ALONE = "sustained"
# The one that heats the card most comes last.
SUITES = (
    *("large", "mid", "decode", "deep", "ragged", "fp8", "block", "micro", "fused", "batched", "types"),
    *("tiles", "layers", "weights", "wide", "portable", "epilogues", "invariance", ALONE),
)
INTERRUPTED = "it was interrupted"
UNUSED_KEYS = ("device", "groups", "arch", "dense_us")
# Huge pages spare the host most of the page faults in gigabytes of inputs and outputs.
ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def build(root):
    """Returns the path of a release build of `gemm`."""
    command = "cargo build --release --locked -p gemm-cli --message-format=json-render-diagnostics"
    messages = map(json.loads, output_of(command, "or give a built `gemm` with --gemm", root).splitlines())
    return root / next(message["executable"] for message in messages if message.get("executable"))


def cards():
    """The driver and the power limit, by the name of each GPU."""
    command = "nvidia-smi --query-gpu=name,driver_version,power.limit --format=csv,noheader"
    lines = output_of(command, "since measuring needs an NVIDIA GPU. --render does not").splitlines()
    fields = ([field.strip() for field in line.rsplit(",", 2)] for line in reversed(lines) if line.count(",") >= 2)
    return {name: {"driver": driver, "power_limit": limit.replace(".00", "")} for name, driver, limit in fields}


def output_of(command, advice, directory=None):
    words = command.split()
    try:
        return subprocess.run(words, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    except FileNotFoundError:
        raise Failure(f"cannot find {words[0]}: put it on PATH, {advice}") from None
    except subprocess.CalledProcessError as error:
        raise Failure(f"`{command}` ended with status {error.returncode}") from None


def run(gemm, name, cards):
    """Returns the suite's record. It has an `error` if it stopped before its last row."""
    command = [gemm.absolute(), "bench", "--suite", name, "--json", *(["--alone"] if name == ALONE else [])]
    environment = {**ENVIRONMENT, **os.environ}
    start, rows, error = time.monotonic(), [], None
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=environment, encoding="utf-8"
        ) as process:
            try:
                for line in process.stdout:
                    # NVIDIA's libraries log to standard output.
                    if line.startswith("{") and line.endswith("}\n"):
                        rows.append(compact(json.loads(line)))
                process.wait()
            except KeyboardInterrupt:
                process.kill()
                error = INTERRUPTED
        log.seek(0)
        notes = log.read()

    has_failed_rows = process.returncode == 1 and any("error" in row for row in rows)
    if not error and not has_failed_rows and (process.returncode or not rows):
        error = f"`gemm bench` ended with status {process.returncode} after {len(rows)} rows"
    banner = re.search(r"^device: (.*?)(?: \(cuda:\d+\))?\npeer: cuBLASLt (.*)\n", notes, re.MULTILINE)
    print(notes.replace(banner[0], "") if banner else notes, end="", file=sys.stderr, flush=True)
    gpu, cublaslt = banner.groups() if banner else ("unknown", "unknown")
    card = cards.get(gpu, {"driver": "unknown", "power_limit": "unknown"})
    return {
        "machine": {"gpu": gpu, **card, "cublaslt": cublaslt},
        "seconds": round(time.monotonic() - start, 1),
        **({"error": error} if error else {}),
        "rows": rows,
    }


def compact(row):
    kept = {key: value for key, value in row.items() if key not in UNUSED_KEYS}
    return {key: float(f"{value:.6g}") if isinstance(value, float) else value for key, value in kept.items()}
