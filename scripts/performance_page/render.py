"""Fills the templates. In one, `{{name words}}` calls that function of `tables` or `figures`."""

import re
from pathlib import Path

from . import Failure, figures, plot, tables

PAGE, PLOT, README = "docs/performance.md", "docs/performance.svg", "README.md"
START = "<!-- scripts/performance writes from here, from scripts/performance_page/{} -->"
END = "<!-- scripts/performance writes to here -->"
README_PARTS = ("lead.md", "speed.md")
FUNCTIONS = {function.__name__: function for function in tables.ALL + figures.ALL}


def files(root, suites):
    """The text that each file should have."""
    readme = (root / README).read_text(encoding="utf-8")
    for template in README_PARTS:
        before, start, rest = readme.partition(START.format(template))
        _, end, after = rest.partition(END)
        if not (start and end):
            raise Failure(f"{README} needs its figures between the lines `{START.format(template)}` and `{END}`")
        readme = f"{before}{start}\n\n{fill(template, suites)}\n{END}{after}"
    return {PAGE: fill("page.md", suites), PLOT: plot.svg(suites), README: readme}


def fill(template, suites):
    def call(match):
        try:
            name, *words = match[1].split()
            return FUNCTIONS[name](suites, *words)
        except (KeyError, TypeError, ValueError) as error:
            raise Failure(f"cannot fill {match[0]} in {template}: {error!r}") from error

    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"\{\{(.*?)\}\}", call, text))
