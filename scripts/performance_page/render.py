"""Fills the templates. In one, `{{name words}}` calls that function of `tables` or `figures`."""

import re
from pathlib import Path

from . import Failure, figures, plot, tables

PAGE, PLOT, README = "docs/performance.md", "docs/performance.svg", "README.md"
START = "<!-- scripts/performance writes from here, from scripts/performance_page/speed.md -->"
END = "<!-- scripts/performance writes to here -->"
FUNCTIONS = {function.__name__: function for function in tables.ALL + figures.ALL}


def files(root, suites):
    """The text that each file should have."""
    before, start, rest = (root / README).read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise Failure(f"{README} needs its figures between the lines `{START}` and `{END}`")
    return {
        PAGE: fill("page.md", suites),
        PLOT: plot.svg(suites),
        README: f"{before}{START}\n\n{fill('speed.md', suites)}\n{END}{after}",
    }


def fill(template, suites):
    def call(match):
        try:
            name, *words = match[1].split()
            return FUNCTIONS[name](suites, *words)
        except (KeyError, TypeError, ValueError) as error:
            raise Failure(f"cannot fill {match[0]} in {template}: {error!r}") from error

    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"\{\{(.*?)\}\}", call, text))
