"""Has an interface's program answer every product of a list, whatever happens to it on the way.

The program takes the path of a list. For each product in turn it prints `ours_us`, `peer_us` and `peer`, or `error`,
or none of them if it has no such product.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .draw import Line

KEYS = ("ours_us", "peer_us", "peer", "error")
# A program that stops this often in a row with no answer is at fault itself, and not the products.
MOST_SILENT_STARTS = 2


class Limits(NamedTuple):
    """In seconds."""

    whole: float
    start: float = 60
    """Until a program's first answer, which waits for compiling."""
    product: float = 25


def answers(command: Sequence[str], products: Sequence[Line], limits: Limits) -> Iterator[Line]:
    """One for each product. A program that stops or hangs loses that product, and starts again at the next."""
    deadline, done, silent_starts = time.monotonic() + limits.whole, 0, 0
    while done < len(products) and silent_starts < MOST_SILENT_STARTS and time.monotonic() < deadline:
        last: Line | None = None
        try:
            for last in attempt(command, products[done:], limits, deadline):
                done, silent_starts = done + 1, 0
                yield last
        except Stopped as why:
            # After a fault, a program reports the product and then stops. The next one is not to blame.
            if time.monotonic() < deadline and not (last and "error" in last):
                done, silent_starts = done + 1, silent_starts + (last is None)
                yield {"error": str(why)}
    why_not = "its program does not start" if silent_starts == MOST_SILENT_STARTS else "the time was up"
    yield from ({"error": f"not run: {why_not}"} for _ in products[done:])


class Stopped(Exception):
    """A program gave fewer answers than there were products."""


def attempt(command: Sequence[str], products: Sequence[Line], limits: Limits, deadline: float) -> Iterator[Line]:
    """The answers of one process."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file, tempfile.TemporaryFile("w+") as errors:
        file.writelines(json.dumps(it) + "\n" for it in products)
        file.flush()
        try:
            # It gets a process group, since `gemm bench` starts processes of its own.
            process = subprocess.Popen(
                [*command, file.name], stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
            )
        except OSError as error:
            raise Stopped(f"its program cannot start: {error}") from error
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=forward, args=(process, lines), daemon=True).start()
        try:
            patience = limits.start
            for _ in products:
                line = lines.get(timeout=max(0, min(patience, deadline - time.monotonic())))
                if line is None:
                    status = process.wait()
                    errors.seek(0)
                    raise Stopped(f"its program ended with status {status}: {errors.read().strip()[-400:]}")
                answer = {key: value for key, value in json.loads(line).items() if key in KEYS}
                patience = limits.start if "error" in answer else limits.product
                yield answer
        except queue.Empty:
            raise Stopped(f"there was no answer in {patience:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            errors.seek(0)
            sys.stderr.write(errors.read())


def forward(process: subprocess.Popen[str], lines: queue.SimpleQueue[str | None]) -> None:
    """Its answers, without what a library prints between them, and then `None`."""
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            if line.startswith("{") and line.endswith("}\n"):
                lines.put(line)
    lines.put(None)
