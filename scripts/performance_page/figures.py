"""The figures that a template's sentences can ask for. Each takes the data, and the words after its name."""

from . import store
from .markdown import MISSED, UNMEASURED, number
from .measure import SUITES
from .rows import geomean, grouped, select


def machines(suites):
    def describe(name):
        return "{gpu} with a power limit of {power_limit}, driver {driver} and cuBLASLt {cublaslt}".format(
            **suites[name]["machine"]
        )

    found = grouped(suites, describe)
    if len(found) == 1:
        return next(iter(found))
    return "; ".join(f"{machine}, for {', '.join(names)}" for machine, names in found.items()) or UNMEASURED


def seconds(suites):
    return number(sum(suite["seconds"] for suite in suites.values()), 0)


def gaps(suites):
    """Whatever the page lacks, as a list."""
    faults = [fault for name, suite in suites.items() for fault in store.faults(name, suite)]
    faults += [f"{name}: {UNMEASURED}" for name in SUITES if name not in suites]
    return "\n".join(f"- **Missing:** {fault.splitlines()[0]}" for fault in faults)


def ratios(suites, peer, names):
    return [row.over(peer) for row in select(suites, names) if not row.has_failed]


def count(suites, *names):
    return str(len(select(suites, names)))


def ahead(suites, peer, *names):
    return str(sum(ratio > 1 for ratio in ratios(suites, peer, names)))


def mean(suites, peer, *names):
    return number(geomean(ratios(suites, peer, names)), 3, UNMEASURED)


def aligned_mean(suites, peer, *names):
    """cuBLASLt is far slower at an odd size, and a few such rows would carry the mean."""
    aligned = [row for row in select(suites, names) if row.n % 8 == row.k % 8 == 0]
    return number(geomean(row.over(peer) for row in aligned), 3, UNMEASURED)


def span(suites, peer, *names):
    values = ratios(suites, peer, names)
    return f"{min(values):.2f} to {max(values):.2f}" if values else UNMEASURED


def worst(suites, peer, *names):
    measured = [row for row in select(suites, names) if not row.has_failed]
    row = min(measured, key=lambda row: row.over(peer), default=None)
    return f"{row.over(peer):.3f}, at {row.shape}" if row else UNMEASURED


def floors_met(suites):
    held = [row for row in select(suites, ["races"]) if row.floor]
    return f"{sum(row.meets_floor for row in held)} of {len(held)}"


def goals_reached(suites):
    aimed = [row for row in select(suites, ["races"]) if row.get("goal")]
    return f"{sum(row.reaches_goal for row in aimed)} of {len(aimed)}"


def target(suites, statistic, least, name):
    """Judges the `mean` or the `worst` of a suite's ratios over the peer."""
    if name not in suites or store.faults(name, suites[name]):
        return f"{least}, not judged while rows are missing"
    figure = {"mean": geomean, "worst": min}[statistic](ratios(suites, "peer", [name]))
    return f"{least}, {'met' if figure >= float(least) else MISSED}"


ALL = [machines, seconds, gaps, count, ahead, mean, aligned_mean, span, worst, floors_met, goals_reached, target]
