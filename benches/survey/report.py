"""Tables of speeds, the slowest products, and the failures. A speed is the peer's time over ours."""

from __future__ import annotations

import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .draw import Line

LEAST_MEAN, LEAST_SPEED = 1.0, 0.8
# The lines of `gemm explain` that name a pass before the kernel.
PASSES = ("repack", "transpose", "split", "expand")


def report(results: Sequence[Line], worst: int, kernel: Callable[[Line], str]) -> Iterator[str]:
    """A result is a product, with its `interface` and that one's answer."""
    interfaces = list(dict.fromkeys(it["interface"] for it in results))
    timed = [it for it in results if "ours_us" in it and "peer_us" in it]
    yield f"Each cell has the geometric mean, the least speed and the count. * marks a mean under {LEAST_MEAN}."
    for key in ("type", "kind", "layout", "epilogue"):
        yield ""
        yield row(key, interfaces)
        for label, lines in sorted(grouped(timed, key).items(), key=lambda it: mean(it[1])):
            yield row(label, cells(lines, interfaces))
    yield ""
    yield row("all", cells(timed, interfaces))

    for interface, lines in grouped(timed, "interface").items():
        slow = sum(speed(it) < LEAST_SPEED for it in lines)
        yield f"\n{interface}: {slow} of {len(lines)} products are under {LEAST_SPEED}. The slowest:"
        slowest = sorted(lines, key=speed)[:worst]
        with ThreadPoolExecutor() as pool:
            for it, name in zip(slowest, pool.map(kernel, slowest)):
                times = f"{it['ours_us']:.1f} us, {it['peer']} peer {it['peer_us']:.1f}"
                yield f"{speed(it):5.2f}  {in_words(it)} | {times} | {name}"

    for (interface, error), lines in failures(results).items():
        more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        yield f"\n{interface} failed at {in_words(lines[0])}{more}: {error}"


def speed(result: Line) -> float:
    return float(result["peer_us"] / result["ours_us"])


def mean(results: Sequence[Line]) -> float:
    return statistics.geometric_mean(map(speed, results))


def grouped(results: Sequence[Line], key: str) -> dict[str, list[Line]]:
    groups: dict[str, list[Line]] = {}
    for result in results:
        groups.setdefault(result[key], []).append(result)
    return groups


def failures(results: Sequence[Line]) -> dict[tuple[str, str], list[Line]]:
    by_interface = grouped([it for it in results if "error" in it], "interface")
    return {(name, why): its for name, lines in by_interface.items() for why, its in grouped(lines, "error").items()}


def cells(results: Sequence[Line], interfaces: Sequence[str]) -> list[str]:
    def cell(lines: Sequence[Line]) -> str:
        return f"{mean(lines):.2f}{' *'[mean(lines) < LEAST_MEAN]} {min(map(speed, lines)):5.2f} {len(lines):3}"

    by_interface = grouped(results, "interface")
    return [cell(by_interface[name]) if name in by_interface else "-" for name in interfaces]


def row(label: str, figures: Sequence[str]) -> str:
    return f"{label:17}" + "".join(f"{it:>19}" for it in figures)


def in_words(product: Line) -> str:
    words = [product["type"], product["kind"], product["shape"], product["layout"]]
    words += [f"{product['batch']}({product['batches']})"] if "batches" in product else []
    words += ["gather"] * ("source_rows" in product) + [product["epilogue"]] * (product["epilogue"] != "none")
    return " ".join(words)


def explained_kernel(gemm: str, product: Line) -> str:
    """The kernel that an H100 takes, and the passes before it."""
    command = [gemm, "explain", product["spec"], "--shape", product["shape"]]
    command += ["--batches", str(product["batches"])] if "batches" in product else []
    try:
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        return f"no kernel is known: {getattr(error, 'stderr', error)}".strip()
    lines = [line.split() for line in text.splitlines() if line.strip()]
    kernels = [words[1] for words in lines if words[0] == "kernel"]
    return ", ".join(kernels + [f"{words[0]} {words[1].strip('`,')}" for words in lines if words[0] in PASSES])
